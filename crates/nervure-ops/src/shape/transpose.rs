//! Reordering axes.

use bevy_ecs::prelude::*;
use nervure_graph::{Attributes, Int, Lowering, Node, Operator, RowAxis, TensorType, Types};
use nervure_tensor::{Result, ensure};

use crate::{HasShapeValues, ShapeValueRule, rules};

/// Reorders the axes.
#[derive(Component, Clone, Debug, PartialEq)]
#[require(HasShapeValues = HasShapeValues::of::<Self>())]
pub struct Transpose {
    /// The input's axis for each of the output's. Without it, they are reversed.
    pub order: Option<Vec<i64>>,
}

impl Transpose {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self { order: attributes.take("perm")? })
    }

    fn resolve(&self, node: &Node<'_>) -> Result<Vec<usize>> {
        let rank = node.input(0)?.rank();
        let Some(order) = &self.order else { return Ok((0..rank).rev().collect()) };
        ensure!(
            order.len() == rank,
            InvalidModel,
            "`perm` lists {} axes, but the input has {rank}",
            order.len()
        );
        rules::axes(order, rank)
    }
}

impl Operator for Transpose {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let input = node.input(0)?;
        let dims = self.resolve(node)?.into_iter().map(|axis| input.dims[axis].clone());
        Ok(TensorType::new(input.dtype, dims).into())
    }

    fn row_axis(&self, node: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        Some(rows.at(self.resolve(node).ok()?.iter().position(|&axis| axis == rows.axis)?))
    }

    fn is_identity(&self, node: &Node<'_>) -> bool {
        self.resolve(node).is_ok_and(|order| order.is_sorted())
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let result = lowering.input(0)?.permuted(&self.resolve(&lowering.node())?);
        lowering.set_output(0, result)
    }
}

impl ShapeValueRule for Transpose {
    fn shape_values(&self, node: &Node<'_>) -> Option<Vec<Int>> {
        let values = node.values(0)?;
        let (&[height, width], false) = (&node.optional(0)?.sizes()?[..], self.is_identity(node))
        else {
            return Some(values);
        };
        Some((0..values.len()).map(|i| values[i % height * width + i / height].clone()).collect())
    }
}
