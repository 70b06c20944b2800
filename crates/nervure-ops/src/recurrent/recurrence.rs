//! The loop over time, for one direction.

use std::ops::Range;

use nervure_exec::{Grid, Io};
use nervure_graph::{Lowering, View, Work};
use nervure_kernels::gemm::Gemm;
use nervure_kernels::pack::PANEL;
use nervure_tensor::{DType, Result, bail};

use super::cell::Cell;
use super::cell::Kind;
use crate::emit::{self, Weights};

/// What a direction reads, other than its weights.
pub struct Operands {
    /// `[steps, batch, gates * units]`, with the input's bias added.
    pub from_input: View,
    pub hidden_bias: View,
    pub lengths: View,
    /// The positions of the steps and the units among the run's lengths, if they have margins.
    pub real_steps: Option<usize>,
    pub real_units: Option<usize>,
    /// Empty if there are none.
    pub peepholes: View,
    /// The hidden state and the cell state, which is empty but for an LSTM.
    pub states: [View; 2],
}

pub struct Recurrence {
    cell: Cell,
    /// The product for the gates that need nothing but the hidden state.
    gates: Gemm,
    candidate: Option<Candidate>,
    steps: usize,
    real_steps: Option<usize>,
    real_units: Option<usize>,
    /// The times that this step covers.
    times: Range<usize>,
    backward: bool,
}

/// The second product of a GRU that resets the state. It takes the last columns of the same
/// weights, from the panel in which the candidate's begin.
struct Candidate {
    gemm: Gemm,
    first_column: usize,
    first_weight: usize,
}

impl Recurrence {
    /// Gives the history and the last states, each with a direction axis. A long sequence takes
    /// several steps, so that a run can pause between them.
    pub fn emit(
        lowering: &mut Lowering<'_>,
        cell: Cell,
        backward: bool,
        weights: &Weights,
        mut operands: Operands,
    ) -> Result<[View; 3]> {
        let (steps, work) = (
            operands.from_input.shape()[0],
            operands.from_input.elements().saturating_mul(weights.depth),
        );
        let len = steps.div_ceil(Grid::pieces(work)).max(1);
        let (count, mut pieces) = (steps.div_ceil(len).max(1), Vec::new());
        for piece in (0..count).map(|piece| if backward { count - 1 - piece } else { piece }) {
            let times = piece * len..steps.min((piece + 1) * len);
            let [history, hidden, memory] =
                Self::emit_times(lowering, (cell.clone(), backward), weights, &operands, times)?;
            operands.states = [hidden, memory];
            pieces.push(history);
        }
        if backward {
            pieces.reverse();
        }
        let [hidden, memory] = operands.states.map(|state| emit::unsqueezed(&state, 0));
        Ok([emit::concat(lowering, &pieces, 0)?, hidden, memory])
    }

    fn emit_times(
        lowering: &mut Lowering<'_>,
        (cell, backward): (Cell, bool),
        weights: &Weights,
        operands: &Operands,
        times: Range<usize>,
    ) -> Result<[View; 3]> {
        let &Operands {
            ref from_input,
            ref hidden_bias,
            ref lengths,
            real_steps,
            real_units,
            ref peepholes,
            ref states,
        } = operands;
        let (steps, batch, units) = (from_input.shape()[0], from_input.shape()[1], weights.depth);
        let mut gates = weights.gemm(batch);
        let candidate = (cell.kind == Kind::Gru { resets_product: false }).then(|| {
            let first_column = 2 * units / PANEL * PANEL;
            gates.columns = 2 * units;
            Candidate {
                gemm: Gemm { columns: 3 * units - first_column, ..gates },
                first_column,
                first_weight: first_column / PANEL * weights.layout.strides(units)[0],
            }
        });
        let mut inputs = vec![weights.view.clone()];
        for view in [from_input, hidden_bias, lengths, peepholes, &states[0], &states[1]] {
            inputs.push(lowering.dense(view)?);
        }
        let mut buffer = |shape: &[usize]| lowering.buffer(DType::F32, shape);
        let (hidden, memory) = (buffer(&[batch, units])?, buffer(states[1].shape())?);
        let history = buffer(&[times.len(), 1, batch, units])?;
        let second = candidate.as_ref().map_or(0, |candidate| units + candidate.gemm.columns);
        let scratch = buffer(&[batch, gates.columns + second])?;
        let name = match cell.kind {
            Kind::Rnn => "rnn",
            Kind::Gru { .. } => "gru",
            Kind::Lstm { .. } => "lstm",
        };
        let work = Work::Products(history.elements().saturating_mul(weights.columns));
        let label = format!("{name} {} of {batch}×{units}", times.len());
        let recurrence =
            Self { cell, gates, candidate, steps, real_steps, real_units, times, backward };
        lowering.step(label, work, &inputs, [&hidden, &memory, &history, &scratch], move |io| {
            recurrence.run(io)
        });
        Ok([history, hidden, memory])
    }

