//! The mean of several tensors.

use bevy_ecs::prelude::*;
use nervure_graph::{ComputesInF32, Lowering, Node, Operator, RowAxis, Types};
use nervure_tensor::Result;

use crate::{Formula, emit, rules};

/// The mean of its broadcast inputs, element by element.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(ComputesInF32)]
pub struct Mean;

impl Operator for Mean {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        Ok(rules::broadcast_inputs(node, rules::same_float(node.inputs())?)?.into())
    }

    fn row_axis(&self, node: &Node<'_>, input: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        rules::broadcast_rows(node, input, rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (inputs, shape, x) = (lowering.inputs()?, lowering.output_dims(0)?, Formula::input);
        let mut total = inputs[0].clone();
        for next in &inputs[1..] {
            total = emit::formula(lowering, &(x(0) + x(1)), &[total, next.clone()], &shape)?;
        }
        let result = emit::formula(lowering, &(x(0) / inputs.len() as f64), &[total], &shape)?;
        lowering.set_output(0, result)
    }
}
