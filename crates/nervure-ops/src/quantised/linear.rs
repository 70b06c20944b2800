//! Between real numbers and their codes.

use std::any::Any;

use bevy_ecs::prelude::*;
use nervure_graph::{
    AnyOperator, Attributes, Dims, FusedOperatorFactory, Lowering, Node, Operator, RowAxis,
    TensorType, Types, View,
};
use nervure_kernels::cast::{self, Rounding};
use nervure_tensor::{DType, Result, ensure, error};

use super::affine::{Terms, integer_range};
use super::granularity::Granularity;
use super::{IntegerConv, IntegerMatMul};
use crate::emit::{Codes, convert, convert_by};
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

fn is_code(dtype: DType) -> bool {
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
    /// The type of its codes, if it takes `f32`s to bytes with one `f32` scale.
    pub fn int8_type(&self, node: &Node<'_>) -> Option<DType> {
        let is_plain = self.precision.is_none_or(|own| own == DType::F32)
            && node.optional(0)?.dtype == DType::F32;
        self.code_type(node).ok().filter(|&dtype| is_plain && Codes::suit(node, dtype))
    }

    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self {
            granularity: Granularity::new(attributes)?,
            to: take_type(attributes, "output_dtype")?,
            precision: take_type(attributes, "precision")?,
            saturates: attributes.take_or("saturate", true)?,
        })
    }

    fn code_type(&self, node: &Node<'_>) -> Result<DType> {
        let zero = node.optional(2).map(|zero| zero.dtype);
        let dtype = self.to.or(zero).unwrap_or(DType::U8);
        ensure!(
            zero.is_none_or(|zero| zero == dtype),
            InvalidModel,
            "its zero point isn't {dtype}"
        );
        require(dtype, is_code(dtype)).map(|()| dtype)
    }
}

impl Operator for QuantizeLinear {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        for dtype in [node.input(0)?.dtype, node.input(1)?.dtype] {
            require(dtype, is_real(dtype) || matches!(dtype, DType::I32 | DType::F8E8M0))?;
        }
        self.precision.map_or(Ok(()), |dtype| require(dtype, is_real(dtype)))?;
        Ok(TensorType { dtype: self.code_type(node)?, dims: self.granularity.dims(node)? }.into())
    }

    fn row_axis(
        &self,
        node: &Node<'_>,
        position: usize,
        rows: RowAxis,
        _: usize,
    ) -> Option<RowAxis> {
        self.granularity.row_axis(node, position, rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (node, input, mut terms) = (lowering.node(), lowering.input(0)?, Terms::default());
        if let Some(dtype) = self.int8_type(&node) {
            let codes = Codes::at(lowering, dtype, 1)?.quantise(lowering, &input)?;
            return lowering.set_output(0, codes);
        }
        let (dtype, shape) = (self.code_type(&node)?, input.dims());
        let scale = self.granularity.read(lowering, &mut terms, 1, shape)?;
        let mut scaled = terms.read(lowering, &input)? / scale;
        if let half @ (DType::F16 | DType::BF16) = self.precision.unwrap_or(node.input(1)?.dtype) {
            let exact = terms.emit(lowering, &scaled, shape)?;
            let rounded = convert(lowering, &exact, half)?;
            scaled = terms.read(lowering, &rounded)?;
        }
        let zero = self.granularity.read(lowering, &mut terms, 2, shape)?;
        let codes = if integer_range(dtype).is_some() {
            terms.quantise(lowering, [scaled, zero], (dtype, shape))?
        } else {
            let shifted = if node.has_input(2) { scaled + zero } else { scaled };
            let values = terms.emit(lowering, &shifted, shape)?;
            let rounding = Rounding { saturates: self.saturates, ..Rounding::DEFAULT };
            convert_by(lowering, &values, dtype, rounding)?
        };
        lowering.set_output(0, codes)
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
    /// Whether it takes bytes to `f32`s, with one `f32` scale or with one for each position along `axis`.
    pub fn is_plain_int8(&self, node: &Node<'_>, axis: Option<usize>) -> bool {
        let (Some(codes), Some(scale)) = (node.optional(0), node.optional(1)) else { return false };
        let is_along = self.granularity.block == 0
            && axis.is_some()
            && rules::axis(self.granularity.axis, codes.rank()).ok() == axis
            && matches!((codes.dtype, scale.dtype), (DType::I8 | DType::U8, DType::F32));
        self.to.is_none_or(|own| own == DType::F32) && (is_along || Codes::suit(node, codes.dtype))
    }

    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        let to = take_type(attributes, "output_dtype")?;
        Ok(Self { granularity: Granularity::new(attributes)?, to })
    }
}

impl Operator for DequantizeLinear {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let codes = rules::same_dtype([node.input(0)?].into_iter().chain(node.optional(2)))?;
        let scale = node.input(1)?.dtype;
        let dtype = self.to.unwrap_or(scale);
        require(codes, is_code(codes) || codes == DType::I32)?;
        require(scale, is_real(scale) || scale == DType::F8E8M0)?;
        require(dtype, is_real(dtype))?;
        Ok(TensorType { dtype, dims: self.granularity.dims(node)? }.into())
    }

    fn row_axis(
        &self,
        node: &Node<'_>,
        position: usize,
        rows: RowAxis,
        _: usize,
    ) -> Option<RowAxis> {
        self.granularity.row_axis(node, position, rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (codes, mut terms) = (lowering.input(0)?, Terms::default());
        if self.is_plain_int8(&lowering.node(), None) {
            let values = Codes::at(lowering, codes.dtype(), 1)?.dequantise(lowering, &codes)?;
            return lowering.set_output(0, values);
        }
        let dtype = self.to.unwrap_or(lowering.node().input(1)?.dtype);
        let scale = self.granularity.read(lowering, &mut terms, 1, codes.dims())?;
        let zero = self.granularity.read(lowering, &mut terms, 2, codes.dims())?;
        let formula = (terms.read(lowering, &codes)? - zero) * scale;
        let values = terms.emit(lowering, &formula, codes.dims())?;
        let result = convert(lowering, &values, dtype)?;
        lowering.set_output(0, result)
    }
}

/// Quantises to `u8` over the range of the whole input and zero. It also gives the scale and the
/// zero point that it chose.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct DynamicQuantizeLinear;

impl DynamicQuantizeLinear {
    /// The codes, the scale and the zero point.
    pub fn emit(lowering: &mut Lowering<'_>, input: &View) -> Result<[View; 3]> {
        let codes = Codes::spanning(lowering, input)?;
        let [scale, zero] =
            [&codes.scale, &codes.zero].map(|own| own.clone().expect("it chose both"));
        Ok([codes.quantise(lowering, input)?, scale, zero])
    }
}

impl Operator for DynamicQuantizeLinear {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let input = node.input(0)?;
        rules::require_f32(input.dtype)?;
        let scalar = |dtype| TensorType { dtype, dims: Dims::new() };
        let codes = TensorType { dtype: DType::U8, ..input.clone() };
        Ok([codes, scalar(DType::F32), scalar(DType::U8)].into_iter().collect())
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let input = lowering.input(0)?;
        let mut results = Self::emit(lowering, &input)?.into_iter().enumerate();
        results.try_for_each(|(position, view)| lowering.set_output(position, view))
    }
}

fn fused_operator(layer: &dyn Any) -> Option<AnyOperator> {
    AnyOperator::if_a::<IntegerConv>(layer).or_else(|| AnyOperator::if_a::<IntegerMatMul>(layer))
}
