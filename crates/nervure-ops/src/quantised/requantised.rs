//! ONNX Runtime's `QLinear` operators. Each is a float operator with quantised inputs and output.

use bevy_ecs::prelude::*;
use nervure_graph::{Attributes, Dims, Lowering, Node, Operator, RowAxis, TensorType, Types, View};
use nervure_kernels::pointwise::{Binary, Unary};
use nervure_kernels::reduce::Reduction;
use nervure_tensor::{DType, Result, ensure, error};

use super::affine::{self, FormulaBuilder};
use super::{Int8Arithmetic, Tabulated};
use crate::emit::layout::Order;
use crate::spatial::global_pool::GlobalPool;
use crate::spatial::pool::{Pool, PoolKind};
use crate::{Formula, emit, rules};

/// Dequantises its operands, computes in `f32`, and quantises the result. Each operand is followed
/// by its scale and its zero point.
#[derive(Component, Clone, Debug, PartialEq)]
pub enum Requantised {
    Unary(Unary),
    Binary(Binary),
    Where,
    Concat {
        axis: i64,
    },
    Softmax {
        axis: i64,
        spans_later_axes: bool,
    },
    /// With no window, it pools whole images.
    Pool {
        window: Option<Pool>,
        channels_last: bool,
    },
}

/// A quantised input, with the formula of its real values.
struct Operand {
    real: Formula,
    quantised: View,
}

impl Requantised {
    pub fn leaky_relu(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self::Unary(Unary::LeakyRelu { alpha: attributes.take_or("alpha", 0.01)? }))
    }

    pub fn concat(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self::Concat { axis: attributes.require("axis")? })
    }

    pub fn softmax(attributes: &mut Attributes) -> Result<Self> {
        let spans_later_axes = attributes.require::<i64>("opset")? < 13;
        Ok(Self::Softmax { axis: attributes.take_or("axis", -1)?, spans_later_axes })
    }

    pub fn pool(attributes: &mut Attributes) -> Result<Self> {
        let channels_last = attributes.take_or("channels_last", false)?;
        Ok(Self::Pool { window: Some(Pool::quantised_average(attributes)?), channels_last })
    }

    pub fn global_pool(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self::Pool { window: None, channels_last: attributes.take_or("channels_last", false)? })
    }

    /// The positions of the operands, and that of the result's scale.
    fn positions(&self, node: &Node<'_>) -> (Vec<usize>, usize) {
        match self {
            Self::Binary(_) => (vec![0, 3], 6),
            Self::Where => (vec![1, 4], 7),
            Self::Concat { .. } => ((2..node.input_count().max(3)).step_by(3).collect(), 0),
            _ => (vec![0], 3),
        }
    }

    /// The axes along which a join or a softmax mixes elements.
    fn mixed_axes(&self, rank: usize) -> Result<Vec<usize>> {
        Ok(match *self {
            Self::Softmax { axis, spans_later_axes: true } => {
                (rules::axis(axis, rank)?..rank).collect()
            }
            Self::Softmax { axis, .. } | Self::Concat { axis } => vec![rules::axis(axis, rank)?],
            _ => Vec::new(),
        })
    }

    fn dims(&self, node: &Node<'_>, operands: &[&TensorType]) -> Result<Dims> {
        let (first, mixed) = (operands[0], self.mixed_axes(operands[0].rank())?);
        match self {
            Self::Concat { .. } => {
                operands[1..].iter().try_fold(first.dims.clone(), |dims, part| {
                    let dims = rules::joined(&dims, &part.dims, mixed[0]);
                    dims.ok_or_else(|| error!(InvalidModel, "{first} and {part} can't be joined"))
                })
            }
            Self::Pool { window, channels_last } => {
                ensure!(first.rank() >= 3, InvalidModel, "{first} isn't an image");
                let (mut image, shift) = (first.clone(), usize::from(*channels_last));
                image.dims[1..].rotate_right(shift);
                let mut pooled = match window {
                    Some(window) => window.result_type(&image)?,
                    None => GlobalPool::result_type(&image)?,
                };
                pooled.dims[1..].rotate_left(shift);
                Ok(pooled.dims)
            }
            Self::Where => {
                let condition = node.input(0)?;
                ensure!(
                    condition.dtype == DType::Bool,
                    InvalidModel,
                    "{condition} isn't a condition"
                );
                rules::broadcast([condition, first, operands[1]].map(|ty| &ty.dims[..]))
            }
            _ => rules::broadcast(operands.iter().map(|ty| &ty.dims[..])),
        }
    }

    /// The real result, from the real operands.
    fn compute(
        &self,
        lowering: &mut Lowering<'_>,
        builder: &mut FormulaBuilder,
        operands: &[Operand],
    ) -> Result<Formula> {
        let (x, shape) = (&operands[0].real, operands[0].quantised.dims());
        let mixed = self.mixed_axes(shape.len())?;
        let result = match self {
            Self::Unary(function) => return Ok(x.map(*function)),
            Self::Binary(function) => return Ok(x.zip(*function, &operands[1].real)),
            Self::Where => {
                // Dequantised values are finite, so multiplying by 0 or 1 selects exactly.
                let chosen = lowering.input(0).and_then(|view| builder.read(lowering, &view))?;
                return Ok(x * &chosen + &operands[1].real * (Formula::from(1.0) - chosen));
            }
            Self::Softmax { .. } => {
                let scores = builder.emit(lowering, x, shape)?;
                let inputs =
                    [scores.clone(), emit::reduction(lowering, Reduction::Max, &scores, &mixed)?];
                let weight = (Formula::input(0) - Formula::input(1)).map(Unary::Exp);
                let weights = emit::formula(lowering, &weight, &inputs, shape)?;
                let total = emit::reduction(lowering, Reduction::Sum, &weights, &mixed)?;

                return Ok(builder.read(lowering, &weights)? / builder.read(lowering, &total)?);
            }
            Self::Concat { .. } => {
                let parts = operands
                    .iter()
                    .map(|part| builder.emit(lowering, &part.real, part.quantised.dims()));
                let parts = parts.collect::<Result<Vec<_>>>()?;
                emit::concat(lowering, &parts, mixed[0])?
            }
            Self::Pool { window, channels_last } => {
                let real = builder.emit(lowering, x, shape)?;
                let order = Order::channel_last(shape.len());
                let image = if *channels_last { order.undo(&real) } else { real };
                let pooled = match window {
                    Some(window) => window.emit(lowering, &image),
                    None => GlobalPool(PoolKind::Average).emit(lowering, &image),
                }?;
                if *channels_last { order.apply(&pooled) } else { pooled }
            }
        };
        builder.read(lowering, &result)
    }
}

