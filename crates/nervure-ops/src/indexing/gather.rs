//! Looking entries up by index.

use bevy_ecs::prelude::*;
use nervure_exec::{Needs, Shapes, Size};
use nervure_graph::{Attributes, Int, Lowering, Node, Operator, RowAxis, TensorType, Types, Work};
use nervure_kernels::copy;
use nervure_tensor::{DType, Result};

use super::out_of_range;
use crate::{HasShapeValues, ShapeValueRule, rules};

/// Replaces one axis of its first input by the entries that its second names.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(HasShapeValues = HasShapeValues::of::<Self>())]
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
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let (table, indices, axis) =
            (node.input(0)?, rules::indices(node, 1)?, self.resolve(node)?);
        let dims = table.dims[..axis].iter().chain(&indices.dims).chain(&table.dims[axis + 1..]);
        Ok(TensorType::new(table.dtype, dims.cloned()).into())
    }

    fn row_axis(&self, node: &Node<'_>, input: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        let axis = self.resolve(node).ok()?;
        match input {
            0 if rows.axis < axis => Some(rows),
            0 if rows.axis > axis => Some(rows.at(rows.axis - 1 + node.optional(1)?.rank())),
            0 => None,
            _ => Some(rows.at(axis + rows.axis)),
        }
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (node, table, shape) = (lowering.node(), lowering.input(0)?, lowering.output_dims(0)?);
        let axis = self.resolve(&node)?;
        let entries = &table.dims()[axis];
        if node.input(1)?.elements() == Some(1)
            && let Some([index]) = node.sizes(1).as_deref()
        {
            let entry = index + entries * (Size::ONE - index.reaches(0));
            let fits = entry.reaches(0) * entries.reaches(&entry + 1);
            if !fits.is_required("index {} is out of range for {} entries", [index, entries]) {
                return Err(out_of_range(index.example(), entries.example() as usize));
            }
            let result = lowering.reshape(&table.at(axis, entry), &shape)?;
            return lowering.set_output(0, result);
        }
        let indices = lowering.input(1)?;
        let (table, indices) = (lowering.dense(&table)?, lowering.dense(&indices)?);
        let result = lowering.buffer(table.dtype(), &shape)?;
        let (size, is_narrow) = (table.dtype().size(), indices.dtype() == DType::I32);
        let resize = move |shapes: &Shapes<'_>| {
            let shape = shapes.input(0).shape;
            let entry_bytes = shape[axis + 1..].iter().product::<usize>() * size;
            Ok(([shape[axis], entry_bytes], Needs::whole(Work::PerElement(4))))
        };
        lowering.resizable_step(
            "gather",
            [&table, &indices],
            [&result],
            resize,
            move |sizes, io| {
                let &[entries, entry_bytes] = sizes;
                let (tables, target) = (io.input(0), io.output(0));
                let gathered = match is_narrow {
                    true => copy::gather::<i32>(tables, entries, entry_bytes, io.input(1), target),
                    false => copy::gather::<i64>(tables, entries, entry_bytes, io.input(1), target),
                };
                gathered.map_err(|index| out_of_range(index, entries))
            },
        );
        lowering.set_output(0, result)
    }
}

impl ShapeValueRule for Gather {
    fn shape_values(&self, node: &Node<'_>) -> Option<Vec<Int>> {
        (node.optional(0)?.rank() == 1).then_some(())?;
        let (indices, table) = (node.known_ints(1)?, node.values(0)?);
        let entry = |&index| Some(table[rules::axis(index, table.len()).ok()?].clone());
        indices.iter().map(entry).collect()
    }
}
