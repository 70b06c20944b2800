//! Removal of operators that do nothing.

use nervure_graph::Graph;
use nervure_tensor::Result;

/// Has the readers of an operator that only passes its input on read that input instead.
pub fn remove_identities(graph: &mut Graph) -> Result<()> {
    for op in graph.order()? {
        if let (&[Some(input), ..], &[Some(output)]) = (&**graph.inputs(op), &**graph.outputs(op))
            && graph.operator(op).is_identity(&graph.node(op))
        {
            graph.replace_uses(output, input);
            graph.remove_if_unused(op);
        }
    }
    Ok(())
}
