//! A remap fused with the lookup of embeddings that follows it.

use bevy_ecs::prelude::*;
use nervure_exec::{Needs, Shapes};
use nervure_graph::{Lowering, Node, Operator, RowAxis, TensorType, Types};
use nervure_kernels::copy;
use nervure_tensor::{Result, ensure};

use super::Remap;
use super::ids::BLOCK;
use crate::emit::LoweringExt;
use crate::indexing::out_of_range;

/// Remaps its first input, and takes those entries along the first axis of its second.
#[derive(Component, Clone, Debug, PartialEq)]
pub struct RemapGather(pub Remap);

impl Operator for RemapGather {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let (mut dims, entries) = (self.0.dims(node.input(0)?)?, node.input(1)?);
        ensure!(entries.rank() > 0, InvalidModel, "{entries} has no axis to gather along");
        dims.extend(entries.dims[1..].iter().cloned());
        Ok(TensorType { dtype: entries.dtype, dims }.into())
    }

    fn row_axis(
        &self,
        node: &Node<'_>,
        position: usize,
        rows: RowAxis,
        output: usize,
    ) -> Option<RowAxis> {
        self.0.row_axis(node, position, rows, output).filter(|_| position == 0)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (view, embeddings) = (self.0.ids(lowering)?, lowering.input(1)?);
        let embeddings = lowering.dense(&embeddings)?;
        let result = lowering.buffer(embeddings.dtype(), &lowering.output_dims(0)?)?;
        let size = embeddings.dtype().size();
        let (table, dtype, isa) = (self.0.table.clone(), view.dtype(), lowering.isa());
        let label = format!("{} remap, gather", table.lookup(dtype)?.layout());
        let resize = move |shapes: &Shapes<'_>| {
            let ((ids, work), table) = (super::ids_of(dtype, shapes)?, shapes.input(1).shape);
            let entry_bytes = table[1..].iter().product::<usize>() * size;
            Ok(((ids, table[0], entry_bytes), Needs::whole(work + 4 * shapes.output(0).elements())))
        };
        lowering.resizable_step(
            label,
            [&view, &embeddings],
            [&result],
            resize,
            move |state, io| {
                let &(ids, entries, entry_bytes) = state;
                let (lookup, mut indices) = (table.lookup(dtype)?, [0; BLOCK]);
                for (number, target) in io.output(0).chunks_mut(BLOCK * entry_bytes).enumerate() {
                    let indices = &mut indices[..target.len() / entry_bytes];
                    ids.remap_from(number * BLOCK, isa, lookup, io.input(0), indices);
                    copy::gather(io.input(1), entries, entry_bytes, indices, target)
                        .map_err(|index| out_of_range(index, entries))?;
                }
                Ok(())
            },
        );
        lowering.set_output(0, result)
    }
}
