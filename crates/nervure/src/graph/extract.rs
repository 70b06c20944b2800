//! Cutting operators out as a model of their own.

use std::collections::BTreeSet;

use nervure_tensor::{bail, ensure};

use super::{Graph, OpId, Subgraph, TensorId};
use crate::Result;

/// Makes a model of some operators of one subgraph.
///
/// What they read from outside the cut becomes an input, unless it is a constant. What they write
/// becomes an output if it is one already, or is read outside the cut, or comes from an operator
/// that nothing reads.
pub fn extract(graph: &Graph, operators: impl IntoIterator<Item = OpId>) -> Result<Graph> {
    let cut = BTreeSet::from_iter(operators);
    let is_in_graph = cut.iter().all(|&op| graph.get(op) == Some(&op));
    ensure!(is_in_graph, InvalidInput, "an operator isn't in this graph");
    let Some(&first) = cut.first() else { bail!(InvalidInput, "no operator is chosen") };
    let subgraph = graph.owner(first);
    let is_one_subgraph = cut.iter().all(|&op| graph.owner(op) == subgraph);
    ensure!(is_one_subgraph, InvalidInput, "the operators are of several subgraphs");
    let ops: Vec<_> =
        graph.order_of(&[subgraph])?.into_iter().filter(|op| cut.contains(op)).collect();

    let is_outer = |&tensor: &TensorId| {
        !graph.is_constant(tensor)
            && graph.uses(tensor).producer().is_none_or(|op| !cut.contains(&op))
    };
    let read = ops.iter().flat_map(|&op| graph.inputs(op).iter().flatten().copied());
    let read = BTreeSet::from_iter(read.filter(is_outer));
    let inputs: Vec<_> =
        read.into_iter().map(|tensor| (tensor, graph.declaration(tensor))).collect();
    for (tensor, declared) in &inputs {
        let name = graph.describe_tensor(*tensor);
        let is_typed = declared.dtype.is_some() || declared.notes.is_some();
        ensure!(
            is_typed,
            Unsupported,
            "the type of tensor {name} isn't known, so it can't be an input: cut elsewhere"
        );
    }
    let leaves = |&tensor: &TensorId| {
        let uses = graph.uses(tensor);
        let mut siblings =
            uses.producer().into_iter().flat_map(|op| graph.outputs(op).iter().flatten());
        uses.is_output()
            || !siblings.any(|&sibling| graph.uses(sibling).is_used())
            || uses.readers().any(|(reader, _)| !cut.contains(&reader))
    };
    let written = ops.iter().flat_map(|&op| graph.outputs(op).iter().flatten().copied());
    let outputs = Vec::from_iter(written.filter(leaves));

    let mut part = graph.part(&ops, &inputs, &outputs)?;
    // A port may go by another name than its tensor, and the whole model's callers know that one.
    let whole: &Subgraph = graph.subgraph(subgraph);
    part.edit_ports(part.subgraphs()[0], |_, ports| {
        for (port, &tensor) in ports.iter_mut().zip(&outputs) {
            if let Some(original) = whole.outputs().iter().find(|output| output.tensor == tensor) {
                port.names.clone_from(&original.names);
            }
        }
    });
    Ok(part)
}
