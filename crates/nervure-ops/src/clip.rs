//! Clamping.

use bevy_ecs::prelude::*;
use nervure_graph::{Formula, Lowering, Node, Operator, RowAxis, TensorType, Types};
use nervure_kernels::pointwise::Binary;
use nervure_tensor::Result;

use crate::{emit, rules};

/// Raises its input to an optional minimum, then lowers it to an optional maximum.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct Clip;

fn clamped(node: &Node<'_>) -> Formula {
    let bounds = [(1, Binary::Max), (2, Binary::Min)]
        .into_iter()
        .filter(|(position, _)| node.has_input(*position));
    bounds.fold(Formula::input(0), |x, (position, op)| x.zip(op, Formula::input(position)))
}

impl Operator for Clip {
    fn name(&self) -> &str {
        "Clip"
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let dims = node
            .inputs()
            .try_fold(node.input(0)?.dims.clone(), |dims, ty| rules::broadcast_into(&dims, ty))?;
        Ok(TensorType { dtype: rules::same_dtype(node.inputs())?, dims }.into())
    }

    fn row_axis(
        &self,
        node: &Node<'_>,
        position: usize,
        rows: RowAxis,
        _: usize,
    ) -> Option<RowAxis> {
        rules::broadcast_rows(node, position, rows)
    }

    fn formula(&self, node: &Node<'_>) -> Option<Formula> {
        rules::all_f32(node).then(|| clamped(node))
    }

    fn computes_in_f32(&self) -> bool {
        true
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        emit::formula_of_inputs(lowering, &clamped(&lowering.node()))
    }
}
