//! Matrix multiplication.

use nervure_graph::TensorId;
use nervure_tensor::{DType, Result, ensure};

use super::{Family, Results};
use crate::translator::{Call, Operand, Size, Translator, emit};

pub const ALL: Family = &[("BATCH_MATMUL", batch_matmul), ("FULLY_CONNECTED", dense)];

/// Computes `x` times the transposed weights, plus any bias. `x` is the real form of `input`, and
/// has `rank` axes if that is known.
pub fn project<'a>(
    t: &mut Translator<'a>,
    x: TensorId,
    rank: Option<usize>,
    weights: &Operand<'a>,
    input: &Operand<'a>,
    bias: Option<TensorId>,
) -> Result<TensorId> {
    if rank == Some(2) {
        return Ok(emit!(t, "Gemm", [x, t.weights(weights, input)?, bias], transB = true));
    }
    let columns = t.transposed(weights, &[1, 0])?;
    let product = emit!(t, "MatMul", [x, t.weights(&columns, input)?]);
    Ok(if bias.is_some() { emit!(t, "Add", [product, bias]) } else { product })
}

fn dense<'a>(t: &mut Translator<'a>, call: &Call<'a>) -> Results {
    let (mut x, weights) = (call.input(0)?.clone(), call.input(1)?.of_rank(2)?);
    let format = call.text("weights_format").unwrap_or("DEFAULT");
    ensure!(format == "DEFAULT", Unsupported, "with weights in the format {format}");
    let is_matrix =
        x.known_rank() == Some(2) && x.size(1).is_some() && x.size(1) == weights.size(1);
    let mut rank = x.known_rank();
    if !is_matrix && !call.flag("keep_num_dims") {
        let shape = [Size::Known(-1), t.extent(weights, 1)?];
        (x.tensor, rank) = (emit!(t, "Reshape", [&x, t.list(shape)?]), Some(2));
    }
    let (rows, bias) = (t.real(&x)?, t.bias(call.optional(2), &x, weights)?);
    let result = project(t, rows, rank, weights, &x, bias)?;
    t.finish(call, result)
}

fn batch_matmul<'a>(t: &mut Translator<'a>, call: &Call<'a>) -> Results {
    let [a, b] = call.exactly()?;
    let mut arranged = |operand: &Operand<'a>, option: &str| {
        if operand.known_rank().is_none() && !call.flag(option) {
            return Ok(operand.clone());
        }
        let mut order = Vec::from_iter(0..operand.rank()?);
        order.swap(operand.axis(-2)?, operand.axis(-1)?);
        if call.flag(option) { t.transposed(operand, &order) } else { Ok(operand.clone()) }
    };
    let (a, b) = (arranged(a, "adj_x")?, arranged(b, "adj_y")?);
    // For an `i32` result LiteRT gives the raw accumulators, and ignores scales and zero points.
    if [a.dtype, b.dtype, call.output_dtype(0)?] == [DType::I8, DType::I8, DType::I32] {
        return Ok(vec![emit!(t, "MatMulInteger", [&a, &b])]);
    }
    let product = emit!(t, "MatMul", [t.real(&a)?, t.weights(&b, &a)?]);
    t.finish(call, product)
}
