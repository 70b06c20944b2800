//! The operator that does nothing.

use bevy_ecs::prelude::*;
use nervure_graph::{Lowering, Node, Operator, RowAxis, Types};
use nervure_tensor::Result;

use crate::HasShapeValues;

/// Gives its input another name.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(HasShapeValues = HasShapeValues::of_first_input())]
pub struct Identity;

impl Operator for Identity {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        Ok(node.input(0)?.clone().into())
    }

    fn row_axis(&self, _: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        Some(rows)
    }

    fn is_identity(&self, _: &Node<'_>) -> bool {
        true
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let input = lowering.input(0)?;
        lowering.set_output(0, input)
    }
}
