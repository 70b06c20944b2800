//! The attributes and operands that all recurrent layers have.

use nervure_exec::{Size, sizes};
use nervure_graph::{Attributes, Dim, Lowering, Node, RowAxis, TensorType, Types, View};
use nervure_tensor::{DType, Result, bail, ensure};

use super::Direction;
use super::cell::{Cell, Kind};
use super::gate::Gate;
use super::recurrence::{Operands, Recurrence};
use crate::emit::{LoweringExt, Weights};
use crate::rules::fit;
use crate::{Packing, emit, rules};

const SEQUENCE: usize = 0;
const INPUT_WEIGHTS: usize = 1;
const HIDDEN_WEIGHTS: usize = 2;
const BIASES: usize = 3;
const LENGTHS: usize = 4;
const HIDDEN: usize = 5;
const CELL: usize = 6;
const PEEPHOLES: usize = 7;

#[derive(Clone, Debug, PartialEq)]
pub struct Layer {
    kind: Kind,
    pub direction: Direction,
    /// Whether the batch axis comes first, rather than after time or direction.
    pub batch_first: bool,
    pub hidden_size: Option<usize>,
    /// The activations of each direction in turn.
    activations: Vec<Gate>,
    clip: f32,
}

impl Direction {
    /// For each pass over the sequence, whether it runs backward.
    fn passes(self) -> &'static [bool] {
        match self {
            Self::Forward => &[false],
            Self::Reverse => &[true],
            Self::Bidirectional => &[false, true],
        }
    }
}

impl Layer {
    pub fn new(kind: Kind, attributes: &mut Attributes) -> Result<Self> {
        let direction = match attributes.take::<String>("direction")?.as_deref() {
            None | Some("forward") => Direction::Forward,
            Some("reverse") => Direction::Reverse,
            Some("bidirectional") => Direction::Bidirectional,
            Some(other) => bail!(InvalidModel, "`direction` can't be {other:?}"),
        };
        let standard = kind.standard_activations().repeat(direction.passes().len());
        let needed = standard.len();
        let activations = Gate::listed(attributes)?.unwrap_or(standard);
        // An RNN's default lists two, whatever the direction, and some files spell it out.
        let fits = activations.len() == needed || (kind == Kind::Rnn && activations.len() == 2);
        ensure!(fits, InvalidModel, "it needs {needed} activations, not {}", activations.len());
        let clip = attributes.take_or("clip", f32::INFINITY)?;
        ensure!(clip > 0.0, InvalidModel, "`clip` can't be {clip}");
        let hidden_size = attributes.take("hidden_size")?;
        let hidden_size = hidden_size.map(|size| rules::size("hidden_size", size)).transpose()?;
        let batch_first = attributes.take_or("layout", false)?;
        Ok(Self { kind, direction, batch_first, hidden_size, activations, clip })
    }

    pub fn is_weights(position: usize) -> bool {
        matches!(position, INPUT_WEIGHTS | HIDDEN_WEIGHTS)
    }

    /// Puts the first two of some axes in the order of the layout.
    fn arranged<const N: usize>(&self, mut dims: [Dim; N]) -> [Dim; N] {
        dims.swap(0, self.batch_first.into());
        dims
    }

    pub fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let floats = (0..=PEEPHOLES).filter(|&position| position != LENGTHS);
        let dtype = rules::same_float(floats.filter_map(|position| node.optional(position)))?;
        ensure!(
            node.optional(LENGTHS).is_none_or(|lengths| lengths.dtype == DType::I32),
            InvalidModel,
            "lengths must be i32"
        );
        let (directions, gates, any) =
            (Dim::Known(self.direction.passes().len()), self.kind.gates(), || Dim::Unknown);
        let stated = self.hidden_size.map_or(Dim::Unknown, Dim::Known);
        let [_, _, units] = fit(node, HIDDEN_WEIGHTS, [directions.clone(), any(), stated])?;
        let times = |count: usize| Dim::product([&units, &count.into()]);
        fit(node, HIDDEN_WEIGHTS, [any(), times(gates), any()])?;
        fit(node, BIASES, [directions.clone(), times(2 * gates)])?;
        fit(node, PEEPHOLES, [directions.clone(), times(3)])?;
        let [_, _, features] = fit(node, INPUT_WEIGHTS, [directions.clone(), times(gates), any()])?;
        let [steps, batch, _] = self.arranged(fit(node, SEQUENCE, [any(), any(), features])?);
        let [batch] = fit(node, LENGTHS, [batch])?;
        let state = fit(node, CELL, fit(node, HIDDEN, self.arranged([directions, batch, units]))?)?;

