//! Conversion between element types.

use bevy_ecs::prelude::*;
use nervure_exec::Size;
use nervure_graph::{
    AnyOperator, Attributes, Int, Lowering, Node, Operator, Role, RowAxis, TensorType, Types,
};
use nervure_kernels::cast::{Rounding, Toward};
use nervure_tensor::{DType, Result};

use crate::emit::{convert, convert_by};
use crate::rules::take_choice;
use crate::{HasShapeValues, ShapeValueRule, rules};

/// Converts each element.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(HasShapeValues = HasShapeValues::of::<Self>())]
pub struct Cast {
    /// The type to convert to. Without it, that is the type of a second input.
    pub to: Option<DType>,
}

impl Cast {
    #[expect(clippy::new_ret_no_self)]
    pub(crate) fn new(attributes: &mut Attributes) -> Result<AnyOperator> {
        Self { to: Some(attributes.require("to")?) }.rounded(attributes)
    }

    pub(crate) fn like(attributes: &mut Attributes) -> Result<AnyOperator> {
        Self { to: None }.rounded(attributes)
    }

    fn rounded(self, attributes: &mut Attributes) -> Result<AnyOperator> {
        let ways = [("up", Toward::Up), ("down", Toward::Down), ("nearest", Toward::Nearest)];
        let rounding = Rounding {
            saturates: attributes.take_or("saturate", true)?,
            toward: take_choice(attributes, "round_mode", &ways)?,
        };
        let is_default = rounding == Rounding::DEFAULT;
        Ok(if is_default { self.into() } else { RoundedCast { cast: self, rounding }.into() })
    }

    fn target(self, node: &Node<'_>) -> Result<DType> {
        self.to.map_or_else(|| Ok(node.input(1)?.dtype), Ok)
    }
}

impl Operator for Cast {
    fn name(&self) -> &str {
        if self.to.is_some() { "Cast" } else { "CastLike" }
    }

    fn role(&self, position: usize) -> Role {
        if position == 0 { Role::Data } else { Role::Type }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        Ok(TensorType { dtype: self.target(node)?, dims: node.input(0)?.dims.clone() }.into())
    }

    fn row_axis(&self, _: &Node<'_>, position: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (position == 0).then_some(rows)
    }

    fn is_identity(&self, node: &Node<'_>) -> bool {
        node.optional(0).is_some_and(|input| self.target(node) == Ok(input.dtype))
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (input, to) = (lowering.input(0)?, self.target(&lowering.node())?);
        let result = convert(lowering, &input, to)?;
        lowering.set_output(0, result)
    }
}

impl ShapeValueRule for Cast {
    fn shape_values(&self, node: &Node<'_>) -> Option<Vec<Int>> {
        let converted = |value: &Int| match (value.size(), node.output(0)?.dtype) {
            (_, DType::Bool) => Some((Size::ONE - value.exact()?.equals(0)).into()),
            (Some(size), DType::I32 | DType::F32) => rules::shape_value(node, size),
            (_, dtype) => dtype.is_integer().then(|| value.clone()),
        };
        let is_integer = node.output(0)?.dtype.is_integer();
        let values = if is_integer { rules::rounded(node, false) } else { node.values(0) };
        values?.iter().map(converted).collect()
    }
}

/// A [`Cast`] whose rounding or saturation for floats of 8 bits or fewer isn't the default.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
struct RoundedCast {
    cast: Cast,
    rounding: Rounding,
}

impl Operator for RoundedCast {
    fn name(&self) -> &str {
        self.cast.name()
    }

    fn role(&self, position: usize) -> Role {
        self.cast.role(position)
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        self.cast.infer(node)
    }

    fn row_axis(&self, _: &Node<'_>, position: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (position == 0).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (input, to) = (lowering.input(0)?, self.cast.target(&lowering.node())?);
        let result = convert_by(lowering, &input, to, self.rounding)?;
        lowering.set_output(0, result)
    }
}
