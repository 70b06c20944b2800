//! Weight packing.

use nervure_graph::{Graph, PackedInputs};
use nervure_tensor::Result;

/// Lays constant weights out as their reader's kernel wants them. All plans share the result.
pub fn pack_weights(graph: &mut Graph) -> Result<()> {
    for op in graph.order()? {
        let (operator, node, mut packed) = (graph.operator(op), graph.node(op), Vec::new());
        for position in 0..node.input_count() {
            if let Some(packing) = operator.packing(position)
                && let Some(weights) = node.constant(position)
                && packing.applies_to(weights.dtype(), weights.shape())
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
