//! Quantising and dequantising.

use std::any::Any;

use bevy_ecs::prelude::*;
use nervure_graph::{
    AnyOperator, Attributes, Dims, FusedOperatorFactory, Lowering, Node, Operator, RowAxis,
    TensorType, Types, View,
};
use nervure_kernels::cast::{self, Rounding};
use nervure_tensor::{DType, Result, ensure, error};

use super::affine::{FormulaBuilder, integer_range};
use super::granularity::Granularity;
use super::{IntegerConv, IntegerMatMul};
use crate::emit::{QuantParams, convert, convert_by};
use crate::rules;

/// Takes an element type, of which 0 means that it isn't given.
fn take_type(attributes: &mut Attributes, name: &str) -> Result<Option<DType>> {
    let code = Some(attributes.take_or(name, 0)?).filter(|&code| code != 0);
    let dtype =
        |code| DType::from_code(code).ok_or_else(|| error!(Unsupported, "with `{name}` = {code}"));
    code.map(dtype).transpose()
}

/// Whether `f32` holds the type's numbers well enough to compute in.
fn is_real(dtype: DType) -> bool {
    matches!(dtype, DType::F32 | DType::F16 | DType::BF16)
}

fn is_quantised(dtype: DType) -> bool {
    integer_range(dtype).is_some() || cast::decode(dtype, 0).is_some()
}

fn require(dtype: DType, is_supported: bool) -> Result<()> {
    if is_supported { Ok(()) } else { Err(rules::unsupported(dtype)) }
}

/// `saturate(x / scale + zero)`.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct QuantizeLinear {
    granularity: Granularity,
    to: Option<DType>,
    /// The type that the division is done in. Without it, that is the scale's.
    precision: Option<DType>,
    saturates: bool,
}

impl QuantizeLinear {
    /// The type of its result, if it quantises `f32` to `i8` or `u8` with one `f32` scale.
    pub fn int8_type(&self, node: &Node<'_>) -> Option<DType> {
        let is_plain = self.precision.is_none_or(|dtype| dtype == DType::F32)
            && node.optional(0)?.dtype == DType::F32;
        self.quantised_type(node)
            .ok()
            .filter(|&dtype| is_plain && QuantParams::are_inputs(node, dtype))
    }

    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self {
            granularity: Granularity::new(attributes)?,
            to: take_type(attributes, "output_dtype")?,
            precision: take_type(attributes, "precision")?,
            saturates: attributes.take_or("saturate", true)?,
        })
    }

    fn quantised_type(&self, node: &Node<'_>) -> Result<DType> {
        let zero = node.optional(2).map(|zero| zero.dtype);
        let dtype = self.to.or(zero).unwrap_or(DType::U8);
        ensure!(
            zero.is_none_or(|zero| zero == dtype),
            InvalidModel,
            "its zero point isn't {dtype}"
        );
        require(dtype, is_quantised(dtype)).map(|()| dtype)
    }
}

impl Operator for QuantizeLinear {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        for dtype in [node.input(0)?.dtype, node.input(1)?.dtype] {
            require(dtype, is_real(dtype) || matches!(dtype, DType::I32 | DType::F8E8M0))?;
        }
        self.precision.map_or(Ok(()), |dtype| require(dtype, is_real(dtype)))?;
        Ok(TensorType { dtype: self.quantised_type(node)?, dims: self.granularity.dims(node)? }
            .into())
    }

    fn row_axis(&self, node: &Node<'_>, input: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        self.granularity.row_axis(node, input, rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (node, input, mut builder) =
            (lowering.node(), lowering.input(0)?, FormulaBuilder::default());
        if let Some(dtype) = self.int8_type(&node) {
            let quantised = QuantParams::at(lowering, dtype, 1)?.quantise(lowering, &input)?;
            return lowering.set_output(0, quantised);
        }
        let (dtype, shape) = (self.quantised_type(&node)?, input.dims());
        let scale = self.granularity.read(lowering, &mut builder, 1, shape)?;
        let mut scaled = builder.read(lowering, &input)? / scale;
        if let half @ (DType::F16 | DType::BF16) = self.precision.unwrap_or(node.input(1)?.dtype) {
            let exact = builder.emit(lowering, &scaled, shape)?;
            let rounded = convert(lowering, &exact, half)?;
            scaled = builder.read(lowering, &rounded)?;
        }
        let zero = self.granularity.read(lowering, &mut builder, 2, shape)?;
        let quantised = if integer_range(dtype).is_some() {
            builder.quantise(lowering, [scaled, zero], (dtype, shape))?
        } else {
            let shifted = if node.has_input(2) { scaled + zero } else { scaled };
            let values = builder.emit(lowering, &shifted, shape)?;
            let rounding = Rounding { saturates: self.saturates, ..Rounding::DEFAULT };
            convert_by(lowering, &values, dtype, rounding)?
        };
        lowering.set_output(0, quantised)
    }
}

