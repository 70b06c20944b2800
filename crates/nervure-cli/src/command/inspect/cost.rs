//! How many multiply-adds an operator does.

use nervure::graph::{Attribute, Graph, OpId, Recipe};

/// The sum of [`multiply_adds`] over some operators.
pub fn total_multiply_adds(graph: &Graph, ops: impl IntoIterator<Item = OpId>) -> Option<u64> {
    ops.into_iter().try_fold(0u64, |sum, op| Some(sum.saturating_add(multiply_adds(graph, op)?)))
}

/// The count for a matmul, a convolution or a recurrent layer, with each open size taken as 1. It
/// is 0 for any other operator, and `None` if a shape that it needs isn't known.
pub fn multiply_adds(graph: &Graph, op: OpId) -> Option<u64> {
    let Some(recipe) = graph.get::<Recipe>(op) else { return Some(0) };
    let shape = |tensor| {
        let dims = graph.declaration(tensor?).dims?;
        Some(Vec::from_iter(dims.iter().map(|dim| dim.least() as u64)))
    };
    let input = |position: usize| shape(*graph.inputs(op).get(position)?);
    let product =
        |sizes: &[u64]| sizes.iter().fold(1, |product: u64, &size| product.saturating_mul(size));
    let results = || Some(product(&shape(*graph.outputs(op).first()?)?));
    let is_set =
        |name| recipe.attributes().get(name).is_some_and(|value| *value != Attribute::Int(0));
    // The size of one filter is that of the weights without their first axis.
    let filter = |position| Some(product(input(position)?.get(1..)?));
    Some(match recipe.operator() {
        "MatMul"
        | "MatMulInteger"
        | "QLinearMatMul"
        | "Gemm"
        | "QGemm"
        | "FusedGemm"
        | "FusedMatMul"
        | "MatMulNBits"
        | "DynamicQuantizeMatMul"
        | "MatMulIntegerToFloat" => {
            results()?.saturating_mul(*input(0)?.iter().nth_back(is_set("transA").into())?)
        }
        "Conv" | "ConvInteger" | "FusedConv" | "DeformConv" => {
            results()?.saturating_mul(filter(1)?)
        }
        "QLinearConv" => results()?.saturating_mul(filter(3)?),
        "ConvTranspose" => product(&input(0)?).saturating_mul(filter(1)?),
        "LSTM" | "GRU" | "RNN" => product(input(0)?.get(..2)?)
            .saturating_mul(product(&input(1)?).saturating_add(product(&input(2)?))),
        _ => 0,
    })
}
