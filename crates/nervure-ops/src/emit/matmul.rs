//! Matrix products of any numeric type.

use bytemuck::{cast_slice, cast_slice_mut};
use nervure_graph::{Dim, Dims, Lowering, Sizes, View, Work};
use nervure_kernels::pointwise::Binary;
use nervure_kernels::walk::Walk;
use nervure_tensor::{DType, Result};

use super::Number;
use super::Weights;
use super::with_number;
use crate::rules;

/// The product of `[…, rows, depth]` and `[…, depth, columns]`, whose batch axes broadcast.
pub fn matmul(lowering: &mut Lowering<'_>, a: &View, b: &View) -> Result<View> {
    let dtype = a.dtype();
    if dtype == DType::F32 {
        let weights = Weights::of_view(lowering, b)?;
        return super::product(lowering, a, &weights, None, None);
    }
    let multiply = with_number!(dtype, T => multiply::<T> as fn(usize, [&[u8]; 2], &mut [u8]));
    let (&[.., rows, depth], &[.., columns]) = (a.shape(), b.shape()) else {
        unreachable!("a matrix has two axes")
    };
    let batch_of = |view: &View| {
        view.shape()[..view.rank() - 2].iter().map(|&size| size.into()).collect::<Dims>()
    };
    let batch: Sizes =
        rules::broadcast([&batch_of(a)[..], &batch_of(b)])?.iter().map(Dim::least).collect();
    let shape = |height, width| [&batch[..], &[height, width]].concat();
    let result = lowering.buffer(dtype, &shape(rows, columns))?;
    if depth == 0 {
        return super::filled(lowering, dtype, 0.0, result.shape());
    }
    let a = lowering.dense(a)?.broadcast(&shape(rows, depth));
    let b = lowering.dense(b)?.broadcast(&shape(depth, columns));
    let walk = Walk::new(&batch, [&a.strides()[..batch.len()], &b.strides()[..batch.len()]]);
    let (size, work) = (dtype.size(), Work::Products(result.elements().saturating_mul(depth)));
    lowering.step(
        format!("{dtype} product {rows}×{depth}×{columns}"),
        work,
        [&a, &b],
        [&result],
        move |io| {
            let (a, b) = (io.input::<u8>(0), io.input::<u8>(1));
            for ([i, j], c) in
                walk.offsets().zip(io.output(0).chunks_exact_mut(rows * columns * size))
            {
                multiply(
                    columns,
                    [
                        &a[i * size..][..rows * depth * size],
                        &b[j * size..][..depth * columns * size],
                    ],
                    c,
                );
            }
            Ok(())
        },
    );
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
