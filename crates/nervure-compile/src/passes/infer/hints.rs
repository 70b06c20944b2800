//! Inference for people and for tools: within nested subgraphs, and past control flow.
//!
//! No plan relies on it, so a node that fails inference is no error. Its outputs get no types.

use nervure_graph::{Body, Dim, Graph, Id, OpId, Role, TensorType, TypeHint};
use nervure_tensor::{DType, Result};

use crate::passes::infer::infer;

/// The ranks that a tensor of unknown rank is tried at.
const RANKS: [usize; 6] = [2, 1, 3, 4, 5, 0];

/// Gives types to the tensors of every subgraph, and element types to those of unknown rank.
pub fn hint_types(graph: &mut Graph) -> Result<()> {
    hint_subgraph(graph, 0)
}

fn hint_subgraph(graph: &mut Graph, index: usize) -> Result<()> {
    for op in graph.order_of(&[graph.subgraphs()[index]])? {
        _ = infer(graph, op);
        let bodies = graph.bodies(op).to_vec();
        bodies.iter().try_for_each(|body| hint_body(graph, op, body))?;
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

fn hint_body(graph: &mut Graph, op: OpId, body: &Body) -> Result<()> {
    let inner = graph.subgraph(graph.subgraphs()[body.subgraph]).inputs().to_vec();
    let outer = graph.inputs(op)[body.captures.clone()].to_vec();
    for (inner, outer) in inner.iter().rev().zip(outer.into_iter().flatten().rev()) {
        match (graph.get::<TensorType>(outer).cloned(), graph.declaration(outer).dtype) {
            (Some(ty), _) => graph.set(inner.tensor, ty),
            (None, Some(dtype)) => graph.set(inner.tensor, TypeHint(dtype)),
            (None, None) => {}
        }
    }
    hint_subgraph(graph, body.subgraph)
}

/// The element types of a control operator's outputs. These are its body's last outputs, since a
/// loop's body returns its condition first.
fn of_bodies(graph: &Graph, op: OpId, bodies: &[Body]) -> Vec<Option<DType>> {
    let count = graph.outputs(op).len();
    let dtype = |position: usize, body: &Body| {
        let ports = graph.subgraph(graph.subgraphs()[body.subgraph]).outputs();
        let port = ports.get((ports.len() + position).checked_sub(count)?)?;
        graph.declaration(port.tensor).dtype.or(port.declared.dtype)
    };
    let is_control = matches!(graph.operator(op).name(), "If" | "Loop" | "Scan");
    let positions = 0..if is_control { count } else { 0 };
    positions.map(|position| bodies.iter().find_map(|body| dtype(position, body))).collect()
}

/// Finds the element types of an operator's outputs by inferring with made-up shapes for its inputs
/// of unknown rank. Element types don't depend on those shapes.
fn by_trial(graph: &mut Graph, op: OpId) -> Vec<Option<DType>> {
    let mut untyped = Vec::new();
    for (position, &input) in graph.inputs(op).iter().enumerate() {
        if let Some(input) = input.filter(|&input| graph.get::<TensorType>(input).is_none()) {
            let Some(dtype) = graph.declaration(input).dtype else { return Vec::new() };
            untyped.push((input, dtype, graph.operator(op).role(position) == Role::Shape));
        }
    }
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
    // An operator that needs a list of sizes or axes only rearranges its first input.
    let rearranges =
        graph.operator(op).role(0) == Role::Data && graph.operator(op).role(1) == Role::Shape;
    match types {
        Some(types) if !types.0.is_empty() => types.0.iter().map(|ty| Some(ty.dtype)).collect(),
        _ => vec![first.filter(|_| rearranges)],
    }
}
