//! Softmax and its logarithm.

use fearless_simd::prelude::*;

use super::extremes::largest;
use crate::elementwise::map_loop::MapLoop;
use crate::pointwise::Unary;
use crate::reduce::{Axis, Max, Reduction, Sum, of_lanes, sum_of};
use crate::simd::math::{at_least, exp, exp_of_moderate, max_or_first};
use crate::simd::{Hardware, Isa, LANES, Lanes, load, load_or, map_row, splat, store};

/// The most rows in a block. Each pass covers a whole block before the next begins.
const ROWS: usize = 128;

/// Shorter rows are faster an element at a time.
const MIN_FOR_VECTORS: usize = 4;

/// A logit further than this below its row's largest gets a weight of zero, rather than one under
/// 2e-35, which may be subnormal once it is divided.
const LEAST_SHIFTED: f32 = -80.0;

/// The weight of a logit from which its row's largest has been subtracted.
#[inline(always)]
fn weight<S: Hardware>(shifted: Lanes<S>) -> Lanes<S> {
    // The bound keeps the lanes that are dropped from underflowing, which some CPUs do slowly.
    let exact = exp_of_moderate(at_least(shifted, LEAST_SHIFTED));
    shared_in_scalar_code!(
        S,
        shifted.simd_lt(LEAST_SHIFTED).select(splat(shifted.simd, 0.0), exact)
    )
}

