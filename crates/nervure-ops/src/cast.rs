//! Conversion between element types.

use bevy_ecs::prelude::*;
use nervure_graph::{
    Attributes, Int, Lowering, Node, Operator, Role, RowAxis, TensorType, Types, View,
};
use nervure_tensor::{DType, Result};

use crate::emit;
use crate::spatial::layout::Order;

/// Converts each element.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct Cast {
    /// The type to convert to. Without it, that is the type of a second input.
    pub to: Option<DType>,
}

impl Cast {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        Self::like(attributes)?;
        Ok(Self { to: Some(attributes.require("to")?) })
    }

    pub(crate) fn like(attributes: &mut Attributes) -> Result<Self> {
        // These two apply only to 8-bit floats.
        attributes.take::<bool>("saturate")?;
        attributes.take::<String>("round_mode")?;
        Ok(Self { to: None })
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

    fn follow(&self, node: &Node<'_>) -> Option<Vec<Int>> {
        let values = node.values(0)?;
        let fits = |value: &Int| value.known().is_none_or(|value| i32::try_from(value).is_ok());
        match self.target(node).ok()? {
            DType::I64 => Some(values),
            DType::I32 => values.iter().all(fits).then_some(values),
            _ => None,
        }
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

/// Converts a view to another element type, and keeps its layout.
pub(crate) fn convert(lowering: &mut Lowering<'_>, view: &View, to: DType) -> Result<View> {
    Order::of(view).within(view, |view| emit::cast(lowering, view, to))
}