    fn run(&self, io: &Io<'_>) -> Result<()> {
        let [weights, from_input, bias, peepholes] =
            [0, 1, 2, 4].map(|position| io.input::<f32>(position));
        let [hidden, memory, history, scratch] =
            [0, 1, 2, 3].map(|position| io.output::<f32>(position));
        let Gemm { rows: batch, depth: units, columns, .. } = self.gates;
        let steps = self.real_steps.map_or(self.steps, |length| io.length(length));
        // A margin's gates may be NaNs, which a weight of zero wouldn't keep out.
        let clear_margin = |state: &mut [f32]| {
            if let Some(length) = self.real_units {
                state[io.length(length)..].fill(0.0);
            }
        };
        let (lengths, cell, width) = (io.input::<i32>(3), &self.cell, bias.len());
        if let Some(length) =
            lengths.iter().find(|&&length| !(0..=steps as i64).contains(&length.into()))
        {
            bail!(InvalidInput, "a sequence of {steps} steps can't have length {length}");
        }
        hidden.copy_from_slice(io.input(5));
        memory.copy_from_slice(io.input(6));
        // ONNX Runtime gives a row that takes no step zeros, and not its initial state.
        for (row, _) in lengths.iter().enumerate().filter(|&(_, &length)| length == 0) {
            hidden[row * units..][..units].fill(0.0);
            memory.get_mut(row * units..(row + 1) * units).unwrap_or_default().fill(0.0);
        }
        let (gates, scratch) = scratch.split_at_mut(batch * columns);
        let (reset, candidates) = scratch.split_at_mut(scratch.len().min(batch * units));
        let (start, end) = (self.times.start, self.times.end.min(steps));
        for count in 0..end.saturating_sub(start) {
            let time = if self.backward { end - 1 - count } else { start + count };
            let terms = |row: usize| &from_input[(time * batch + row) * width..][..width];
            let part = |row: usize, len: usize| row * len..(row + 1) * len;
            self.gates.run(cell.isa, hidden, weights, Some(&bias[..columns]), gates);
            if let Some(Candidate { gemm, first_column, first_weight }) = self.candidate {
                for row in 0..batch {
                    let state = part(row, units);
                    cell.gru_reset(
                        terms(row),
                        &mut gates[part(row, columns)],
                        &hidden[state.clone()],
                        &mut reset[state.clone()],
                    );
                    clear_margin(&mut reset[state]);
                }
                gemm.run(
                    cell.isa,
                    reset,
                    &weights[first_weight..],
                    Some(&bias[first_column..]),
                    candidates,
                );
            }
            for (row, &length) in lengths.iter().enumerate() {
                let record = &mut history[part((time - start) * batch + row, units)];
                if time >= length as usize {
                    record.fill(0.0);
                    continue;
                }
                let (hidden, gates) =
                    (&mut hidden[part(row, units)], &mut gates[part(row, columns)]);
                match (cell.kind, &self.candidate) {
                    (_, Some(Candidate { gemm, .. })) => {
                        let candidate =
                            &mut candidates[part(row, gemm.columns)][gemm.columns - units..];
                        cell.gru_update(terms(row), gates, candidate, hidden);
                    }
                    (Kind::Gru { .. }, _) => cell.gru(terms(row), gates, hidden),
                    (Kind::Lstm { .. }, _) => cell.lstm(
                        terms(row),
                        gates,
                        peepholes,
                        [&mut memory[part(row, units)], hidden],
                    ),
                    (Kind::Rnn, _) => cell.rnn(terms(row), gates, hidden),
                }
                clear_margin(hidden);
                record.copy_from_slice(hidden);
            }
        }
        Ok(())
    }
}
