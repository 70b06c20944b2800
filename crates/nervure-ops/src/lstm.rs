//! Long short-term memory.

use bevy_ecs::prelude::*;
use nervure_exec::Io;
use nervure_graph::{
    Attributes, Dim, Lowering, Node, Operator, Packing, RowAxis, TensorType, Types, View, Work,
};
use nervure_kernels::gemm::Gemm;
use nervure_kernels::{Isa, lstm};
use nervure_tensor::{DType, Result, Tensor, bail, ensure, error, join};

use crate::emit::{self, Weights};
use crate::rules;

const SEQUENCE: usize = 0;
const INPUT_WEIGHTS: usize = 1;
const HIDDEN_WEIGHTS: usize = 2;
const BIASES: usize = 3;
const LENGTHS: usize = 4;
const HIDDEN: usize = 5;
const CELL: usize = 6;
const PEEPHOLES: usize = 7;

/// An LSTM layer with the standard activations. It gives every step's hidden state, then the last
/// hidden state and the last cell state.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct Lstm {
    /// For each direction, whether it runs backward.
    backward: &'static [bool],
    /// Whether the batch axis comes first, rather than after time or direction.
    batch_first: bool,
    units: Option<i64>,
}

impl Lstm {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        let backward: &[bool] = match attributes.take::<String>("direction")?.as_deref() {
            None | Some("forward") => &[false],
            Some("reverse") => &[true],
            Some("bidirectional") => &[false, true],
            Some(other) => bail!(InvalidModel, "`direction` can't be {other:?}"),
        };
        let standard = backward.iter().flat_map(|_| ["Sigmoid", "Tanh", "Tanh"]).map(String::from);
        attributes.only("activations", standard.collect::<Vec<_>>())?;
        attributes.only("input_forget", false)?;
        Ok(Self {
            backward,
            batch_first: attributes.take_or("layout", false)?,
            units: attributes.take("hidden_size")?,
        })
    }

    /// Puts the first two of some axes in the order of the layout.
    fn arranged<const N: usize>(self, mut dims: [Dim; N]) -> [Dim; N] {
        dims.swap(0, self.batch_first.into());
        dims
    }

    /// Runs one direction, and returns its three outputs, each with a direction axis of size 1.
    fn direction(
        self,
        lowering: &mut Lowering<'_>,
        operands: &Operands,
        direction: usize,
    ) -> Result<[View; 3]> {
        let Operands { sequence, input_weights, hidden_weights, biases, lengths, states } =
            operands;
        let (&[steps, batch, _], units) = (sequence.shape(), hidden_weights.depth) else {
            unreachable!("it has three axes")
        };
        let bias =
            |half: usize| biases.indexed(0, direction).sliced(0, half * 4 * units, 4 * units, 1);
        let gates = emit::product(
            lowering,
            sequence,
            &input_weights.indexed(direction),
            Some(&bias(0)),
            None,
        )?;

        let weights = hidden_weights.indexed(direction);
        let recurrence = Recurrence {
            isa: lowering.isa(),
            gemm: weights.gemm(batch),
            steps,
            backward: self.backward[direction],
        };
        let mut inputs =
            vec![gates, weights.view, lowering.dense(&bias(1))?, lowering.dense(lengths)?];
        for state in states {
            inputs.push(lowering.dense(&state.indexed(0, direction))?);
        }
        let mut buffer = |shape: &[usize]| lowering.buffer(DType::F32, shape);
        let (hidden, cell) = (buffer(&[1, batch, units])?, buffer(&[1, batch, units])?);
        let (history, scratch) = (buffer(&[steps, 1, batch, units])?, buffer(&[batch, 4 * units])?);
        let (label, work) = (
            format!("lstm {steps} of {batch}×{units}"),
            Work::Products(history.elements().saturating_mul(4 * units)),
        );
        lowering.step(label, work, &inputs, [&hidden, &cell, &history, &scratch], move |io| {
            recurrence.run(io)
        });
        Ok([history, hidden, cell])
    }
}

/// The inputs, with time or direction first and defaults for the omitted ones.
struct Operands {
    sequence: View,
    input_weights: Weights,
    hidden_weights: Weights,
    biases: View,
    lengths: View,
    states: [View; 2],
}

/// The loop over time.
struct Recurrence {
    isa: Isa,
    gemm: Gemm,
    steps: usize,
    backward: bool,
}

impl Recurrence {
    fn run(&self, io: &Io<'_>) -> Result<()> {
        let (gates, weights, bias, lengths) =
            (io.input::<f32>(0), io.input(1), io.input(2), io.input::<i32>(3));
        let [hidden, cell, history, from_hidden] =
            [0, 1, 2, 3].map(|position| io.output::<f32>(position));
        let (Gemm { rows: batch, depth: units, columns, .. }, steps) = (self.gemm, self.steps);
        if let Some(length) =
            lengths.iter().find(|&&length| !(0..=steps as i64).contains(&length.into()))
        {
            bail!(InvalidInput, "a sequence of {steps} steps can't have length {length}");
        }
        hidden.copy_from_slice(io.input(4));
        cell.copy_from_slice(io.input(5));
        for count in 0..steps {
            let time = if self.backward { steps - 1 - count } else { count };
            self.gemm.run(self.isa, hidden, weights, Some(bias), from_hidden);
            for (row, &length) in lengths.iter().enumerate() {
                let (line, state) = (time * batch + row, row * units..(row + 1) * units);
                let (hidden, record) =
                    (&mut hidden[state.clone()], &mut history[line * units..][..units]);
                if time < length as usize {
                    let (from_input, from_hidden) = (
                        &gates[line * columns..][..columns],
                        &from_hidden[row * columns..][..columns],
                    );
                    lstm::cell(self.isa, from_input, from_hidden, &mut cell[state], hidden);
                    record.copy_from_slice(hidden);
                } else {
                    record.fill(0.0);
                }
            }
        }
        Ok(())
    }
}

