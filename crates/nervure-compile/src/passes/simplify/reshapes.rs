//! Recognition of a reshape that reads its own input's shape, as `x.view(x.size(0), …)` does.

use nervure_graph::{Graph, OpId, TensorId, TensorType};
use nervure_ops::{Concat, Gather, Reshape, Shape, Unsqueeze};
use nervure_tensor::{Result, Tensor};

use crate::passes::rewriting::producer;

/// Gives each such reshape a constant shape, with a 0 where it keeps a size. Computing shapes is
/// half of a transformer's operators, which would otherwise be folded again for every signature.
pub fn simplify_reshapes(graph: &mut Graph) -> Result<()> {
    for op in graph.candidates::<Reshape>()? {
        if let Some(sizes) = constant_sizes(graph, op) {
            let list = Tensor::from_vec(&[sizes.len()], sizes)?;
            let inputs = [graph.inputs(op)[0], Some(graph.add_constant(graph.owner(op), list))];
            graph.rewrite(op, Reshape { allow_zero: false }, &inputs, &[]);
        }
    }
    Ok(())
}

fn constant_sizes(graph: &Graph, op: OpId) -> Option<Vec<i64>> {
    let (Reshape { allow_zero }, &[Some(data), Some(list)]) = (graph.get(op)?, &**graph.inputs(op))
    else {
        return None;
    };
    let concat = producer(graph, list).filter(|&source| graph.get::<Concat>(source).is_some())?;
    let mut sizes = Vec::new();
    for (position, &piece) in graph.inputs(concat).iter().enumerate() {
        match integers(graph, concat, position) {
            Some(values) if *allow_zero && values.contains(&0) => return None,
            Some(values) => sizes.extend(values),
            None if measured_axis(graph, piece?)? == (data, sizes.len()) => sizes.push(0),
            None => return None,
        }
    }
    Some(sizes)
}

/// The tensor and the axis whose size is all that `piece` holds.
fn measured_axis(graph: &Graph, piece: TensorId) -> Option<(TensorId, usize)> {
    graph.get::<TensorType>(piece).filter(|ty| ty.elements() == Some(1))?;
    let mut op = producer(graph, piece)?;
    if graph.get::<Unsqueeze>(op).is_some() {
        op = producer(graph, graph.inputs(op)[0]?)?;
    }
    let mut index = 0;
    if graph.get::<Gather>(op).is_some() {
        let indices = integers(graph, op, 1)?;
        let list = graph.inputs(op)[0]?;
        let len = graph.get::<TensorType>(list)?.elements()?;
        index = usize::try_from(*indices.first()?).ok().filter(|&index| index < len)?;
        op = producer(graph, list)?;
    }
    let first = usize::try_from(graph.get::<Shape>(op)?.start).ok()?;
    Some((graph.inputs(op)[0]?, first + index))
}

/// The elements of a constant input. Shape values won't do: they may rely on a file's names.
fn integers(graph: &Graph, op: OpId, position: usize) -> Option<Vec<i64>> {
    Some(graph.node(op).value(position)?.as_slice().ok()?.to_vec())
}
