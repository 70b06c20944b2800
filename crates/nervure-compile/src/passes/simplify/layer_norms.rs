//! Recognition of a layer normalisation that is spelled out. No bit of the result changes.

use nervure_graph::{Constant, Dim, Graph, OpId, TensorId, TensorType};
use nervure_kernels::pointwise::{Binary, Unary};
use nervure_ops::{Arithmetic, LayerNormalization, Reduce};
use nervure_tensor::{DType, Result};

use crate::passes::rewriting::{argument, either_way, operands, producer, scalar, with_inputs};

/// Makes `d / sqrt(mean(d²) + epsilon)`, where `d` is `x - mean(x)`, one operator with its scale and bias.
pub fn fuse_layer_norms(graph: &mut Graph) -> Result<()> {
    for op in graph.candidates::<Arithmetic>()? {
        recognise(graph, op)
            .or_else(|| absorb(graph, op, Binary::Mul, 1))
            .or_else(|| absorb(graph, op, Binary::Add, 2));
    }
    Ok(())
}

fn recognise(graph: &mut Graph, op: OpId) -> Option<()> {
    let [centred, deviation] = operands(graph, op, Binary::Div)?;
    let (difference, root) = (producer(graph, centred)?, producer(graph, deviation)?);
    let [x, mean] = operands(graph, difference, Binary::Sub)?;
    let sum = producer(graph, argument(graph, root, Unary::Sqrt)?)?;
    let (variance, epsilon) = either_way(graph, sum, Binary::Add)
        .find_map(|(_, [a, b])| Some((a, scalar(graph, b, x)?)))?;
    let (mean_op, averaged, axis) = mean_of(graph, mean)?;
    let (variance_op, squares, other_axis) = mean_of(graph, variance)?;
    let square = producer(graph, squares)?;
    let is_square = operands(graph, square, Binary::Mul) == Some([centred; 2])
        || operands(graph, square, Binary::Pow)
            .is_some_and(|[base, by]| base == centred && scalar(graph, by, x) == Some(2.0));
    let pieces = [root, sum, variance_op, square, difference, mean_op];
    let fused = LayerNormalization { axis: axis as i64, epsilon, stash_type: DType::F32 };
    (is_square && averaged == x && axis == other_axis)
        .then(|| graph.rewrite(op, fused, &[Some(x)], &pieces))
}

/// The operator that makes a mean over trailing axes, its input, and the first of those axes.
fn mean_of(graph: &Graph, mean: TensorId) -> Option<(OpId, TensorId, usize)> {
    let op = producer(graph, mean)?;
    let axis = graph.get::<Reduce>(op)?.averaged_from(&graph.node(op))?;
    Some((op, graph.inputs(op)[0]?, axis))
}

/// Absorbs a multiplication or an addition by a constant, as the input at `slot`.
fn absorb(graph: &mut Graph, op: OpId, function: Binary, slot: usize) -> Option<()> {
    either_way(graph, op, function).find_map(|(position, [result, term])| {
        let source =
            graph.sole_source(op, position).filter(|&source| graph.inputs(source).len() <= slot)?;
        let normalisation = *graph.get::<LayerNormalization>(source)?;
        let shape = graph.get::<Constant>(term)?.shape();
        let ty = graph.get::<TensorType>(result).filter(|ty| shape.len() <= ty.rank())?;
        let mut sizes = shape.iter().rev().zip(ty.dims.iter().rev());
        let keeps_shape = sizes.all(|(&size, dim)| size == 1 || *dim == Dim::Known(size));
        let inputs = with_inputs(graph, source, slot, &[Some(term)]);
        keeps_shape.then(|| graph.rewrite(op, normalisation, &inputs, &[source]))
    })
}
