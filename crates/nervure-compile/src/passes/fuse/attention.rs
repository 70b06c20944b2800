//! Recognition of attention from its pieces. No bit of the result changes.

mod pieces;
mod sources;

use nervure_graph::{Graph, OpId, Size, SizeList, TensorId, TensorType};
use nervure_ops::attention::{FusedAttention, Zeroed, suits};
use nervure_ops::{Classify, MatMul, Reshape, Softmax, Where};
use nervure_tensor::{DType, Result};

use self::pieces::Pieces;
use self::sources::Sources;
use crate::passes::rewriting::{formula, input, scalar};

/// The most operators between the first matmul and the softmax.
const MAX_PATH: usize = 10;

/// Fuses a matmul, any element-wise work on its result, a softmax and a second matmul. The work that
/// makes a long mask is copied in too, so that the mask is never stored.
pub fn fuse_attention(graph: &mut Graph) -> Result<()> {
    if graph.candidates::<Softmax>()?.is_empty() {
        return Ok(());
    }
    let fused = graph.candidates::<MatMul>()?.into_iter().filter_map(|op| recognise(graph, op));
    if fused.count() > 0 {
        // Those that made a mask may have no reader left.
        graph.order()?.into_iter().rev().for_each(|op| _ = graph.remove_if_unused(op));
    }
    Ok(())
}

fn recognise(graph: &mut Graph, op: OpId) -> Option<()> {
    let [weights, values] = matmul_operands(graph, op)?;
    let (rows, result) = (sizes(graph, weights)?, sizes(graph, output(graph, op)?)?);
    let (mut absorbed, mut zeroed) = (vec![graph.sole_source(op, 0)?], Zeroed::None);
    if graph.get::<Reshape>(absorbed[0]).is_some() {
        absorbed.push(graph.sole_source(absorbed[0], 0)?);
    }
    if let Some(sources) = replacing_nans(graph, *absorbed.last()?) {
        absorbed.extend(sources);
        zeroed = Zeroed::Undefined;
    }
    let softmax = *absorbed.last()?;
    let &Softmax { logarithm: false, axis, .. } = graph.get(softmax)? else { return None };
    let scores = input(graph, softmax, 0)?;
    let shape = sizes(graph, scores)?;
    let is_last_axis = [-1, shape.len() as i64 - 1].contains(&axis);
    (is_last_axis && suits(&shape) && weights != values).then_some(())?;

    let path = path_to_products(graph, graph.sole_source(softmax, 0)?, &shape, MAX_PATH)?;
    let [queries, keys] = matmul_operands(graph, path[0])?;
    let products = sizes(graph, output(graph, path[0])?)?;
    // Rows of scores must stay whole, and the second matmul mustn't broadcast them.
    let last = |shape: &SizeList| [shape[shape.len() - 1].clone()];
    let fits = !shape.is_empty()
        && [&rows, &products].iter().all(|other| agree(&last(other), &last(&shape)))
        && agree(&rows[..rows.len() - 1], &result[..result.len() - 1]);
    fits.then_some(())?;
    let found = Sources::find(graph, [queries, keys, values], &result);
    let (source, [keys, values]) =
        found.map_or((None, [keys, values]), |found| (Some(found.form), found.tensors));
    let mut pieces = Pieces::new(graph, &path, vec![Some(queries), Some(keys), Some(values)]);
    pieces.finish(scores, &shape)?;
    let Pieces { pieces, leaves, inputs, .. } = pieces;
    absorbed.extend(path.iter().rev());
    graph.rewrite(
        op,
        FusedAttention { source, pieces, leaves, zeroed, shape: result },
        &inputs,
        &absorbed,
    );
    Some(())
}

/// For `Where(IsNaN(x), 0, x)`, which exporters put after a softmax: the test, and the writer of `x`.
fn replacing_nans(graph: &Graph, op: OpId) -> Option<[OpId; 2]> {
    let (Where, test, x) = (graph.get(op)?, graph.sole_source(op, 0)?, input(graph, op, 2)?);
    let (uses, zero) = (graph.uses(x), scalar(graph, input(graph, op, 1)?, x)?);
    let is_private =
        !uses.is_output() && uses.readers().all(|(reader, _)| [op, test].contains(&reader));
    let tests_x = graph.get(test) == Some(&Classify::Nan) && input(graph, test, 0) == Some(x);
    (is_private && tests_x && zero.to_bits() == 0).then_some([test, uses.producer()?])
}

/// The operators that lead to `op` from a matmul, starting with that. Each feeds only the next,
/// which doesn't broadcast it. `shape` is the one that the reader of `op` works in.
fn path_to_products(graph: &Graph, op: OpId, shape: &[Size], depth: usize) -> Option<Vec<OpId>> {
    let is_product = matmul_operands(graph, op).is_some();
    let (positions, inner) = match () {
        _ if is_product || depth == 0 => (0..0, shape.into()),
        _ if graph.get::<Reshape>(op).is_some() => (0..1, sizes(graph, input(graph, op, 0)?)?),
        _ if graph.get::<Where>(op).is_some() => (1..3, shape.into()),
        _ => (0..formula(graph, op).map(|_| graph.inputs(op).len())?, shape.into()),
    };
    let mut sources = positions.filter_map(|position| graph.sole_source(op, position));
    let mut path = match is_product {
        true => Vec::new(),
        false => sources.find_map(|source| path_to_products(graph, source, &inner, depth - 1))?,
    };
    path.push(op);
    agree(&sizes(graph, output(graph, op)?)?, shape).then_some(path)
}

/// Whether two shapes are equal. Runs in which they are so only by chance take another plan.
fn agree(a: &[Size], b: &[Size]) -> bool {
    a.iter().map(Size::example).eq(b.iter().map(Size::example))
        && a.iter().zip(b).all(|(a, b)| a == b || a.equals(b).decide() == Some(true))
}

/// The operands of a plain matmul of matrices, if the second is computed.
fn matmul_operands(graph: &Graph, op: OpId) -> Option<[TensorId; 2]> {
    graph.get::<MatMul>(op).filter(|&matmul| *matmul == MatMul::PLAIN)?;
    let &[Some(a), Some(b)] = &**graph.inputs(op) else { return None };
    let ranks = [sizes(graph, a)?.len(), sizes(graph, b)?.len()];
    (ranks.iter().all(|&rank| rank >= 2) && !graph.is_constant(b)).then_some([a, b])
}

fn output(graph: &Graph, op: OpId) -> Option<TensorId> {
    *graph.outputs(op).first()?
}

/// The shape of an `f32` tensor, unless it is always empty.
fn sizes(graph: &Graph, tensor: TensorId) -> Option<SizeList> {
    let ty = graph.get::<TensorType>(tensor).filter(|ty| ty.dtype == DType::F32)?;
    ty.open_sizes().filter(|sizes| sizes.iter().all(|size| *size != 0))
}
