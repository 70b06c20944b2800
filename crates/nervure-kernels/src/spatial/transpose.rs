//! Between row-major and channel-last images.

#![allow(unsafe_code)]

use crate::simd::{Hardware, Isa, LANES, load_columns, store};

/// Transposes each dense `rows × columns` matrix. Neither size is 0.
pub fn transpose(isa: Isa, [rows, columns]: [usize; 2], source: &[f32], target: &mut [f32]) {
    let len = rows.checked_mul(columns).expect("the sizes are those of a real tensor");
    for (source, target) in source.chunks_exact(len).zip(target.chunks_exact_mut(len)) {
        if rows >= LANES && columns >= 4 {
            // SAFETY: the sizes and the source's length were checked.
            dispatch!(isa, simd => unsafe { blocks(simd, [rows, columns], source, target) });
            continue;
        }
        for (row, values) in source.chunks_exact(columns).enumerate() {
            target[row..].iter_mut().step_by(rows).zip(values).for_each(|(to, from)| *to = *from);
        }
    }
}

/// Moves 16 rows of 4 columns at a time. The last block along each axis overlaps the one before it.
///
/// # Safety
///
/// The source must be a whole matrix, at least as large as a block.
#[inline(always)]
unsafe fn blocks<S: Hardware>(
    simd: S,
    [rows, columns]: [usize; 2],
    source: &[f32],
    target: &mut [f32],
) {
    for row in (0..rows).step_by(LANES) {
        for column in (0..columns).step_by(4) {
            let (row, column) = (row.min(rows - LANES), column.min(columns - 4));
            // SAFETY: the block lies in the matrix.
            let block =
                unsafe { load_columns(simd, source.as_ptr().add(row * columns + column), columns) };
            for (i, values) in block.into_iter().enumerate() {
                store(values, &mut target[(column + i) * rows + row..][..LANES]);
            }
        }
    }
}