/// Rows this long waste few lanes when each is taken by itself.
const MIN_FOR_ONE_PASS: usize = 48;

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
        summed_exponentials(isa, len, source, target, totals);
        if len < MIN_FOR_VECTORS {
            let rows = target.chunks_exact_mut(len).zip(&*totals);
            return rows.for_each(|(row, sum)| row.iter_mut().for_each(|weight| *weight /= sum));
        }
        if len < LANES {
            return divide_short_rows(isa, len, target, totals);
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

/// Divides rows that are shorter than a vector by their sums. One row at a time, each load would
/// wait for the store that it overlaps.
fn divide_short_rows(isa: Isa, len: usize, weights: &mut [f32], sums: &[f32]) {
    let mut divisors = [1.0; LANES * LANES];
    dispatch!(isa, simd => for (weights, sums) in weights.chunks_mut(LANES * len).zip(sums.chunks(LANES)) {
        for (row, &sum) in sums.iter().enumerate() {
            store(splat(simd, sum), &mut divisors[row * len..][..LANES]);
        }
        for (vector, divisors) in weights.chunks_mut(LANES).zip(divisors.as_chunks::<LANES>().0) {
            store(load(simd, vector) / load(simd, divisors), vector);
        }
    });
}

/// Writes the softmax along the middle axis of `[outer, len, inner]`, with the bits of [`softmax`].
pub fn softmax_of_columns(isa: Isa, Axis { len, inner }: Axis, source: &[f32], target: &mut [f32]) {
    let matrices = source.chunks_exact(len * inner).zip(target.chunks_exact_mut(len * inner));
    dispatch!(isa, simd => for (source, target) in matrices {
        for column in (0..inner).step_by(LANES) {
            let width = LANES.min(inner - column);
            let line = |k: usize| k * inner + column..k * inner + column + width;
            let mut max = splat(simd, f32::NEG_INFINITY);
            for k in 0..len {
                max = max_or_first(max, load(simd, &source[line(k)]));
            }
            let sum = sum_of(simd, len, inlined!(|k| {
                let weights = weight(load(simd, &source[line(k)]) - max);
                store(weights, &mut target[line(k)]);
                weights
            }));
            for k in 0..len {
                store(load(simd, &target[line(k)]) / sum, &mut target[line(k)]);
            }
        }
    });
}

/// Writes the logarithm of the softmax of each row of `len` elements.
pub fn log_softmax(isa: Isa, len: usize, source: &[f32], target: &mut [f32]) {
    for_each_block(len, source, target, |source, target, maxima| {
        let logarithms = &mut [0.0; ROWS][..maxima.len()];
        find_maxima(isa, len, source, maxima);
        dispatch!(isa, simd => {
            for ((row, &max), excess) in source.chunks_exact(len).zip(&*maxima).zip(&mut *logarithms) {
                // Weights of exactly 1 are summed separately, or they would round the small ones away.
                let (mut ones, mut others) = (splat(simd, 0.0), splat(simd, 0.0));
                let mut add = inlined!(|logits: Lanes<_>| {
                    let weights = exp(logits - max);
                    ones += weights.floor();
                    others += weights - weights.floor();
                });
                let (whole, rest) = row.as_chunks();
                for vector in whole {
                    add(Lanes::load_array_ref(simd, vector));
                }
                if !rest.is_empty() {
                    add(load_or(simd, rest, f32::NEG_INFINITY));
                }
                *excess = of_lanes::<_, Sum>(ones) - 1.0 + of_lanes::<_, Sum>(others);
            }
        });
        Unary::Log1p.apply_in_place(isa, logarithms);
        let rows = source.chunks_exact(len).zip(target.chunks_exact_mut(len));
        dispatch!(isa, simd => {
            for ((row, target), (&max, &logarithm)) in rows.zip(maxima.iter().zip(&*logarithms)) {
                map_row(simd, row, target, inlined!(|logits| logits - max - logarithm));
            }
        });
    });
}

/// Finds the largest of each row. It may miss a NaN, which reaches the row's sum anyway.
fn find_maxima(isa: Isa, len: usize, source: &[f32], maxima: &mut [f32]) {
    dispatch!(isa, simd => for (row, max) in source.chunks_exact(len).zip(maxima) {
        *max = largest(simd, row, inlined!(|x| x));
    });
}

/// Writes `exp(x - max)` for each row, and the sum of that.
fn summed_exponentials(
    isa: Isa,
    len: usize,
    source: &[f32],
    target: &mut [f32],
    totals: &mut [f32],
) {
    if len < MIN_FOR_ONE_PASS {
        exponentials(isa, len, source, target, totals);
        return Reduction::Sum.run(isa, Axis { len, inner: 1 }, target, totals);
    }
    find_maxima(isa, len, source, totals);
    let rows = source.chunks_exact(len).zip(target.chunks_exact_mut(len));
    dispatch!(isa, simd => for ((row, target), total) in rows.zip(totals) {
        let ((whole, rest), (targets, last)) = (row.as_chunks(), target.as_chunks_mut());
        let (max, mut sums) = (*total, splat(simd, 0.0));
        for (vector, target) in whole.iter().zip(targets) {
            let weights = weight(Lanes::load_array_ref(simd, vector) - max);
            weights.store_array(target);
            sums += weights;
        }
        if !rest.is_empty() {
            let weights = weight(load_or(simd, rest, f32::NEG_INFINITY) - max);
            store(weights, last);
            sums += weights;
        }
        *total = of_lanes::<_, Sum>(sums);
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
            let weights = weight(logits - of_lanes::<_, Max>(logits));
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
            row.iter().zip(target).for_each(|(x, shifted)| *shifted = x - max);
        }
        return to_weights(isa, target);
    }
    dispatch!(isa, simd => {
        let (len, source, target) = (len, source, &mut *target);
        for (row, &max) in maxima.iter().enumerate() {
            // Whole vectors overshoot into later rows, which are written afterwards.
            let mut at = row * len;
            while at < (row + 1) * len {
                store(load(simd, &source[at..]) - max, &mut target[at..]);
                at += LANES;
            }
        }
    });
    // One pass over all rows fills every lane, however short they are.
    to_weights(isa, target);
}

fn to_weights(isa: Isa, shifted: &mut [f32]) {
    let map_loop = MapLoop::in_place(shifted);
    dispatch!(isa, simd => map_loop.map(simd, inlined!(|x, _| weight(x))));
}
