//! Type and shape inference.

use nervure_graph::{Followed, Graph, OpId, TensorType};
use nervure_tensor::Result;

/// Gives each tensor what can be known of its type, and follows short lists of integers by value.
pub fn infer_types(graph: &mut Graph) -> Result<()> {
    graph.order()?.into_iter().try_for_each(|op| infer(graph, op))
}

/// Infers one operator's outputs, if all of its inputs have types.
pub fn infer(graph: &mut Graph, op: OpId) -> Result<()> {
    if graph.inputs(op).iter().flatten().any(|&input| graph.get::<TensorType>(input).is_none()) {
        return Ok(());
    }
    let checked = graph.operator(op).infer(&graph.node(op)).and_then(|types| {
        types.0.iter().try_for_each(TensorType::check_limits)?;
        Ok(types)
    });
    let types = checked.map_err(|error| error.context(graph.describe(op)))?.0;
    let is_followed = types.first().is_some_and(Followed::applies_to);

    let outputs = graph.outputs(op).clone();
    for (&output, ty) in outputs.iter().zip(types) {
        output.inspect(|&output| graph.set(output, ty));
    }
    if let [Some(output)] = *outputs
        && is_followed
        && let Some(values) = graph.operator(op).follow(&graph.node(op))
    {
        graph.set(output, Followed(values));
    }
    Ok(())
}
