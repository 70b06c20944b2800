//! Recognition of layers whose operands are dequantised only to be multiplied.

use nervure_graph::{Dim, Graph, OpId, TensorId, TensorType};
use nervure_ops::Packing;
use nervure_ops::quantised::{DequantizeLinear, IntegerConv, IntegerMatMul};
use nervure_ops::spatial::Conv;
use nervure_ops::{Gemm, MatMul};
use nervure_tensor::Result;

use crate::passes::rewriting::producer;

/// The most products of bytes whose sum always fits an `i32`.
const MOST_TERMS: usize = i32::MAX as usize / (255 * 255);

/// Has each such layer sum the codes exactly, and scale the sums. That changes bits, so the pass
/// isn't optional, and other readers of the real operands make no difference.
pub fn fold_qdq(graph: &mut Graph) -> Result<()> {
    if !graph.candidates::<DequantizeLinear>()?.is_empty() {
        graph
            .candidates::<(Conv, Gemm, MatMul)>()?
            .into_iter()
            .for_each(|op| _ = convolution(graph, op).or_else(|| product(graph, op)));
    }
    Ok(())
}

/// The operator that dequantises an input, and its codes, scale and zero point.
fn dequantised(
    graph: &Graph,
    op: OpId,
    position: usize,
    axis: Option<usize>,
) -> Option<(OpId, [Option<TensorId>; 3])> {
    let source = producer(graph, graph.inputs(op)[position]?)?;
    let inputs = std::array::from_fn(|own| graph.inputs(source).get(own).copied().flatten());
    graph
        .get::<DequantizeLinear>(source)?
        .is_plain_int8(&graph.node(source), axis)
        .then_some((source, inputs))
}

fn convolution(graph: &mut Graph, op: OpId) -> Option<()> {
    let (conv, node) = (IntegerConv::real(graph.get(op)?)?, graph.node(op));
    let terms = node.optional(1)?.sizes()?.get(1..)?.iter().product::<usize>();
    (node.output(0).is_some() && terms <= MOST_TERMS && !node.has_input(Conv::RESIDUAL))
        .then_some(())?;
    let ((first, image), (second, filters)) =
        (dequantised(graph, op, 0, None)?, dequantised(graph, op, 1, Some(0))?);
    let bias = graph.inputs(op).get(2).copied().flatten();
    (first != second).then(|| {
        graph.rewrite(
            op,
            graph.fused_operator(first, conv),
            [image, filters, [None, None, bias]].as_flattened(),
            &[first, second],
        )
    })
}

fn product(graph: &mut Graph, op: OpId) -> Option<()> {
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
        shape.len() == 2 && shape[1 - columns] <= MOST_TERMS && node.optional(2).is_none_or(is_row);
    (is_plain && node.output(0).is_some() && node.optional(0)?.rank() >= 2).then_some(())?;
    let ((first, a), (second, b)) =
        (dequantised(graph, op, 0, None)?, dequantised(graph, op, 1, Some(columns))?);
    let inputs = [a[0], b[0], a[1], b[1], a[2], b[2], graph.inputs(op).get(2).copied().flatten()];
    (first != second).then(|| {
        graph.rewrite(
            op,
            graph.fused_operator(first, IntegerMatMul::TO_FLOAT.with_packing(packing)),
            &inputs,
            &[first, second],
        )
    })
}
