//! Reductions along the middle axis of `[outer, len, inner]`.
//!
//! Element `k` goes into accumulator `k % 16`, and the 16 are combined in a fixed tree. Every loop
//! below keeps that order, so the bits don't depend on whether `inner` is 1.

#![allow(unsafe_code)]

use fearless_simd::{f64x8, mask32x16, prelude::*};

use crate::simd::{
    HALF, Hardware, Isa, LANES, Lanes, fold, load, load_columns, load_or, math, splat, store,
};

/// How elements combine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Reduction {
    Sum,
    Product,
    Min,
    Max,
}

/// The axis to reduce, in a tensor viewed as `[outer, len, inner]`.
#[derive(Clone, Copy, Debug)]
pub struct Axis {
    /// The size of the reduced axis.
    pub len: usize,
    /// The product of the later axes.
    pub inner: usize,
}

impl Reduction {
    /// Reduces `[outer, len, inner]` to `[outer, inner]`.
    pub fn run(self, isa: Isa, axis: Axis, source: &[f32], target: &mut [f32]) {
        assert_eq!(Some(source.len()), target.len().checked_mul(axis.len));
        match self {
            Self::Sum => dispatch!(isa, simd => along::<_, Sum>(simd, axis, source, target)),
            Self::Product => {
                dispatch!(isa, simd => along::<_, Product>(simd, axis, source, target))
            }
            Self::Min => dispatch!(isa, simd => along::<_, Min>(simd, axis, source, target)),
            Self::Max => dispatch!(isa, simd => along::<_, Max>(simd, axis, source, target)),
        }
    }
}

/// A [`Reduction`] as a type, so that each gets specialised loops.
pub(crate) trait Combine {
    const IDENTITY: f32;

    fn combine<S: Hardware>(a: Lanes<S>, b: Lanes<S>) -> Lanes<S>;
}

macro_rules! combiners {
    ($($name:ident: $identity:expr, $combine:path;)+) => {$(
        pub(crate) struct $name;

        impl Combine for $name {
            const IDENTITY: f32 = $identity;

            #[inline(always)]
            fn combine<S: Hardware>(a: Lanes<S>, b: Lanes<S>) -> Lanes<S> {
                shared_in_scalar_code!(S, $combine(a, b))
            }
        }
    )+};
}

combiners! {
    Sum: 0.0, std::ops::Add::add;
    Product: 1.0, std::ops::Mul::mul;
    Min: f32::INFINITY, math::min;
    Max: f32::NEG_INFINITY, math::max;
}

/// Reduces adjacent elements.
#[inline(always)]
pub(crate) fn of_row<S: Hardware, C: Combine>(simd: S, row: &[f32]) -> f32 {
    let mut total = splat(simd, C::IDENTITY);
    let (whole, rest) = row.as_chunks();
    for vector in whole {
        total = C::combine(total, Lanes::load_array_ref(simd, vector));
    }
    if !rest.is_empty() {
        total = C::combine(total, load_or(simd, rest, C::IDENTITY));
    }
    of_lanes::<S, C>(total)
}

/// Sums the squared deviations of adjacent elements from their mean.
#[inline(always)]
pub(crate) fn squared_deviations<S: Hardware>(simd: S, row: &[f32], mean: f32) -> f32 {
    let (mut squares, (whole, rest)) = (splat(simd, 0.0), row.as_chunks());
    for vector in whole {
        let deviations = Lanes::load_array_ref(simd, vector) - mean;
        squares += deviations * deviations;
    }
    if !rest.is_empty() {
        let deviations = load(simd, rest) - mean;
        squares += leading(deviations * deviations, rest.len());
    }
    of_lanes::<S, Sum>(squares)
}

/// Zeroes all but the first `len` lanes.
#[inline(always)]
pub(crate) fn leading<S: Hardware>(x: Lanes<S>, len: usize) -> Lanes<S> {
    shared_in_scalar_code!(
        S,
        mask32x16::from_bitmask(x.simd, (1 << len) - 1).select(x, splat(x.simd, 0.0))
    )
}

/// Sums `len` vectors, at least one, lane by lane. `term` is called for each in order.
#[inline(always)]
pub(crate) fn sum_of<S: Hardware>(
    simd: S,
    len: usize,
    mut term: impl FnMut(usize) -> Lanes<S>,
) -> Lanes<S> {
    let mut totals = [splat(simd, 0.0); LANES];
    for k in 0..len {
        totals[k % LANES] += term(k);
    }
    for distance in [8, 4, 2, 1] {
        for i in 0..distance.min(len.saturating_sub(distance)) {
            let other = totals[i + distance];
            totals[i] += other;
        }
    }
    totals[0]
}

