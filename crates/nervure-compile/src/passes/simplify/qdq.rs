//! Recognition of layers whose operands are dequantised only to be multiplied.

use nervure_graph::{Dim, Graph, OpId, TensorId, TensorType};
use nervure_ops::quantised::{DequantizeLinear, IntegerConv, IntegerMatMul};
use nervure_ops::spatial::Conv;
use nervure_ops::{Gemm, MatMul, Packing};
use nervure_tensor::Result;

use crate::passes::rewriting::{input, producer};

/// The largest K for which a sum of int8 products always fits an `i32`.
const MAX_K: usize = i32::MAX as usize / (255 * 255);

/// Has each such layer sum the quantised values exactly, and scale the sums. That changes bits, so
/// the pass isn't optional, and it applies even if the dequantised operands have other readers.
pub fn fold_qdq(graph: &mut Graph) -> Result<()> {
    if !graph.candidates::<DequantizeLinear>()?.is_empty() {
        for op in graph.candidates::<(Conv, Gemm, MatMul)>()? {
            fold_conv(graph, op).or_else(|| fold_matmul(graph, op));
        }
    }
    Ok(())
}

/// The operator that dequantises an input, and its quantised values, scale and zero point.
fn dequantised(
    graph: &Graph,
    op: OpId,
    position: usize,
    axis: Option<usize>,
) -> Option<(OpId, [Option<TensorId>; 3])> {
    let source = producer(graph, graph.inputs(op)[position]?)?;
    let is_plain = graph.get::<DequantizeLinear>(source)?.is_plain_int8(&graph.node(source), axis);
    is_plain.then(|| (source, [0, 1, 2].map(|position| input(graph, source, position))))
}

fn fold_conv(graph: &mut Graph, op: OpId) -> Option<()> {
    let (conv, node) = (IntegerConv::real(graph.get(op)?)?, graph.node(op));
    let k = node.optional(1)?.sizes()?.get(1..)?.iter().product::<usize>();
    (node.output(0).is_some() && k <= MAX_K && !node.has_input(Conv::RESIDUAL)).then_some(())?;
    let (first, image) = dequantised(graph, op, 0, None)?;
    let (second, filters) = dequantised(graph, op, 1, Some(0))?;
    let inputs = [image, filters, [None, None, input(graph, op, 2)]].concat();
    (first != second)
        .then(|| graph.rewrite(op, graph.fused_operator(first, conv), &inputs, &[first, second]))
}

fn fold_matmul(graph: &mut Graph, op: OpId) -> Option<()> {
    let (packing, node) = match (graph.get::<MatMul>(op), graph.get::<Gemm>(op)) {
        (Some(&MatMul { weights, activation: None }), _) => (weights, graph.node(op)),
        (_, Some(gemm)) if gemm.alpha() == 1.0 && gemm.beta() == 1.0 && !gemm.transposes_a() => {
            (gemm.matmul().weights, graph.node(op))
        }
        _ => return None,
    };
    let (shape, columns) = (node.optional(1)?.sizes()?, usize::from(packing == Packing::Plain));
    let is_row = |bias: &TensorType| {
        bias.rank() <= 2 && bias.dims.iter().rev().skip(1).all(|dim| *dim == Dim::Known(1))
    };
    let is_plain =
        shape.len() == 2 && shape[1 - columns] <= MAX_K && node.optional(2).is_none_or(is_row);
    (is_plain && node.output(0).is_some() && node.optional(0)?.rank() >= 2).then_some(())?;
    let (first, a) = dequantised(graph, op, 0, None)?;
    let (second, b) = dequantised(graph, op, 1, Some(columns))?;
    let inputs = [a[0], b[0], a[1], b[1], a[2], b[2], input(graph, op, 2)];
    let matmul = IntegerMatMul::TO_FLOAT.with_packing(packing);
    (first != second)
        .then(|| graph.rewrite(op, graph.fused_operator(first, matmul), &inputs, &[first, second]))
}