impl Operator for Lstm {
    fn name(&self) -> &str {
        "LSTM"
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        ensure!(!node.has_input(PEEPHOLES), Unsupported, "peepholes aren't supported");
        let dtype = rules::same_dtype(
            [0, 1, 2, BIASES, HIDDEN, CELL]
                .into_iter()
                .filter_map(|position| node.optional(position)),
        )?;
        ensure!(
            node.optional(LENGTHS).is_none_or(|lengths| lengths.dtype == DType::I32),
            InvalidModel,
            "lengths must be i32"
        );
        let (directions, any) = (Dim::Known(self.backward.len()), || Dim::Unknown);
        let stated =
            self.units.map_or(Some(any()), |units| usize::try_from(units).ok().map(Dim::Known));
        let stated = stated.ok_or_else(|| error!(InvalidModel, "`hidden_size` is negative"))?;

        let [_, _, units] = fit(node, HIDDEN_WEIGHTS, [directions.clone(), any(), stated])?;
        let gates = |count: usize| Dim::product([&units, &count.into()]);
        fit(node, HIDDEN_WEIGHTS, [any(), gates(4), any()])?;
        fit(node, BIASES, [directions.clone(), gates(8)])?;
        let [_, _, features] = fit(node, INPUT_WEIGHTS, [directions.clone(), gates(4), any()])?;
        let [steps, batch, _] = self.arranged(fit(node, SEQUENCE, [any(), any(), features])?);
        let [batch] = fit(node, LENGTHS, [batch])?;
        let state = fit(node, CELL, fit(node, HIDDEN, self.arranged([directions, batch, units]))?)?;

        let [directions, batch, units] = self.arranged(state.clone());
        let history = if self.batch_first {
            [batch, steps, directions, units]
        } else {
            [steps, directions, batch, units]
        };
        Ok([
            TensorType::new(dtype, history),
            TensorType::new(dtype, state.clone()),
            TensorType::new(dtype, state),
        ]
        .into_iter()
        .collect())
    }

    fn row_axis(
        &self,
        _: &Node<'_>,
        position: usize,
        rows: RowAxis,
        output: usize,
    ) -> Option<RowAxis> {
        let batch_axis = usize::from(!self.batch_first);
        let is_batch = match position {
            SEQUENCE | HIDDEN | CELL => rows.axis == batch_axis,
            _ => position == LENGTHS,
        };
        is_batch.then_some(rows.at(if output == 0 { 2 * batch_axis } else { batch_axis }))
    }

    fn packing(&self, position: usize) -> Option<Packing> {
        matches!(position, INPUT_WEIGHTS | HIDDEN_WEIGHTS).then_some(Packing::Transposed)
    }

    fn computes_in_f32(&self) -> bool {
        true
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let standard = |view: View| view.swapped(0, self.batch_first.into());
        let (sequence, directions) = (standard(lowering.input(SEQUENCE)?), self.backward.len());
        let input_weights = Weights::of_input(lowering, INPUT_WEIGHTS, Packing::Transposed)?;
        let hidden_weights = Weights::of_input(lowering, HIDDEN_WEIGHTS, Packing::Transposed)?;
        let (steps, batch, units) =
            (sequence.shape()[0], sequence.shape()[1], hidden_weights.depth);
        let zero = lowering.constant(Tensor::scalar(0f32))?;
        let biases =
            lowering.optional(BIASES)?.unwrap_or_else(|| zero.broadcast(&[directions, 8 * units]));
        let lengths = match lowering.optional(LENGTHS)? {
            Some(lengths) => lengths,
            None => {
                let steps = i32::try_from(steps)
                    .map_err(|_| error!(Limit, "{steps} steps are too many"))?;
                lowering.constant(Tensor::from_vec(&[batch], vec![steps; batch])?)?
            }
        };
        let states = [lowering.optional(HIDDEN)?, lowering.optional(CELL)?];
        let states = states.map(|state| {
            state.map_or_else(|| zero.broadcast(&[directions, batch, units]), standard)
        });
        let operands =
            Operands { sequence, input_weights, hidden_weights, biases, lengths, states };

        let runs = (0..directions).map(|direction| self.direction(lowering, &operands, direction));
        let runs = runs.collect::<Result<Vec<_>>>()?;
        for output in 0..3 {
            let parts: Vec<_> = runs.iter().map(|run| run[output].clone()).collect();
            let joined = emit::concat(lowering, &parts, usize::from(output == 0))?;
            let result = if output == 0 && self.batch_first {
                joined.permuted(&[2, 0, 1, 3])
            } else {
                standard(joined)
            };
            lowering.set_output(output, result)?;
        }
        Ok(())
    }
}

/// What is known of `expected` once the input at `position`, if it is given, must have that shape.
fn fit<const N: usize>(node: &Node<'_>, position: usize, expected: [Dim; N]) -> Result<[Dim; N]> {
    let Some(given) = node.optional(position) else { return Ok(expected) };
    let merged =
        expected.iter().zip(&given.dims).map(|(a, b)| a.merge(b)).collect::<Option<Vec<_>>>();
    let merged = merged.filter(|_| given.rank() == N).and_then(|dims| dims.try_into().ok());
    merged.ok_or_else(|| {
        error!(InvalidModel, "input {position} is {given}, but must be [{}]", join(&expected))
    })
}