/// Sums `f64`s along an axis. Fewer than 16 are added from left to right, and more in the order of
/// the other reductions.
pub fn sum_f64(isa: Isa, axis @ Axis { len, inner }: Axis, source: &[f64], target: &mut [f64]) {
    /// The columns that are summed together.
    const WIDTH: usize = 32;
    if len < LANES {
        return each_line(axis, source, target, |line| line.fold(0.0, |a, b| a + b));
    }
    let add = inlined!(|totals: &mut [f64], terms: &[f64]| {
        totals.iter_mut().zip(terms).for_each(|(total, term)| *total += term);
    });
    if inner == 1 {
        return dispatch!(isa, simd => for (row, result) in source.chunks_exact(len).zip(target) {
            let (mut totals, (whole, rest)) = ([f64x8::splat(simd, 0.0); 2], row.as_chunks::<LANES>());
            let mut add_all = inlined!(|terms: &[f64; LANES]| {
                totals[0] += f64x8::from_slice(simd, &terms[..HALF]);
                totals[1] += f64x8::from_slice(simd, &terms[HALF..]);
            });
            for terms in whole {
                add_all(terms);
            }
            if !rest.is_empty() {
                add_all(&std::array::from_fn(|lane| rest.get(lane).copied().unwrap_or(0.0)));
            }
            let (low, high) = (totals[0] + totals[1]).split();
            let (low, high) = (low + high).split();
            *result = (low + high)[0] + (low + high)[1];
        });
    }
    for (outer, target) in target.chunks_exact_mut(inner.max(1)).enumerate() {
        for (strip, target) in target.chunks_mut(WIDTH).enumerate() {
            let (first, mut totals) = (outer * len * inner + strip * WIDTH, [[0.0; WIDTH]; LANES]);
            for k in 0..len {
                add(&mut totals[k % LANES], &source[first + k * inner..][..target.len()]);
            }
            for distance in [8, 4, 2, 1] {
                let (low, high) = totals.split_at_mut(distance);
                add(low.as_flattened_mut(), high.as_flattened());
            }
            target.copy_from_slice(&totals[0][..target.len()]);
        }
    }
}

/// Reduces the 16 accumulators.
#[inline(always)]
pub(crate) fn of_lanes<S: Hardware, C: Combine>(totals: Lanes<S>) -> f32 {
    fold(totals, inlined!(|a, b| C::combine(a, b)))
}

/// Reduces `len` vectors lane by lane. `four(k)` gives those from the `k`th on, and any past the
/// last are ignored.
#[inline(always)]
fn of_vectors<S: Hardware, C: Combine>(
    simd: S,
    len: usize,
    four: impl Fn(usize) -> [Lanes<S>; 4],
) -> Lanes<S> {
    let identity = [splat(simd, C::IDENTITY); 4];
    // Only four of the 16 accumulators fit in registers, so each pass computes four.
    let accumulate = inlined!(|mut k: usize| {
        let mut totals = identity;
        while k < len {
            for (i, (total, vector)) in totals.iter_mut().zip(four(k)).enumerate() {
                if k + i < len {
                    *total = C::combine(*total, vector);
                }
            }
            k += LANES;
        }
        totals
    });
    let join = inlined!(|mut a: [Lanes<S>; 4], b: [Lanes<S>; 4]| {
        for (a, b) in a.iter_mut().zip(b) {
            *a = C::combine(*a, b);
        }
        a
    });
    // An unused accumulator holds the identity, so the tree can leave it out.
    let mut totals = accumulate(0);
    if len > 8 {
        totals = join(totals, accumulate(8));
    }
    if len > 4 {
        let mut others = accumulate(4);
        if len > 12 {
            others = join(others, accumulate(12));
        }
        totals = join(totals, others);
    }
    C::combine(C::combine(totals[0], totals[2]), C::combine(totals[1], totals[3]))
}

/// Reduces each row of `len` adjacent elements.
#[inline(always)]
fn rows<S: Hardware, C: Combine>(simd: S, len: usize, source: &[f32], target: &mut [f32]) {
    let mut done = 0;
    // Short rows are reduced 16 at a time, one in each lane, which avoids a horizontal reduction
    // for each.
    if len <= 24 && S::ACCUMULATORS > 1 {
        let reach = (LANES - 1) * len + len.next_multiple_of(4);
        for totals in target.as_chunks_mut().0 {
            let Some(block) = source[done * len..].get(..reach) else { break };
            let four = inlined!(|k| {
                // SAFETY: `k` is a multiple of 4 below `len`, so the block holds the last row's four.
                unsafe { load_columns(simd, block.as_ptr().add(k), len) }
            });
            of_vectors::<S, C>(simd, len, four).store_array(totals);
            done += LANES;
        }
    }
    for (row, total) in target.iter_mut().enumerate().skip(done) {
        *total = of_row::<S, C>(simd, &source[row * len..][..len]);
    }
}

#[inline(always)]
fn along<S: Hardware, C: Combine>(
    simd: S,
    Axis { len, inner }: Axis,
    source: &[f32],
    target: &mut [f32],
) {
    if inner <= 1 {
        return rows::<S, C>(simd, len, source, target);
    }
    for (outer, target) in target.chunks_exact_mut(inner).enumerate() {
        for (vector, target) in target.chunks_mut(LANES).enumerate() {
            let (first, width) = (outer * len * inner + vector * LANES, target.len());
            let four = inlined!(|k: usize| {
                let mut vectors = [splat(simd, 0.0); 4];
                for (i, vector) in vectors.iter_mut().enumerate() {
                    if k + i < len {
                        let start = first + (k + i) * inner;
                        // SAFETY: `run` checked that each target has `len` elements.
                        *vector = load(simd, unsafe { source.get_unchecked(start..start + width) });
                    }
                }
                vectors
            });
            store(of_vectors::<S, C>(simd, len, four), target);
        }
    }
}

/// Plain left-to-right reduction of `[outer, len, inner]`, for types that have no vector kernel.
/// `reduce` gets the elements along the axis.
pub fn each_line<T: Copy, O>(
    Axis { len, inner }: Axis,
    source: &[T],
    target: &mut [O],
    reduce: impl Fn(Line<'_, T>) -> O,
) {
    for (outer, target) in target.chunks_exact_mut(inner.max(1)).enumerate() {
        let block = &source[outer * len * inner..][..len * inner];
        for (column, result) in target.iter_mut().enumerate() {
            *result =
                reduce(block.get(column..).unwrap_or_default().iter().copied().step_by(inner));
        }
    }
}

/// The elements along a reduced axis.
pub type Line<'a, T> = std::iter::StepBy<std::iter::Copied<std::slice::Iter<'a, T>>>;
