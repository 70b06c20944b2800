//! Inlining the branch that an `If` is known to take.

use nervure_graph::{Graph, GraphCopier, OpId};
use nervure_ops::dynamic::Control;
use nervure_tensor::Result;

use crate::{Job, Nested, read_condition};

/// Replaces an `If` whose condition is known by the branch that it takes, whose operators it
/// gives in order.
pub fn inline_branch(graph: &mut Graph, op: OpId) -> Result<Option<Vec<OpId>>> {
    let (Some(Control::If), Some(Nested(branches))) = (graph.get(op), graph.get(op).cloned())
    else {
        return Ok(None);
    };
    let name = graph.label(op);
    let holds = match (graph.node(op).value(0), graph.node(op).sizes(0).as_deref()) {
        (Some(condition), _) => read_condition(condition.dtype(), condition.as_bytes())
            .map_err(|error| error.at(&name))?,
        (None, Some([condition])) if let Some(holds) = condition.decide() => holds,
        _ => return Ok(None),
    };
    Job::attribute(graph, op);
    let branch = &branches[usize::from(!holds)];
    let source = branch.graph.as_ref().map_err(|error| error.clone().at(&name))?.untyped_copy();

    let inputs = graph.inputs(op).clone();
    let outputs = graph.outputs(op).clone();
    let main = graph.subgraphs()[0];
    let mut copier = GraphCopier::new(&source, graph, main);
    for (port, &position) in source.main().inputs().iter().zip(&branch.captures) {
        copier.bind(port.tensor, inputs[position].expect("a capture is never omitted"));
    }
    let inlined =
        source.order()?.into_iter().map(|op| copier.operator(op)).collect::<Result<_>>()?;
    let results: Vec<_> =
        source.main().outputs().iter().map(|port| copier.tensor(port.tensor)).collect();
    for (output, result) in outputs.iter().zip(results) {
        output.inspect(|&output| graph.replace_uses(output, result));
    }
    graph.remove_if_unused(op);
    Ok(Some(inlined))
}
