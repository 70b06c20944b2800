//! Recognition of a log-softmax that is spelled out.

use nervure_graph::{Graph, OpId, TensorId};
use nervure_kernels::pointwise::{Binary, Unary};
use nervure_ops::{Activation, Arithmetic, Reduce, Softmax};
use nervure_tensor::Result;

/// Makes `x - log(sum(exp(x)))` one operator. Taken literally, its sum rounds the unlikely choices
/// away and gives the likeliest a logarithm of 0. That changes bits, so the pass isn't optional.
pub fn fuse_log_softmax(graph: &mut Graph) -> Result<()> {
    for op in graph.order()? {
        if let Some((scores, axis, pieces)) = spelled_out(graph, op) {
            let fused = Softmax { logarithm: true, axis: axis as i64, spans_later_axes: false };
            graph.rewrite(op, fused, &[Some(scores)], &pieces);
        }
    }
    Ok(())
}

/// Other readers of the pieces make no difference, so that no result depends on what is asked for.
fn spelled_out(graph: &Graph, op: OpId) -> Option<(TensorId, usize, [OpId; 3])> {
    let source = |op, position: usize| graph.uses(graph.inputs(op)[position]?).producer();
    let is = |op: &OpId, function| graph.get(*op) == Some(&Activation::Function(function));
    (graph.get(op) == Some(&Arithmetic(Binary::Sub))).then_some(())?;
    let log = source(op, 1).filter(|op| is(op, Unary::Log))?;
    let sum = source(log, 0)?;
    let axis = graph.get::<Reduce>(sum)?.summed_axis(&graph.node(sum))?;
    let exp = source(sum, 0).filter(|op| is(op, Unary::Exp))?;
    let scores = graph.inputs(op)[0].filter(|&own| Some(own) == graph.inputs(exp)[0])?;
    Some((scores, axis, [log, sum, exp]))
}
