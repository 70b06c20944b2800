//! Weight packing.

use std::cmp::Reverse;

use nervure_graph::{Constant, Graph};
use nervure_ops::{HasWeights, PackedInputs};
use nervure_tensor::Result;

/// Lays constant weights out as their reader's kernel wants them. All plans share the result.
pub fn pack_weights(graph: &mut Graph) -> Result<()> {
    let mut readers = graph.candidates::<HasWeights>()?;
    // Packing frees the original, so with the largest first, the others fit in memory that has been
    // touched already.
    readers.sort_by_cached_key(|&op| {
        let inputs = graph.inputs(op).iter().flatten();
        Reverse(inputs.filter_map(|&input| graph.get(input).map(Constant::bytes)).max())
    });
    for op in readers {
        let (node, mut packed) = (graph.node(op), Vec::new());
        for position in 0..node.input_count() {
            if let Some(packing) = HasWeights::packing(graph, op, position)
                && let Some(weights) = node.constant(position)
                && packing.applies_to(weights.dtype(), weights.shape())
            {
                packed.push((position, packing.apply(weights)?));
            }
        }
        if !packed.is_empty() {
            graph.set(op, PackedInputs(packed));
        }
    }
    Ok(())
}
