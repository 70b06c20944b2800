//! GEMM on `f64` and on integers of 32 or 64 bits, which wrap.
//!
//! Each result adds its products in order. They are rounded first, since a fused multiply-add in
//! `f64` is very slow to emulate.

use bytemuck::{cast_slice, cast_slice_mut};
use fearless_simd::{f64x8, prelude::*, u32x16, u64x8};
use nervure_tensor::DType;

use crate::simd::{Hardware, Isa};

/// The rows in a tile.
const ROWS: usize = 4;

/// Multiplies dense `[rows, K]` by `[K, columns]`, where no size is 0. It returns false, having done
/// nothing, if the type has no kernel or the columns don't fill a vector.
pub fn multiply(isa: Isa, dtype: DType, columns: usize, [a, b]: [&[u8]; 2], c: &mut [u8]) -> bool {
    macro_rules! by {
        ($vector:ident) => {
            dispatch!(isa, simd => {
                strips::<_, $vector<_>>(simd, columns, [cast_slice(a), cast_slice(b)], cast_slice_mut(c))
            })
        };
    }
    match dtype {
        _ if columns * dtype.size() < size_of::<[f64; 8]>() => return false,
        DType::F64 => by!(f64x8),
        DType::I32 | DType::U32 => by!(u32x16),
        DType::I64 | DType::U64 => by!(u64x8),
        _ => return false,
    }
    true
}

#[inline(always)]
fn strips<S: Hardware, V: SimdBase<S, Element: bytemuck::Pod>>(
    simd: S,
    columns: usize,
    [a, b]: [&[V::Element]; 2],
    c: &mut [V::Element],
) {
    let (k, rows) = (b.len() / columns, c.len() / columns);
    let is_double = const { S::ACCUMULATORS >= 4 * ROWS } && columns >= 2 * V::LEN;
    let width = if is_double { 2 * V::LEN } else { V::LEN };
    for column in (0..columns).step_by(width) {
        // The last strip overlaps the one before it.
        let column = column.min(columns - width);
        let mut row = 0;
        while row < rows {
            let (operands, c) = ([&a[row * k..], &b[column..]], &mut c[row * columns + column..]);
            row += match (rows - row >= ROWS, is_double) {
                (true, true) => tile::<S, V, ROWS, 2>(simd, [k, columns], operands, c),
                (true, false) => tile::<S, V, ROWS, 1>(simd, [k, columns], operands, c),
                (false, true) => tile::<S, V, 1, 2>(simd, [k, columns], operands, c),
                (false, false) => tile::<S, V, 1, 1>(simd, [k, columns], operands, c),
            };
        }
    }
}

/// Computes `HEIGHT` rows of `WIDTH` vectors, and returns the height.
#[inline(always)]
fn tile<
    S: Hardware,
    V: SimdBase<S, Element: bytemuck::Pod>,
    const HEIGHT: usize,
    const WIDTH: usize,
>(
    simd: S,
    [k, columns]: [usize; 2],
    [a, b]: [&[V::Element]; 2],
    c: &mut [V::Element],
) -> usize {
    let mut sums = [[V::splat(simd, bytemuck::Zeroable::zeroed()); WIDTH]; HEIGHT];
    let mut factors = [&a[..k]; HEIGHT];
    for (row, factors) in factors.iter_mut().enumerate() {
        *factors = &a[row * k..][..k];
    }
    for step in 0..k {
        let line = &b[step * columns..][..WIDTH * V::LEN];
        for (sums, factors) in sums.iter_mut().zip(factors) {
            for (i, sum) in sums.iter_mut().enumerate() {
                *sum += V::from_slice(simd, &line[i * V::LEN..][..V::LEN]) * factors[step];
            }
        }
    }
    for (row, sums) in sums.into_iter().enumerate() {
        for (i, sum) in sums.into_iter().enumerate() {
            sum.store_slice(&mut c[row * columns + i * V::LEN..][..V::LEN]);
        }
    }
    HEIGHT
}
