//! Dead-code removal.

use nervure_graph::Graph;
use nervure_tensor::Result;

/// Removes the operators and the constants that no output depends on.
pub fn remove_dead_code(graph: &mut Graph) -> Result<()> {
    for op in graph.order()?.into_iter().rev() {
        graph.remove_if_unused(op);
    }
    let tensors: Vec<_> =
        graph.subgraphs().iter().flat_map(|&id| graph.subgraph(id).tensors()).collect();
    tensors.into_iter().for_each(|tensor| graph.remove_if_orphaned(tensor));
    Ok(())
}
