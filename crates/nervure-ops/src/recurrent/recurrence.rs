//! The loop over time, for one direction.

use std::ops::Range;

use nervure_exec::{Io, Needs, Partition, Shapes, Size, sizes};
use nervure_graph::{Lowering, View, Work};
use nervure_kernels::flush::STATE;
use nervure_kernels::gemm::{Gemm, Layout};
use nervure_kernels::pack::PANEL;
use nervure_kernels::sequence::{MAX_UNITS, Sequence};
use nervure_tensor::{DType, Result, bail};

use super::cell::{Cell, Kind};
use crate::emit::{self, Weights};

/// A sequence of open length is cut into as many pieces as one of this length needs, up to a limit.
const USUAL_STEPS: i64 = 512;
const MAX_OPEN_PIECES: usize = 64;

/// With fewer steps than this, setting the kernel for a sequence up costs more than it saves.
const MIN_SEQUENCE: usize = 4;

/// With more rows than this, it is faster to take each step for all rows at once.
const MAX_SEQUENCE_ROWS: usize = 2;

/// What a direction reads, other than its weights.
pub struct Operands {
    /// `[steps, batch, gates * units]`, with the input's bias added.
    pub from_input: View,
    pub hidden_bias: View,
    /// Empty if every row takes every step.
    pub lengths: View,
    /// Empty if there are none.
    pub peepholes: View,
    /// The hidden state and the cell state. The second is empty unless it is an LSTM.
    pub states: [View; 2],
}

pub struct Recurrence {
    cell: Cell,
    /// The GEMM for the gates that depend only on the hidden state.
    gates: Gemm,
    candidate: Option<Candidate>,
    steps: usize,
    /// The times that this step covers.
    times: Range<usize>,
    backward: bool,
}

