//! Joining tensors.

use bevy_ecs::prelude::*;
use nervure_graph::{Attributes, Int, Lowering, Node, Operator, RowAxis, Types};
use nervure_tensor::{Result, error};

use crate::{HasShapeValues, ShapeValueRule, emit, rules};

/// Joins its inputs along an axis.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(HasShapeValues = HasShapeValues::of::<Self>())]
pub struct Concat {
    /// The axis. A negative one counts from the end.
    pub axis: i64,
}

impl Concat {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self { axis: attributes.require("axis")? })
    }

    fn resolve(self, node: &Node<'_>) -> Result<usize> {
        rules::axis(self.axis, node.input(0)?.rank())
    }
}

impl Operator for Concat {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        rules::same_dtype(node.inputs())?;
        let (first, joined) = (node.input(0)?, self.resolve(node)?);
        let mut result = first.clone();
        for part in node.inputs().skip(1) {
            result.dims = rules::joined(&result.dims, &part.dims, joined).ok_or_else(|| {
                error!(InvalidModel, "{first} and {part} can't be joined along axis {joined}")
            })?;
        }
        Ok(result.into())
    }

    fn row_axis(&self, node: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (node.input_count() == 1 || self.resolve(node).ok()? != rows.axis).then_some(rows)
    }

    fn is_identity(&self, node: &Node<'_>) -> bool {
        node.input_count() == 1
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (parts, axis) = (lowering.inputs()?, self.resolve(&lowering.node())?);
        let result = emit::concat(lowering, &parts, axis)?;
        lowering.set_output(0, result)
    }
}

impl ShapeValueRule for Concat {
    fn shape_values(&self, node: &Node<'_>) -> Option<Vec<Int>> {
        (self.resolve(node).ok()? == 0 || node.output(0)?.dims[0] == 1.into()).then_some(())?;
        let parts = (0..node.input_count()).map(|position| node.values(position));
        Some(parts.collect::<Option<Vec<_>>>()?.concat())
    }
}
