//! Inference for people and for tools: within nested subgraphs, and past control flow.
//!
//! No plan rests on it, so a node that doesn't fit is no error. Its outputs are left without types.

use nervure_graph::{Body, Declared, Dim, Graph, Id, OpId, Role, TensorId, TensorType, TypeHint};
use nervure_tensor::{DType, Result};

use crate::passes::infer::infer;

/// The ranks that a tensor of unknown rank is tried at.
const RANKS: [usize; 6] = [2, 1, 3, 4, 5, 0];

/// Gives types to the tensors of every subgraph, and element types to those of unknown rank.
pub fn hint_types(graph: &mut Graph) -> Result<()> {
    subgraph(graph, 0)
}

fn subgraph(graph: &mut Graph, index: usize) -> Result<()> {
    for op in graph.order_of(&[graph.subgraphs()[index]])? {
        _ = infer(graph, op);
        let bodies = graph.bodies(op).to_vec();
        bodies.iter().try_for_each(|body| enter(graph, op, body))?;
        let outputs = graph.outputs(op).clone();
        if outputs.iter().flatten().all(|&output| graph.get::<TensorType>(output).is_some()) {
            continue;
        }
        let dtypes =
            if bodies.is_empty() { by_trial(graph, op) } else { of_bodies(graph, op, &bodies) };
        for (output, dtype) in outputs.iter().zip(dtypes) {
            if let (Some(output), Some(dtype)) = (*output, dtype) {
                graph.set(output, TypeHint(dtype));
            }
        }
    }
    Ok(())
}

fn enter(graph: &mut Graph, op: OpId, body: &Body) -> Result<()> {
    let inner = graph.subgraph(graph.subgraphs()[body.subgraph]).inputs().to_vec();
    let outer = graph.inputs(op)[body.captures.clone()].to_vec();
    for (inner, outer) in inner.iter().rev().zip(outer.into_iter().flatten().rev()) {
        match (graph.get::<TensorType>(outer).cloned(), graph.declaration(outer).dtype) {
            (Some(ty), _) => graph.set(inner.tensor, ty),
            (None, Some(dtype)) => graph.set(inner.tensor, TypeHint(dtype)),
            (None, None) => {}
        }
    }
    subgraph(graph, body.subgraph)
}

/// A subgraph's last outputs are its operator's: a loop's has its condition first.
fn of_bodies(graph: &Graph, op: OpId, bodies: &[Body]) -> Vec<Option<DType>> {
    let count = graph.outputs(op).len();
    let dtype = |position: usize, body: &Body| {
        let ports = graph.subgraph(graph.subgraphs()[body.subgraph]).outputs();
        let port = ports.get((ports.len() + position).checked_sub(count)?)?;
        graph.declaration(port.tensor).dtype.or(port.declared.dtype)
    };
    match graph.operator(op).name() {
        "If" | "Loop" | "Scan" => (0..count)
            .map(|position| bodies.iter().find_map(|body| dtype(position, body)))
            .collect(),
        _ => Vec::new(),
    }
}

/// Asks an operator's own rules, with stand-in shapes for its inputs of unknown rank. The element
/// types that they give don't depend on those shapes.
fn by_trial(graph: &mut Graph, op: OpId) -> Vec<Option<DType>> {
    let untyped = graph
        .inputs(op)
        .iter()
        .enumerate()
        .filter_map(|(position, input)| Some((position, (*input)?)));
    let untyped = untyped.filter(|&(_, input)| graph.get::<TensorType>(input).is_none());
    let stand_in = |(position, input)| {
        let Declared { dtype, .. } = graph.declaration(input);
        Some((input, dtype?, graph.operator(op).role(position) == Role::Shape))
    };
    let Some(untyped) = untyped.map(stand_in).collect::<Option<Vec<(TensorId, _, _)>>>() else {
        return Vec::new();
    };
    let types = RANKS.into_iter().find_map(|rank| {
        for &(input, dtype, is_list) in &untyped {
            let dims = if is_list { vec![Dim::Known(1)] } else { vec![Dim::Unknown; rank] };
            graph.set(input, TensorType::new(dtype, dims));
        }
        graph.operator(op).infer(&graph.node(op)).ok()
    });
    let first = graph.node(op).optional(0).map(|ty| ty.dtype);
    for (input, ..) in untyped {
        graph.world_mut().entity_mut(input.entity()).remove::<TensorType>();
    }
    // One that waits for a list of sizes or axes only rearranges its first input.
    let rearranges =
        graph.operator(op).role(0) == Role::Data && graph.operator(op).role(1) == Role::Shape;
    match types {
        Some(types) if !types.0.is_empty() => types.0.iter().map(|ty| Some(ty.dtype)).collect(),
        _ => vec![first.filter(|_| rearranges)],
    }
}
