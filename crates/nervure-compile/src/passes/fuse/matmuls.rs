//! Fusion of a matmul with its bias and its activation. No bit of the result changes.

use nervure_graph::{Constant, Dim, Graph, OpId, TensorId, TensorType};
use nervure_kernels::pointwise::Binary;
use nervure_ops::{Activation, Arithmetic, Gemm, MatMul};
use nervure_tensor::{DType, Result};

use crate::passes::rewriting::either_way;

/// Turns each dense layer into one [`MatMul`].
pub fn fuse_matmuls(graph: &mut Graph) -> Result<()> {
    for op in graph.candidates::<(Gemm, Arithmetic, Activation)>()? {
        simplify_gemm(graph, op)
            .or_else(|| absorb_bias(graph, op))
            .or_else(|| absorb_activation(graph, op));
    }
    Ok(())
}

fn simplify_gemm(graph: &mut Graph, op: OpId) -> Option<()> {
    let (gemm, inputs) = (*graph.get::<Gemm>(op)?, graph.inputs(op).clone());
    let (output, addend) = ((*graph.outputs(op).first()?)?, inputs.get(2).copied().flatten());
    // Having a type shows that the operands were checked as a `Gemm`'s.
    let is_plain =
        gemm.alpha() == 1.0 && !gemm.transposes_a() && graph.get::<TensorType>(output).is_some();
    (is_plain && addend.is_none_or(|addend| gemm.beta() == 1.0 && is_bias(graph, addend, output)))
        .then(|| graph.rewrite(op, gemm.matmul(), &inputs, &[]))
}

fn absorb_bias(graph: &mut Graph, op: OpId) -> Option<()> {
    either_way(graph, op, Binary::Add).find_map(|(position, [result, bias])| {
        let source = graph.sole_source(op, position)?;
        let (matmul, operands) = (*graph.get::<MatMul>(source)?, graph.node(source));
        // With a vector on the right, the result's last axis isn't the columns.
        let is_fusable = matmul.activation.is_none()
            && !operands.has_input(2)
            && operands.optional(1)?.rank() >= 2;
        let inputs = [graph.inputs(source)[0], graph.inputs(source)[1], Some(bias)];
        (is_fusable && is_bias(graph, bias, result))
            .then(|| graph.rewrite(op, matmul, &inputs, &[source]))
    })
}

fn absorb_activation(graph: &mut Graph, op: OpId) -> Option<()> {
    let (function, source) = (graph.get::<Activation>(op)?.as_unary()?, graph.sole_source(op, 0)?);
    let (matmul, inputs) = (*graph.get::<MatMul>(source)?, graph.inputs(source).clone());
    let fused = MatMul { activation: Some(function), ..matmul };
    matmul.activation.is_none().then(|| graph.rewrite(op, fused, &inputs, &[source]))
}

/// Whether `addend` is a constant that adds to each column of `result` without reshaping it.
fn is_bias(graph: &Graph, addend: TensorId, result: TensorId) -> bool {
    let Some(addend) = graph.get(addend).map(Constant::tensor_type) else { return false };
    let Some(result) = graph.get::<TensorType>(result) else { return false };
    let is_one = |dim: &Dim| *dim == Dim::Known(1);
    let is_row = addend.dims.split_last().is_none_or(|(last, others)| {
        others.iter().all(is_one) && (is_one(last) || Some(last) == result.dims.last())
    });
    addend.dtype == DType::F32 && addend.rank() <= result.rank() && is_row
}