        let [directions, batch, units] = self.arranged(state.clone());
        let history = if self.batch_first {
            [batch, steps, directions, units]
        } else {
            [steps, directions, batch, units]
        };
        let state = TensorType::new(dtype, state);
        Ok(Types::from_iter([TensorType::new(dtype, history), state.clone(), state]))
    }

    pub fn row_axis(&self, position: usize, rows: RowAxis, output: usize) -> Option<RowAxis> {
        let batch_axis = usize::from(!self.batch_first);
        let is_batch = match position {
            SEQUENCE | HIDDEN | CELL => rows.axis == batch_axis,
            _ => position == LENGTHS,
        };
        is_batch.then_some(rows.at(if output == 0 { 2 * batch_axis } else { batch_axis }))
    }

    /// Converts a view between the layout of the layer and one that has time or direction first.
    fn standard(&self, view: &View) -> View {
        view.swapped(0, self.batch_first.into())
    }

    fn operands(
        &self,
        lowering: &mut Lowering<'_>,
        direction: usize,
        weights: &Weights,
    ) -> Result<Operands> {
        let sequence = self.standard(&lowering.input(SEQUENCE)?);
        let (batch, width) = (&sequence.dims()[1], weights.columns.pin());
        let units = width / self.kind.gates();
        let mut operand = |position, default: &[Size]| match lowering.optional(position)? {
            Some(state) if matches!(position, HIDDEN | CELL) => {
                Ok(self.standard(&state).indexed(0, direction))
            }
            Some(view) => Ok(view.indexed(0, direction)),
            None => emit::filled(lowering, DType::F32, 0.0, default),
        };
        let cells = if matches!(self.kind, Kind::Lstm { .. }) { units } else { 0 };
        let states =
            [operand(HIDDEN, &sizes![batch, units])?, operand(CELL, &sizes![batch, cells])?];
        let biases = operand(BIASES, &sizes![2 * width])?;
        let peepholes = operand(PEEPHOLES, &sizes![0])?;
        let lengths = emit::input_or_zeros(lowering, LENGTHS, DType::I32, &[Size::ZERO])?;
        let [input_bias, hidden_bias] = [0, width].map(|start| biases.sliced(0, start, width, 1));
        let from_input = emit::gemm(lowering, &sequence, weights, Some(&input_bias), None)?;
        Ok(Operands { from_input, hidden_bias, lengths, peepholes, states })
    }

    pub fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let input_weights = Weights::of_input(lowering, INPUT_WEIGHTS, Packing::Transposed)?;
        let hidden_weights = Weights::of_input(lowering, HIDDEN_WEIGHTS, Packing::Transposed)?;
        let activations = self.activations.chunks(self.kind.standard_activations().len());
        let mut runs = Vec::new();
        for (direction, (&backward, activations)) in
            self.direction.passes().iter().zip(activations).enumerate()
        {
            let operands = self.operands(lowering, direction, &input_weights.indexed(direction))?;
            let cell = Cell::new(self.kind, lowering.isa(), activations, self.clip);
            let weights = hidden_weights.indexed(direction);
            runs.push(Recurrence::emit(lowering, cell, backward, &weights, operands)?);
        }
        for output in 0..lowering.node().output_count() {
            let parts: Vec<_> = runs.iter().map(|run| run[output].clone()).collect();
            let joined = emit::concat(lowering, &parts, usize::from(output == 0))?;
            let result = if output == 0 && self.batch_first {
                joined.permuted(&[2, 0, 1, 3])
            } else {
                self.standard(&joined)
            };
            lowering.set_output(output, result)?;
        }
        Ok(())
    }
}