/// Where an axis lies once the channels come first.
fn image_axis(channels_last: bool, axis: usize, rank: usize) -> usize {
    if channels_last && axis > 0 { axis % (rank - 1) + 1 } else { axis }
}

impl Operator for Requantised {
    fn name(&self) -> &str {
        match self {
            Self::Unary(Unary::Sigmoid) => "QLinearSigmoid",
            Self::Unary(_) => "QLinearLeakyRelu",
            Self::Binary(Binary::Add) => "QLinearAdd",
            Self::Binary(_) => "QLinearMul",
            Self::Where => "QLinearWhere",
            Self::Concat { .. } => "QLinearConcat",
            Self::Softmax { .. } => "QLinearSoftmax",
            Self::Pool { window: Some(_), .. } => "QLinearAveragePool",
            Self::Pool { window: None, .. } => "QLinearGlobalAveragePool",
        }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let (positions, scale) = self.positions(node);
        let operands = positions.iter().map(|&at| node.input(at)).collect::<Result<Vec<_>>>()?;
        rules::same_dtype(operands.iter().copied())?;
        let dtype = affine::int8_type(node, positions[0])?;
        for scale in positions.iter().map(|position| position + 1).chain([scale]) {
            affine::check_scalars(node, dtype, [Some(scale), Some(scale + 1)])?;
        }
        Ok(TensorType { dtype, dims: self.dims(node, &operands)? }.into())
    }

    fn row_axis(&self, node: &Node<'_>, input: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        let is_condition = *self == Self::Where && input == 0;
        let is_apart = match self {
            Self::Pool { channels_last, .. } => {
                image_axis(*channels_last, rows.axis, node.output(0)?.rank()) < 2
            }
            _ => !self.mixed_axes(node.output(0)?.rank()).ok()?.contains(&rows.axis),
        };
        let (operands, _) = self.positions(node);
        (is_apart && (is_condition || operands.contains(&input))).then_some(())?;
        rules::broadcast_rows(node, input, rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (positions, scale) = self.positions(&lowering.node());
        let (node, dtype) = (lowering.node(), lowering.input(positions[0])?.dtype());
        let mut scales = positions.iter().map(|position| position + 1).chain([scale]);
        let is_f32 = scales.all(|at| node.optional(at).is_some_and(|ty| ty.dtype == DType::F32));
        // These two operators order their inputs as this one does.
        match *self {
            Self::Unary(function) if is_f32 => {
                return Tabulated { formula: Formula::input(0).map(function), dtype }
                    .lower(lowering);
            }
            Self::Binary(function) if is_f32 => {
                let bounds = Int8Arithmetic::UNBOUNDED;
                return Int8Arithmetic { function, bounds, dtype }.lower(lowering);
            }
            _ => {}
        }
        let mut builder = FormulaBuilder::default();
        let operand =
            |at| Ok(Operand { real: builder.real(lowering, at)?, quantised: lowering.input(at)? });
        let operands = positions.into_iter().map(operand).collect::<Result<Vec<_>>>()?;
        let real = self.compute(lowering, &mut builder, &operands)?;
        let parts = [real / builder.scalar(lowering, scale)?, builder.scalar(lowering, scale + 1)?];
        let shape = lowering.output_dims(0)?;
        let result = builder.quantise(lowering, parts, (dtype, &shape))?;
        lowering.set_output(0, result)
    }
}
