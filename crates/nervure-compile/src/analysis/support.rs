//! The check that a model can be run at all.

use std::collections::BTreeMap;

use nervure_graph::{Graph, Origin, Unsupported};
use nervure_tensor::{Result, bail, error, join};

/// Refuses a graph that has stand-ins for unsupported nodes, and lists all of them.
pub fn ensure_supported(graph: &Graph) -> Result<()> {
    let (mut kinds, mut first) = (BTreeMap::<_, Vec<_>>::new(), None);
    for op in graph.reachable_subgraphs().into_iter().flat_map(|id| graph.subgraph(id).operators())
    {
        if let Some(Unsupported { name, reason, is_invalid, .. }) = graph.get(op) {
            if let Some(reason) = reason.as_ref().filter(|_| *is_invalid) {
                return Err(error!(InvalidModel, "{reason}").at(&graph.label(op)));
            }
            first.get_or_insert(op);
            let nodes = graph.get::<Origin>(op).into_iter().flat_map(|nodes| nodes.iter());
            kinds.entry((name, reason)).or_default().extend(nodes);
        }
    }
    let listed = join(kinds.iter().map(|((name, reason), nodes)| {
        let reason = reason.as_ref().map(|reason| format!(" {reason}")).unwrap_or_default();
        match &nodes[..] {
            [node] => format!("{name}{reason} ({node})"),
            _ => format!("{name}{reason} ({} nodes)", nodes.len()),
        }
    }));
    if let Some(op) = first {
        let error = match kinds.len() {
            1 => error!(Unsupported, "an operator isn't supported: {listed}"),
            count => error!(Unsupported, "{count} operators aren't supported: {listed}"),
        };
        return Err(error.with_node(&graph.label(op)));
    }
    if let Some(input) = graph.main().inputs().iter().find(|input| input.declared.dtype.is_none()) {
        let name = graph.describe_tensor(input.tensor);
        bail!(Unsupported, "input {name} isn't a tensor or a sequence of a supported type");
    }
    Ok(())
}
