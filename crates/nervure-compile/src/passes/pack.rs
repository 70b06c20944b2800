//! Weight packing.

use nervure_graph::{Graph, PackedInputs};
use nervure_tensor::{DType, Result};

/// Lays each constant matrix out as its reader's kernel wants it. All plans share the result.
pub fn pack_weights(graph: &mut Graph) -> Result<()> {
    for op in graph.order()? {
        let (operator, node, mut packed) = (graph.operator(op), graph.node(op), Vec::new());
        for position in 0..node.input_count() {
            if let Some(packing) = operator.packing(position)
                && let Some(weights) = node.constant(position)
                && node
                    .optional(position)
                    .is_some_and(|ty| ty.dtype == DType::F32 && ty.rank() >= 2)
            {
                packed.push((position, weights.packed(packing)?));
            }
        }
        if !packed.is_empty() {
            graph.set(op, PackedInputs(packed));
        }
    }
    Ok(())
}
