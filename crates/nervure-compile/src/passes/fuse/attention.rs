//! Recognition of attention from its pieces. No bit of the result changes.

use crate::passes::rewriting::formula;
use nervure_graph::{Constant, Graph, OpId, SizeList, TensorId, TensorType};
use nervure_ops::Formula;
use nervure_ops::attention::FusedAttention;
use nervure_ops::{MatMul, Softmax};
use nervure_tensor::{DType, Result};

/// Makes one operator of a product, any formula of that, a softmax and another product.
pub fn fuse_attention(graph: &mut Graph) -> Result<()> {
    if !graph.candidates::<Softmax>()?.is_empty() {
        graph.candidates::<MatMul>()?.into_iter().for_each(|op| _ = recognise(graph, op));
    }
    Ok(())
}

fn recognise(graph: &mut Graph, op: OpId) -> Option<()> {
    let ([weights, values], softmax) = (product(graph, op)?, graph.sole_source(op, 0)?);
    let (shape, &Softmax { logarithm: false, axis, .. }) =
        (sizes(graph, weights)?, graph.get(softmax)?)
    else {
        return None;
    };
    ([-1, shape.len() as i64 - 1].contains(&axis)
        && FusedAttention::suits(&shape)
        && weights != values)
        .then_some(())?;

    let middle = graph.sole_source(softmax, 0)?;
    let is_scoring = |&source: &OpId| {
        product(graph, source).is_some()
            && graph.node(source).output(0).and_then(TensorType::open_sizes).as_ref()
                == Some(&shape)
    };
    let formula = formula(graph, middle);
    let scoring = match formula {
        Some(_) => (0..graph.inputs(middle).len())
            .filter_map(|position| graph.sole_source(middle, position))
            .find(is_scoring)?,
        None => Some(middle).filter(is_scoring)?,
    };
    let [queries, keys] = product(graph, scoring)?;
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

/// The operands of a plain product, if they are computed matrices with the same batch axes.
fn product(graph: &Graph, op: OpId) -> Option<[TensorId; 2]> {
    let (true, &[Some(a), Some(b)]) = (graph.get(op) == Some(&MatMul::PLAIN), &**graph.inputs(op))
    else {
        return None;
    };
    let [left, right] = [sizes(graph, a)?, sizes(graph, b)?];
    let is_alike = left.split_last_chunk::<2>()?.0 == right.split_last_chunk::<2>()?.0;
    (is_alike && graph.get::<Constant>(b).is_none()).then_some([a, b])
}

/// The shape of some `f32`s, unless they are none.
fn sizes(graph: &Graph, tensor: TensorId) -> Option<SizeList> {
    let ty = graph.get::<TensorType>(tensor).filter(|ty| ty.dtype == DType::F32)?;
    ty.open_sizes().filter(|sizes| sizes.iter().all(|size| *size != 0))
}
