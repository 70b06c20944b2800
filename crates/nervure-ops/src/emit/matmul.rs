//! Matrix multiplication for any numeric type.

use bytemuck::{cast_slice, cast_slice_mut};
use nervure_exec::{Needs, Shapes};
use nervure_graph::{Lowering, View, Work};
use nervure_kernels::pointwise::Binary;
use nervure_tensor::{DType, Result};

use super::gemm::{common_batch, matrices, with_matrix};
use super::{Number, Weights, with_wrapping};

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
    let resize = |shapes: &Shapes<'_>| {
        let (a, b, result) = (shapes.input(0), shapes.input(1), shapes.output(0));
        let ([rows, k], [columns]) = (a.last(), b.last());
        let work = Work::Products(result.elements().saturating_mul(k));
        Ok(((matrices([&a, &b]), [rows, k, columns]), Needs::whole(work)))
    };
    let (size, label) = (dtype.size(), format!("{dtype} gemm {rows}×{k}×{columns}"));
    lowering.resizable_step(label, [&a, &b], [&result], resize, move |state, io| {
        let &(ref walk, [rows, k, columns]) = state;
        let (a, b, c) = (io.input::<u8>(0), io.input::<u8>(1), io.output(0));
        if k == 0 {
            c.fill(0);
            return Ok(());
        }
        for ([i, j], c) in walk.offsets().zip(c.chunks_exact_mut(rows * columns * size)) {
            let (a, b) = (&a[i * size..], &b[j * size..]);
            multiply(columns, [&a[..rows * k * size], &b[..k * columns * size]], c);
        }
        Ok(())
    });
    Ok(result)
}

/// Each result sums its products in order, and the innermost loop runs across results.
fn multiply<T: Number>(columns: usize, [a, b]: [&[u8]; 2], c: &mut [u8]) {
    let (a, b, c): (&[T], &[T], &mut [T]) = (cast_slice(a), cast_slice(b), cast_slice_mut(c));
    for (factors, sums) in a.chunks_exact(b.len() / columns).zip(c.chunks_exact_mut(columns)) {
        sums.fill(T::ZERO);
        for (&factor, line) in factors.iter().zip(b.chunks_exact(columns)) {
            for (sum, &weight) in sums.iter_mut().zip(line) {
                *sum = T::combine(Binary::Add, *sum, T::combine(Binary::Mul, factor, weight));
            }
        }
    }
}
