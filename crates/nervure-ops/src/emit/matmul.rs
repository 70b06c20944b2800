//! Matrix multiplication for any numeric type.

use bytemuck::{cast_slice, cast_slice_mut};
use nervure_exec::{Needs, Partition, Shapes};
use nervure_graph::{Lowering, View, Work};
use nervure_kernels::pointwise::Binary;
use nervure_kernels::wide_gemm;
use nervure_tensor::{DType, Result};

use super::gemm::{common_batch, matrices, with_matrix};
use super::{LoweringExt, Number, Weights, with_wrapping};

/// Multiplies `[…, rows, K]` by `[…, K, columns]`. The batch axes broadcast.
pub fn matmul(lowering: &mut Lowering<'_>, a: &View, b: &View) -> Result<View> {
    let dtype = a.dtype();
    if dtype == DType::F32 {
        let weights = Weights::of_view(lowering, b)?;
        return super::gemm(lowering, a, &weights, None, None);
    }
    let multiply = with_wrapping!(dtype, T => multiply::<T> as fn(usize, [&[u8]; 2], &mut [u8]));
    let ([a_batch @ .., rows, k], [b_batch @ .., _, columns]) = (a.dims(), b.dims()) else {
        unreachable!("a matrix has two axes")
    };
    let batch = common_batch(a_batch, b_batch);
    let result = lowering.buffer(dtype, &with_matrix(&batch, rows, columns))?;
    let a = lowering.dense(a)?.broadcast(&with_matrix(&batch, rows, k));
    let b = lowering.dense(b)?.broadcast(&with_matrix(&batch, k, columns));
    let (size, isa) = (dtype.size(), lowering.isa());
    let resize = move |shapes: &Shapes<'_>| {
        let (a, b, result) = (shapes.input(0), shapes.input(1), shapes.output(0));
        let ([rows, k], [columns]) = (a.last(), b.last());
        let work = result.elements().saturating_mul(k);
        let partition = Partition::of_rows([result.elements() / columns, columns * size], work);
        let needs = Needs::divided(Work::Products(work), partition);
        Ok(((matrices([&a, &b]), [rows, k, columns]), needs))
    };
    let label = format!("{dtype} gemm {rows}×{k}×{columns}");
    lowering.resizable_step(label, [&a, &b], [&result], resize, move |state, io| {
        let &(ref walk, [rows, k, columns]) = state;
        let (a, b, block) = (io.input::<u8>(0), io.input::<u8>(1), io.block());
        let (range, mut rest) = (block.rows(), block.into_slice());
        if k == 0 {
            rest.fill(0);
            return Ok(());
        }
        // A chunk may start and end within a matrix.
        let (mut skipped, mut left) = (range.start % rows, range.len());
        for [i, j] in walk.offsets_from(range.start / rows).take((skipped + left).div_ceil(rows)) {
            let height = left.min(rows - skipped);
            let c;
            (c, rest) = rest.split_at_mut(height * columns * size);
            let (a, b) = (&a[(i + skipped * k) * size..], &b[j * size..]);
            let operands = [&a[..height * k * size], &b[..k * columns * size]];
            if !wide_gemm::multiply(isa, dtype, columns, operands, c) {
                multiply(columns, operands, c);
            }
            (skipped, left) = (0, left - height);
        }
        Ok(())
    });
    Ok(result)
}

/// Each result sums its products in order, and the innermost loop runs across results.
fn multiply<T: Number>(columns: usize, [a, b]: [&[u8]; 2], c: &mut [u8]) {
    let (a, b, c): (&[T], &[T], &mut [T]) = (cast_slice(a), cast_slice(b), cast_slice_mut(c));
    for (factors, sums) in a.chunks_exact(b.len() / columns).zip(c.chunks_exact_mut(columns)) {
        if let [sum] = sums {
            let products = factors.iter().zip(b).map(|(&a, &b)| T::combine(Binary::Mul, a, b));
            *sum = products.fold(T::ZERO, |sum, product| T::combine(Binary::Add, sum, product));
            continue;
        }
        sums.fill(T::ZERO);
        for (&factor, line) in factors.iter().zip(b.chunks_exact(columns)) {
            for (sum, &weight) in sums.iter_mut().zip(line) {
                *sum = T::combine(Binary::Add, *sum, T::combine(Binary::Mul, factor, weight));
            }
        }
    }
}
