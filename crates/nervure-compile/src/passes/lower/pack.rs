//! Weight packing.

use nervure_graph::Graph;
use nervure_ops::{HasWeights, PackedInputs};
use nervure_tensor::Result;

/// Lays constant weights out as their reader's kernel wants them. All plans share the result.
pub fn pack_weights(graph: &mut Graph) -> Result<()> {
    for op in graph.candidates::<HasWeights>()? {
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
