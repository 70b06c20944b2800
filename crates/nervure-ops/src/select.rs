//! Choosing between two tensors.

use bevy_ecs::prelude::*;
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use nervure_graph::{Int, Lowering, Node, Operator, RowAxis, Types};
use nervure_kernels::walk::Walk;
use nervure_tensor::{DType, Result, ensure};

use crate::rules;

/// Takes each element from its second input where its first is true, and from its third elsewhere.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct Where;

impl Operator for Where {
    fn name(&self) -> &str {
        "Where"
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let condition = node.input(0)?.dtype;
        ensure!(
            condition == DType::Bool,
            InvalidModel,
            "its condition must be bool, not {condition}"
        );
        Ok(rules::broadcast_inputs(node, rules::same_dtype(node.inputs().skip(1))?)?.into())
    }

    fn follow(&self, node: &Node<'_>) -> Option<Vec<Int>> {
        rules::follow_each(node, |[condition, a, b]| {
            Some(if condition.known()? != 0 { a } else { b }.clone())
        })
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

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let shape = lowering.output_shape(0)?;
        let inputs: Vec<_> =
            lowering.inputs()?.iter().map(|input| input.broadcast(&shape)).collect();
        let result = lowering.buffer(inputs[1].dtype(), &shape)?;
        let walk = Walk::new(&shape, [0, 1, 2].map(|position| inputs[position].strides()));
        let select = match result.dtype().size() {
            1 => select::<u8>,
            2 => select::<u16>,
            4 => select::<u32>,
            _ => select::<u64>,
        };
        lowering.step("select", 32 * result.elements(), &inputs, [&result], move |io| {
            select(&walk, [0, 1, 2].map(|position| io.input(position)), io.output(0));
            Ok(())
        });
        lowering.set_output(0, result)
    }
}

fn select<T: Pod>(walk: &Walk<3>, [conditions, a, b]: [&[u8]; 3], target: &mut [u8]) {
    let (a, b, mut results) =
        (cast_slice::<_, T>(a), cast_slice::<_, T>(b), cast_slice_mut::<_, T>(target).iter_mut());
    walk.offsets().for_each(|[condition, i, j]| {
        *results.next().expect("one result an element") =
            std::hint::select_unpredictable(conditions[condition] != 0, a[i], b[j]);
    });
}