/// `(x - zero) * scale`.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(FusedOperatorFactory = FusedOperatorFactory(fused_operator))]
pub struct DequantizeLinear {
    granularity: Granularity,
    /// Without it, the result has the scale's type.
    to: Option<DType>,
}

impl DequantizeLinear {
    /// Whether it dequantises `i8` or `u8` to `f32`, with one `f32` scale or one for each position
    /// along `axis`.
    pub fn is_plain_int8(&self, node: &Node<'_>, axis: Option<usize>) -> bool {
        let (Some(quantised), Some(scale)) = (node.optional(0), node.optional(1)) else {
            return false;
        };
        let is_along = self.granularity.block == 0
            && axis.is_some()
            && rules::axis(self.granularity.axis, quantised.rank()).ok() == axis
            && matches!((quantised.dtype, scale.dtype), (DType::I8 | DType::U8, DType::F32));
        self.to.is_none_or(|dtype| dtype == DType::F32)
            && (is_along || QuantParams::are_inputs(node, quantised.dtype))
    }

    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        let to = take_type(attributes, "output_dtype")?;
        Ok(Self { granularity: Granularity::new(attributes)?, to })
    }
}

impl Operator for DequantizeLinear {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let quantised = rules::same_dtype([node.input(0)?].into_iter().chain(node.optional(2)))?;
        let scale = node.input(1)?.dtype;
        let dtype = self.to.unwrap_or(scale);
        require(quantised, is_quantised(quantised) || quantised == DType::I32)?;
        require(scale, is_real(scale) || scale == DType::F8E8M0)?;
        require(dtype, is_real(dtype))?;
        Ok(TensorType { dtype, dims: self.granularity.dims(node)? }.into())
    }

    fn row_axis(&self, node: &Node<'_>, input: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        self.granularity.row_axis(node, input, rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (quantised, mut builder) = (lowering.input(0)?, FormulaBuilder::default());
        if self.is_plain_int8(&lowering.node(), None) {
            let values = QuantParams::at(lowering, quantised.dtype(), 1)?
                .dequantise(lowering, &quantised)?;
            return lowering.set_output(0, values);
        }
        let dtype = self.to.unwrap_or(lowering.node().input(1)?.dtype);
        let scale = self.granularity.read(lowering, &mut builder, 1, quantised.dims())?;
        let zero = self.granularity.read(lowering, &mut builder, 2, quantised.dims())?;
        let formula = (builder.read(lowering, &quantised)? - zero) * scale;
        let values = builder.emit(lowering, &formula, quantised.dims())?;
        let result = convert(lowering, &values, dtype)?;
        lowering.set_output(0, result)
    }
}

/// Quantises to `u8` over the range of the whole input and zero. It also gives the scale and the
/// zero point that it chose.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct DynamicQuantizeLinear;

impl DynamicQuantizeLinear {
    /// Gives the quantised values, the scale and the zero point.
    pub fn emit(lowering: &mut Lowering<'_>, input: &View) -> Result<[View; 3]> {
        let params = QuantParams::from_range(lowering, input)?;
        let [scale, zero] =
            [&params.scale, &params.zero].map(|view| view.clone().expect("it chose both"));
        Ok([params.quantise(lowering, input)?, scale, zero])
    }
}

impl Operator for DynamicQuantizeLinear {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let input = node.input(0)?;
        rules::require_f32(input.dtype)?;
        let scalar = |dtype| TensorType { dtype, dims: Dims::new() };
        let quantised = TensorType { dtype: DType::U8, ..input.clone() };
        Ok(Types::from_iter([quantised, scalar(DType::F32), scalar(DType::U8)]))
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let input = lowering.input(0)?;
        let results = Self::emit(lowering, &input)?;
        crate::emit::set_outputs(lowering, &results)
    }
}

fn fused_operator(layer: &dyn Any) -> Option<AnyOperator> {
    AnyOperator::if_a::<IntegerConv>(layer).or_else(|| AnyOperator::if_a::<IntegerMatMul>(layer))
}
