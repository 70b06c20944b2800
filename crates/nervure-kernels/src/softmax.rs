//! Softmax over rows of adjacent elements.

use crate::isa::{Isa, dispatch};
use crate::lanes::{LANES, load, store};
use crate::pointwise::Unary;
use crate::reduce::{Max, Sum, of_row};

/// Writes `exp(x - max)` for each row of `len` elements: a softmax before its division.
pub fn unnormalised(isa: Isa, len: usize, source: &[f32], target: &mut [f32]) {
    assert_eq!(source.len(), target.len());
    dispatch!(isa, simd => {
        for (source, target) in source.chunks(len.max(1)).zip(target.chunks_mut(len.max(1))) {
            let max = of_row::<_, Max>(simd, source);
            for (source, target) in source.chunks(LANES).zip(target.chunks_mut(LANES)) {
                store(load(simd, source) - max, target);
            }
        }
    });
    // One pass over all rows fills every lane, however short they are.
    Unary::Exp.apply_in_place(isa, target);
}

/// Writes the softmax of each row of `len` elements.
pub fn softmax(isa: Isa, len: usize, source: &[f32], target: &mut [f32]) {
    unnormalised(isa, len, source, target);
    dispatch!(isa, simd => {
        for row in target.chunks_mut(len.max(1)) {
            let sum = of_row::<_, Sum>(simd, row);
            for chunk in row.chunks_mut(LANES) {
                store(load(simd, chunk) / sum, chunk);
            }
        }
    });
}
