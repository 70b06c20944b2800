//! Choosing between two tensors.

use bevy_ecs::prelude::*;
use nervure_graph::{ComputesInF32, Int, Lowering, Node, Operator, RowAxis, Types};
use nervure_tensor::{DType, Result, ensure};

use crate::{HasShapeValues, ShapeValueRule, emit, rules};

/// Takes each element from its second input where its first is true, and from its third elsewhere.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(ComputesInF32, HasShapeValues = HasShapeValues::of::<Self>())]
pub struct Where;

impl Operator for Where {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let condition = node.input(0)?.dtype;
        ensure!(
            condition == DType::Bool,
            InvalidModel,
            "its condition must be bool, not {condition}"
        );
        Ok(rules::broadcast_inputs(node, rules::same_dtype(node.inputs().skip(1))?)?.into())
    }

    fn row_axis(&self, node: &Node<'_>, input: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        rules::broadcast_rows(node, input, rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (inputs, shape) = (lowering.inputs()?, lowering.output_dims(0)?);
        let result = emit::select(lowering, [&inputs[0], &inputs[1], &inputs[2]], &shape)?;
        lowering.set_output(0, result)
    }
}

impl ShapeValueRule for Where {
    fn shape_values(&self, node: &Node<'_>) -> Option<Vec<Int>> {
        rules::map_shape_values(node, |[condition, a, b]| {
            Some(match condition.known() {
                Some(condition) => if condition != 0 { a } else { b }.clone(),
                None => (b.exact()? + condition.exact()? * (a.exact()? - b.exact()?)).into(),
            })
        })
    }
}
