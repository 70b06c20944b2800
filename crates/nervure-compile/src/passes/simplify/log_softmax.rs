//! Recognition of a log-softmax that is spelled out.

use nervure_graph::{Graph, OpId, TensorId};
use nervure_kernels::pointwise::{Binary, Unary};
use nervure_ops::{Arithmetic, Reduce, Softmax};
use nervure_tensor::Result;

use crate::passes::rewriting::{argument, operands, producer};

/// Makes `x - log(sum(exp(x)))` one operator. Taken literally, its sum rounds the unlikely choices
/// away and gives the likeliest a logarithm of 0. That changes bits, so the pass isn't optional.
pub fn fuse_log_softmax(graph: &mut Graph) -> Result<()> {
    for op in graph.candidates::<Arithmetic>()? {
        if let Some((scores, axis, pieces)) = spelled_out(graph, op) {
            let fused = Softmax { logarithm: true, axis: axis as i64, spans_later_axes: false };
            graph.rewrite(op, fused, &[Some(scores)], &pieces);
        }
    }
    Ok(())
}

/// Matches the pattern even if its pieces have other readers, so that no result depends on which
/// outputs are asked for.
fn spelled_out(graph: &Graph, op: OpId) -> Option<(TensorId, usize, [OpId; 3])> {
    let [scores, logarithm] = operands(graph, op, Binary::Sub)?;
    let log = producer(graph, logarithm)?;
    let sum = producer(graph, argument(graph, log, Unary::Log)?)?;
    let axis = graph.get::<Reduce>(sum)?.summed_axis(&graph.node(sum))?;
    let exp = producer(graph, graph.inputs(sum)[0]?)?;
    (argument(graph, exp, Unary::Exp)? == scores).then_some((scores, axis, [log, sum, exp]))
}
