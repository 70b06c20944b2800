//! Softmax over rows of adjacent elements.

use fearless_simd::prelude::*;

use crate::pointwise::Unary;
use crate::reduce::{Axis, Max, Reduction, Sum, of_lanes};
use crate::simd::math::exp;
use crate::simd::{Hardware, Isa, LANES, Lanes, load, load_or, splat, store};

/// The most rows in a block. Each pass covers a whole block before the next begins.
const ROWS: usize = 128;

/// Shorter rows are faster an element at a time.
const MIN_FOR_VECTORS: usize = 4;

/// A logit further than this below its row's largest gets a weight of zero, rather than one under
/// 2e-35, which may be subnormal once it is divided.
const LEAST_SHIFTED: f32 = -80.0;

/// `x - max`, or minus infinity if the weight is to be zero.
#[inline(always)]
fn shifted<S: Hardware>(x: Lanes<S>, max: f32) -> Lanes<S> {
    (x - max).simd_lt(LEAST_SHIFTED).select(splat(x.simd, f32::NEG_INFINITY), x - max)
}

/// Writes `exp(x - max)` for each row of `len` elements: a softmax before its division.
pub fn unnormalised(isa: Isa, len: usize, source: &[f32], target: &mut [f32]) {
    if is_tiny(len, source) {
        return in_registers(isa, len, source, target, false);
    }
    for_each_block(len, source, target, |source, target, maxima| {
        exponentials(isa, len, source, target, maxima);
    });
}

/// Writes the softmax of each row of `len` elements.
pub fn softmax(isa: Isa, len: usize, source: &[f32], target: &mut [f32]) {
    if is_tiny(len, source) {
        return in_registers(isa, len, source, target, true);
    }
    for_each_block(len, source, target, |source, target, totals| {
        exponentials(isa, len, source, target, totals);
        Reduction::Sum.run(isa, Axis { len, inner: 1 }, target, totals);
        if len < MIN_FOR_VECTORS {
            let rows = target.chunks_exact_mut(len).zip(&*totals);
            return rows.for_each(|(row, sum)| row.iter_mut().for_each(|weight| *weight /= sum));
        }
        dispatch!(isa, simd => {
            for (row, &sum) in target.chunks_exact_mut(len).zip(&*totals) {
                let (whole, rest) = row.as_chunks_mut::<LANES>();
                for vector in whole {
                    store(load(simd, vector) / sum, vector);
                }
                if !rest.is_empty() {
                    store(load(simd, rest) / sum, rest);
                }
            }
        });
    });
}

/// Whether each row fits in a vector, and there are too few rows for separate passes to pay.
fn is_tiny(len: usize, source: &[f32]) -> bool {
    (1..=LANES).contains(&len) && source.len() < 8 * len
}

fn in_registers(isa: Isa, len: usize, source: &[f32], target: &mut [f32], divides: bool) {
    assert_eq!(source.len(), target.len());
    dispatch!(isa, simd => {
        for (source, target) in source.chunks(len).zip(target.chunks_mut(len)) {
            // The padding gets a weight of zero, which leaves the sum as it is.
            let logits = load_or(simd, source, f32::NEG_INFINITY);
            let weights = exp(shifted(logits, of_lanes::<_, Max>(logits)));
            store(if divides { weights / of_lanes::<_, Sum>(weights) } else { weights }, target);
        }
    });
}

/// Visits blocks of rows that stay in the L1 cache, with scratch space of one value for each row.
#[inline(always)]
fn for_each_block(
    len: usize,
    source: &[f32],
    target: &mut [f32],
    visit: impl Fn(&[f32], &mut [f32], &mut [f32]),
) {
    assert_eq!(source.len(), target.len());
    if len > 0 {
        let block = len * (4096 / len).clamp(1, ROWS);
        for (source, target) in source.chunks(block).zip(target.chunks_mut(block)) {
            visit(source, target, &mut [0.0; ROWS][..source.len() / len]);
        }
    }
}

fn exponentials(isa: Isa, len: usize, source: &[f32], target: &mut [f32], maxima: &mut [f32]) {
    Reduction::Max.run(isa, Axis { len, inner: 1 }, source, maxima);
    if len < MIN_FOR_VECTORS {
        for ((row, target), max) in
            source.chunks_exact(len).zip(target.chunks_exact_mut(len)).zip(&*maxima)
        {
            for (x, shifted) in row.iter().zip(target) {
                *shifted = if x - max < LEAST_SHIFTED { f32::NEG_INFINITY } else { x - max };
            }
        }
        return Unary::Exp.apply_in_place(isa, target);
    }
    dispatch!(isa, simd => {
        let (len, source, target) = (len, source, &mut *target);
        for (row, &max) in maxima.iter().enumerate() {
            // Whole vectors overshoot into later rows, which are written afterwards.
            let mut at = row * len;
            while at < (row + 1) * len {
                store(shifted(load(simd, &source[at..]), max), &mut target[at..]);
                at += LANES;
            }
        }
    });
    // One pass over all rows fills every lane, however short they are.
    Unary::Exp.apply_in_place(isa, target);
}
