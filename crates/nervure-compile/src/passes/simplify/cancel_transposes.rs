//! Removal of the transposes that a model with channel-last images has around each convolution.
//!
//! They are only views, but stand between operators that could be fused. No result changes a bit.

use std::collections::HashSet;

use nervure_graph::{Graph, OpId, TensorId, TensorType};
use nervure_ops::spatial::{Conv, Pad};
use nervure_ops::{Activation, Arithmetic, Clip, Transpose, Unsqueeze};
use nervure_tensor::{Result, Tensor};

use crate::passes::rewriting::{add_beside, producer};

/// Merges adjacent transposes. To make them adjacent, it sinks one that follows a convolution below
/// element-wise operators, and hoists one that precedes a convolution above padding.
pub fn cancel_transposes(graph: &mut Graph) -> Result<()> {
    if graph.candidates::<Transpose>()?.is_empty() {
        return Ok(());
    }
    let mut convolved = HashSet::from_iter(graph.each::<Conv>().map(|(op, _)| op));
    for op in graph.candidates::<(Transpose, Activation, Arithmetic, Clip)>()? {
        if let Some(order) = order_of(graph, op) {
            merge(graph, op, &order)?;
        } else if let Some(moved) = sink(graph, op, &convolved)? {
            convolved.insert(moved);
        }
    }
    Ok(())
}

/// A transpose's order, once inference has checked it.
fn order_of(graph: &Graph, op: OpId) -> Option<Vec<i64>> {
    let order = graph.get::<Transpose>(op)?.order.as_ref()?;
    (graph.node(op).output(0).is_some() && order.iter().all(|&axis| axis >= 0))
        .then(|| order.clone())
}

/// The input and the order of the transpose that writes a tensor, if one does.
fn untransposed(graph: &Graph, tensor: TensorId) -> Option<(TensorId, Vec<i64>)> {
    let op = producer(graph, tensor)?;
    let order = order_of(graph, op)?;
    Some((graph.inputs(op)[0]?, order))
}

fn add_list(graph: &mut Graph, beside: OpId, values: Vec<i64>) -> Result<Option<TensorId>> {
    Ok(Some(graph.add_constant(graph.owner(beside), Tensor::from_vec(&[values.len()], values)?)))
}

/// Transposes a tensor. If it is a transpose itself, the two are merged or cancel.
fn transposed(
    graph: &mut Graph,
    beside: OpId,
    tensor: TensorId,
    order: &[i64],
) -> Result<TensorId> {
    let (source, order) = match untransposed(graph, tensor) {
        Some((source, first)) => (source, order.iter().map(|&axis| first[axis as usize]).collect()),
        None => (tensor, order.to_vec()),
    };
    if order.is_sorted() {
        return Ok(source);
    }
    add_beside(graph, beside, Transpose { order: Some(order) }, &[Some(source)])
}

fn merge(graph: &mut Graph, op: OpId, order: &[i64]) -> Result<()> {
    let (&[Some(input)], &[Some(output)]) = (&**graph.inputs(op), &**graph.outputs(op)) else {
        return Ok(());
    };
    let is_convolved =
        graph.uses(output).readers().any(|(reader, _)| graph.get::<Conv>(reader).is_some());
    let padding = graph.sole_source(op, 0).filter(|_| is_convolved).and_then(|source| {
        let pad = *graph.get::<Pad>(source)?;
        Some((source, pad, pad.zeros(&graph.node(source))?, graph.inputs(source)[0]?))
    });
    let result = match padding {
        Some((source, pad, amounts, unpadded)) => {
            let side =
                |side: usize| order.iter().map(|&axis| amounts[axis as usize][side]).collect();
            let pads = add_list(graph, op, [0, 1].map::<_, Vec<_>>(side).concat())?;
            let image = transposed(graph, op, unpadded, order)?;
            add_beside(graph, source, graph.fused_operator(source, pad), &[Some(image), pads])?
        }
        None if untransposed(graph, input).is_some() => transposed(graph, op, input, order)?,
        None => return Ok(()),
    };
    graph.replace_uses(output, result);
    Ok(())
}

/// Moves an element-wise operator above the transpose of a convolution's result, and returns its
/// new id. `convolved` has the operators whose results are in a convolution's layout.
fn sink(graph: &mut Graph, op: OpId, convolved: &HashSet<OpId>) -> Result<Option<OpId>> {
    let mut inputs = graph.inputs(op).to_vec();
    let rank = graph.node(op).output(0).map(TensorType::rank);
    let order = inputs.iter().flatten().find_map(|&input| {
        let (source, order) = untransposed(graph, input)?;
        (convolved.contains(&producer(graph, source)?) && Some(order.len()) == rank)
            .then_some(order)
    });
    let is_elementwise = graph.get::<Transpose>(op).is_none();
    let Some(order) = order.filter(|_| is_elementwise) else { return Ok(None) };
    let mut inverse = Vec::from_iter(0..order.len() as i64);
    inverse.sort_by_key(|&axis| order[axis as usize]);
    for input in inputs.iter_mut().flatten() {
        let Some(ty) = graph.get::<TensorType>(*input).filter(|ty| ty.elements() != Some(1)) else {
            continue;
        };
        let missing = Vec::from_iter(0..(order.len() - ty.rank()) as i64);
        if !missing.is_empty() {
            let axes = add_list(graph, op, missing)?;
            *input = add_beside(graph, op, Unsqueeze, &[Some(*input), axes])?;
        }
        *input = transposed(graph, op, *input, &inverse)?;
    }
    let result = add_beside(graph, op, graph.clone_operator(op), &inputs)?;
    graph.rewrite(op, Transpose { order: Some(order) }, &[Some(result)], &[]);
    Ok(producer(graph, result))
}