/// The second GEMM of a GRU without `linear_before_reset`. It uses the last columns of the same
/// weights, starting at the panel that holds the candidate's first column.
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
        let [steps, batch, _] = operands.from_input.dims() else {
            unreachable!("it has three axes")
        };
        let (steps, batch) = (steps.clone(), batch.clone());
        let history = lowering.buffer(DType::F32, &sizes![&steps, 1, &batch, &weights.k])?;
        let planned = steps.known().unwrap_or(steps.example().max(USUAL_STEPS));
        let work = &batch.at_least(1) * &weights.k * &weights.columns * planned;
        let wanted = Partition::pieces(work.example() as usize).min(planned.max(1) as usize);
        let count = if steps.known().is_some() { wanted } else { wanted.min(MAX_OPEN_PIECES) };
        // A shorter sequence, such as a block of audio, fills the first pieces and leaves the rest empty.
        let len = steps.over_rounding_up(count).at_least(planned as usize / wanted);
        let start = |piece: usize| match piece {
            0 => Size::ZERO,
            _ if piece == count => steps.clone(),
            _ if steps.known().is_some() => (&steps * piece).over(count),
            _ => (&len * piece).at_most(&steps),
        };
        for piece in (0..count).map(|piece| if backward { count - 1 - piece } else { piece }) {
            let part = history.cut(0, start(piece), start(piece + 1) - start(piece), 1);
            let (layer, times) = ((cell.clone(), backward), (start(piece), &part));
            operands.states = Self::emit_times(lowering, layer, weights, &operands, times)?;
        }
        let [hidden, memory] = operands.states.map(|state| emit::unsqueezed(&state, 0));
        Ok([history, hidden, memory])
    }

    /// Writes the part of the history that starts at some time, and gives the states after it.
    fn emit_times(
        lowering: &mut Lowering<'_>,
        (cell, backward): (Cell, bool),
        weights: &Weights,
        operands: &Operands,
        (start, history): (Size, &View),
    ) -> Result<[View; 2]> {
        let Operands { from_input, hidden_bias, lengths, peepholes, states } = operands;
        let (batch, units, width) = (&from_input.dims()[1], weights.k.pin(), weights.columns.pin());
        let mut inputs = vec![weights.view.clone()];
        for view in [from_input, hidden_bias, lengths, peepholes, &states[0], &states[1]] {
            inputs.push(lowering.dense(view)?);
        }
        let hidden = lowering.buffer(DType::F32, &sizes![batch, units])?;
        let memory = lowering.buffer(DType::F32, states[1].dims())?;
        let name = match cell.kind {
            Kind::Rnn => "rnn",
            Kind::Gru { .. } => "gru",
            Kind::Lstm { .. } => "lstm",
        };
        // The length of a piece of an open sequence is too long an expression to show.
        let steps = history.dims()[0].known().map_or(from_input.dims()[0].clone(), Size::from);
        let part = if steps == history.dims()[0] { "" } else { "part of " };
        let label = format!("{name} {part}{steps} of {batch}×{units}");
        let layout = weights.layout;
        let scratch = lowering.scratch();
        let resize = move |shapes: &Shapes<'_>, earlier: Option<Self>| {
            let ([steps, batch, _], history) = (shapes.input(1).last(), shapes.output(2));
            let mut gates = Weights::gemm_at(layout, &shapes.input(0), [batch, units, width]);
            let candidate = (cell.kind == Kind::Gru { linear_before_reset: false }).then(|| {
                let first_column = 2 * units / PANEL * PANEL;
                gates.columns = 2 * units;
                Candidate {
                    gemm: Gemm { columns: 3 * units - first_column, ..gates },
                    first_column,
                    first_weight: first_column / PANEL * gates.b_layout.strides(units)[0],
                }
            });
            let second = candidate.as_ref().map_or(0, |candidate| units + candidate.gemm.columns);
            let needs = Needs::whole(Work::Products(history.elements().saturating_mul(width)));
            let start = shapes.size(0) as usize;
            let cell = earlier.map_or_else(|| cell.clone(), |earlier| earlier.cell);
            let times = start..start + history.shape[0];
            let needs = needs.with_scratch::<f32>(batch * (gates.columns + second));
            Ok((Self { cell, gates, candidate, steps, times, backward }, needs))
        };
        let outputs = [&hidden, &memory, history, &scratch];
        lowering.open_step(label, &inputs, outputs, &[start], resize, Self::run);
        Ok([hidden, memory])
    }

    /// The kernel that takes one row through all of these times, if it suits.
    fn sequence(&self) -> Option<Sequence> {
        let (Gemm { rows, k: units, b_layout: layout, .. }, steps) = (self.gates, self.times.len());
        let suits = steps >= MIN_SEQUENCE
            && rows <= MAX_SEQUENCE_ROWS
            && units <= MAX_UNITS
            && !matches!(layout, Layout::Rows(_));
        let cell = self.cell.in_sequence().filter(|_| suits)?;
        Some(Sequence { cell, layout, steps, rows, backward: self.backward })
    }

    fn run(&self, io: &Io<'_>) -> Result<()> {
        let [weights, from_input, bias, peepholes] =
            [0, 1, 2, 4].map(|position| io.input::<f32>(position));
        let [hidden, memory, history, scratch] =
            [0, 1, 2, 3].map(|position| io.output::<f32>(position));
        let Gemm { rows: batch, k: units, columns, .. } = self.gates;
        let (lengths, cell, width, steps) =
            (io.input::<i32>(3), &self.cell, bias.len(), self.steps);
        let length_of = |row: usize| lengths.get(row).map_or(steps, |&length| length as usize);
        if let Some(length) =
            lengths.iter().find(|&&length| !(0..=steps as i64).contains(&length.into()))
        {
            bail!(InvalidInput, "a sequence of {steps} steps can't have length {length}");
        }
        STATE.copy(cell.isa, io.input(5), hidden);
        STATE.copy(cell.isa, io.input(6), memory);
        let (start, end) = (self.times.start, self.times.end);
        if let Some(sequence) = self.sequence().filter(|_| peepholes.is_empty())
            && (0..batch).all(|row| length_of(row) >= end)
        {
            for (row, hidden) in hidden.chunks_exact_mut(units).enumerate() {
                let memory = memory.get_mut(row * units..(row + 1) * units).unwrap_or_default();
                let terms = &from_input[(start * batch + row) * width..];
                let history = &mut history[row * units..];
                sequence.run(cell.isa, [weights, bias], terms, [hidden, memory], history);
            }
            return Ok(());
        }
        // ONNX Runtime gives a row that takes no step zeros, and not its initial state.
        for row in (0..batch).filter(|&row| length_of(row) == 0) {
            hidden[row * units..][..units].fill(0.0);
            memory.get_mut(row * units..(row + 1) * units).unwrap_or_default().fill(0.0);
        }
        let (gates, scratch) = scratch.split_at_mut(batch * columns);
        let (reset, candidates) = scratch.split_at_mut(scratch.len().min(batch * units));
        for count in 0..end - start {
            let time = if self.backward { end - 1 - count } else { start + count };
            let terms = |row: usize| &from_input[(time * batch + row) * width..][..width];
            let part = |row: usize, len: usize| row * len..(row + 1) * len;
            self.gates.run(cell.isa, hidden, weights, Some(&bias[..columns]), gates);
            if let Some(Candidate { gemm, first_column, first_weight }) = self.candidate {
                for row in 0..batch {
                    let state = part(row, units);
                    let gates = &mut gates[part(row, columns)];
                    cell.gru_reset(terms(row), gates, &hidden[state.clone()], &mut reset[state]);
                }
                let (weights, bias) = (&weights[first_weight..], &bias[first_column..]);
                gemm.run(cell.isa, reset, weights, Some(bias), candidates);
            }
            for row in 0..batch {
                let record = &mut history[part((time - start) * batch + row, units)];
                if time >= length_of(row) {
                    record.fill(0.0);
                    continue;
                }
                let hidden = &mut hidden[part(row, units)];
                let gates = &mut gates[part(row, columns)];
                match (cell.kind, &self.candidate) {
                    (_, Some(Candidate { gemm, .. })) => {
                        let candidate =
                            &mut candidates[part(row, gemm.columns)][gemm.columns - units..];
                        cell.gru_update(terms(row), gates, candidate, hidden);
                    }
                    (Kind::Gru { .. }, _) => cell.gru(terms(row), gates, hidden),
                    (Kind::Lstm { .. }, _) => {
                        let states = [&mut memory[part(row, units)], &mut *hidden];
                        cell.lstm(terms(row), gates, peepholes, states);
                    }
                    (Kind::Rnn, _) => cell.rnn(terms(row), gates, hidden),
                }

                record.copy_from_slice(hidden);
            }
        }
        Ok(())
    }
}
