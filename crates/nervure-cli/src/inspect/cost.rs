//! How many multiply-adds an operator does.

use nervure::Dim;
use nervure::graph::{Attribute, Graph, OpId, Recipe};

/// The count for a product, a convolution or a recurrent layer, with each open size taken as 1, and
/// 0 for any other operator. There is none if a shape that it needs isn't known.
pub fn multiply_adds(graph: &Graph, op: OpId) -> Option<u64> {
    let Some(recipe) = graph.get::<Recipe>(op) else { return Some(0) };
    let shape = |tensor| {
        Some(
            graph
                .declaration(tensor?)
                .dims?
                .iter()
                .map(|dim: &Dim| dim.least() as u64)
                .collect::<Vec<_>>(),
        )
    };
    let input = |position: usize| shape(*graph.inputs(op).get(position)?);
    let product =
        |sizes: &[u64]| sizes.iter().fold(1, |product: u64, &size| product.saturating_mul(size));
    let results = || Some(product(&shape(*graph.outputs(op).first()?)?));
    let is_set =
        |name| recipe.attributes().get(name).is_some_and(|value| *value != Attribute::Int(0));
    // Each element on one side meets all of a filter, which is the weights past their first axis.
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
