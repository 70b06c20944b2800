//! Looking entries up by index.

use bevy_ecs::prelude::*;
use nervure_graph::{
    Attributes, Evaluator, Int, Lowering, Node, Operands, Operator, Results, RowAxis, TensorType,
    Types,
};
use nervure_kernels::copy;
use nervure_tensor::{DType, Result};

use crate::dynamic::Along;
use crate::indexing::{out_of_range, resolve};
use crate::{emit, rules};

/// Replaces one axis of its first input by the entries that its second names.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct Gather {
    /// The axis. A negative one counts from the end, as does a negative index.
    pub axis: i64,
}

impl Gather {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self { axis: attributes.take_or("axis", 0)? })
    }

    fn resolve(self, node: &Node<'_>) -> Result<usize> {
        rules::axis(self.axis, node.input(0)?.rank())
    }
}

impl Operator for Gather {
    fn name(&self) -> &str {
        "Gather"
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let (table, indices, axis) =
            (node.input(0)?, rules::indices(node, 1)?, self.resolve(node)?);
        let dims = table.dims[..axis].iter().chain(&indices.dims).chain(&table.dims[axis + 1..]);
        Ok(TensorType::new(table.dtype, dims.cloned()).into())
    }

    fn follow(&self, node: &Node<'_>) -> Option<Vec<Int>> {
        (node.optional(0)?.rank() == 1).then_some(())?;
        let (indices, table) = (node.ints(1)?, node.values(0)?);
        indices
            .iter()
            .map(|&index| Some(table[rules::axis(index, table.len()).ok()?].clone()))
            .collect()
    }

    fn row_axis(
        &self,
        node: &Node<'_>,
        position: usize,
        rows: RowAxis,
        _: usize,
    ) -> Option<RowAxis> {
        let axis = self.resolve(node).ok()?;
        match position {
            0 if rows.axis < axis => Some(rows),
            0 if rows.axis > axis => Some(rows.at(rows.axis - 1 + node.optional(1)?.rank())),
            0 => None,
            _ => Some(rows.at(axis + rows.axis)),
        }
    }

    fn evaluator(&self, _: &Node<'_>) -> Option<Evaluator> {
        let axis = self.axis;
        Some(Box::new(move |operands, results, places| gather(axis, operands, results, places)))
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (node, table, shape) = (lowering.node(), lowering.input(0)?, lowering.output_shape(0)?);
        let axis = self.resolve(&node)?;
        let entries = table.shape()[axis];
        if node.input(1)?.elements() == Some(1)
            && let Some(&[index]) = node.ints(1).as_deref()
        {
            let entry = rules::axis(index, entries).map_err(|_| out_of_range(index, entries))?;
            let result = lowering.reshape(&table.indexed(axis, entry), &shape)?;
            return lowering.set_output(0, result);
        }

        let indices = emit::indices(lowering, 1)?;
        let (table, indices) = (lowering.dense(&table)?, lowering.dense(&indices)?);
        let result = lowering.buffer(table.dtype(), &shape)?;
        let entry_bytes =
            table.shape()[axis + 1..].iter().product::<usize>() * table.dtype().size();
        let is_narrow = indices.dtype() == DType::I32;
        lowering.step("gather", 4 * result.elements(), [&table, &indices], [&result], move |io| {
            let (tables, target) = (io.input(0), io.output(0));
            let gathered = match is_narrow {
                true => copy::gather::<i32>(tables, entries, entry_bytes, io.input(1), target),
                false => copy::gather::<i64>(tables, entries, entry_bytes, io.input(1), target),
            };
            gathered.map_err(|index| out_of_range(index, entries))
        });
        lowering.set_output(0, result)
    }
}

fn gather(
    axis: i64,
    operands: &Operands<'_>,
    results: &mut Results<'_>,
    places: &mut Vec<usize>,
) -> Result<()> {
    let (table, indices) = (operands.tensor(0)?, operands.tensor(1)?);
    let (shape, axis) = (table.shape(), rules::axis(axis, table.shape().len())?);
    places.clear();
    for index in operands.list(1)? {
        places.push(resolve(index, shape[axis])?);
    }
    let shape = rules::joined(&[&shape[..axis], indices.shape(), &shape[axis + 1..]])?;
    let target = results.shaped(0, table.dtype(), &shape)?;
    Along::of(&table, axis).gather(table.as_bytes(), places.iter().copied(), target);
    Ok(())
}
