//! Recognition of attention from its pieces. No bit of the result changes.

use nervure_graph::{Graph, OpId, SizeList, TensorId, TensorType};
use nervure_ops::attention::FusedAttention;
use nervure_ops::{Formula, MatMul, Softmax};
use nervure_tensor::{DType, Result};

use crate::passes::rewriting::formula;

/// Fuses a matmul, any element-wise formula of its result, a softmax and a second matmul.
pub fn fuse_attention(graph: &mut Graph) -> Result<()> {
    if !graph.candidates::<Softmax>()?.is_empty() {
        graph.candidates::<MatMul>()?.into_iter().for_each(|op| _ = recognise(graph, op));
    }
    Ok(())
}

fn recognise(graph: &mut Graph, op: OpId) -> Option<()> {
    let ([weights, values], softmax) = (matmul_operands(graph, op)?, graph.sole_source(op, 0)?);
    let shape = sizes(graph, weights)?;
    let &Softmax { logarithm: false, axis, .. } = graph.get(softmax)? else { return None };
    let is_last_axis = [-1, shape.len() as i64 - 1].contains(&axis);
    (is_last_axis && FusedAttention::suits(&shape) && weights != values).then_some(())?;

    let middle = graph.sole_source(softmax, 0)?;
    let is_scoring = |&source: &OpId| {
        let scores = graph.node(source).output(0).and_then(TensorType::open_sizes);
        matmul_operands(graph, source).is_some() && scores.as_ref() == Some(&shape)
    };
    let formula = formula(graph, middle);
    let scoring = match formula {
        Some(_) => (0..graph.inputs(middle).len())
            .filter_map(|position| graph.sole_source(middle, position))
            .find(is_scoring)?,
        None => Some(middle).filter(is_scoring)?,
    };
    let [queries, keys] = matmul_operands(graph, scoring)?;
    let mut inputs = vec![Some(queries), Some(keys), Some(values)];
    let formula = formula.map(|formula| {
        formula.substitute(|position| match graph.inputs(middle)[position] {
            scores if scores == graph.outputs(scoring)[0] => Formula::input(0),
            other => {
                inputs.push(other);
                Formula::input(inputs.len() - 1)
            }
        })
    });
    // A clip with no bounds leaves no function to apply.
    let formula = formula.filter(|formula| formula.nodes().len() > 1);
    let mut pieces = vec![softmax, middle, scoring];
    pieces.dedup();
    graph.rewrite(op, FusedAttention(formula), &inputs, &pieces);
    Some(())
}

/// The operands of a plain matmul, if they have the same batch axes and the second is computed.
fn matmul_operands(graph: &Graph, op: OpId) -> Option<[TensorId; 2]> {
    graph.get::<MatMul>(op).filter(|&matmul| *matmul == MatMul::PLAIN)?;
    let &[Some(a), Some(b)] = &**graph.inputs(op) else { return None };
    let [left, right] = [sizes(graph, a)?, sizes(graph, b)?];
    let (left_batch, _) = left.split_last_chunk::<2>()?;
    let (right_batch, _) = right.split_last_chunk::<2>()?;
    (left_batch == right_batch && !graph.is_constant(b)).then_some([a, b])
}

/// The shape of an `f32` tensor, unless it is always empty.
fn sizes(graph: &Graph, tensor: TensorId) -> Option<SizeList> {
    let ty = graph.get::<TensorType>(tensor).filter(|ty| ty.dtype == DType::F32)?;
    ty.open_sizes().filter(|sizes| sizes.iter().all(|size| *size != 0))
}
