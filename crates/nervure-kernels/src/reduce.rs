//! Reductions along the middle axis of `[outer, len, inner]`.
//!
//! Element `k` joins accumulator `k % 16`, and the 16 are combined in a fixed tree. Both loop
//! orders below keep to that, so a shape that collapses to the other case gives the same bits.

use fearless_simd::prelude::*;

use crate::isa::{Isa, dispatch};
use crate::lanes::{Hardware, LANES, Lanes, fold, load, load_or, splat, store};
use crate::math;

/// How elements combine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Reduction {
    Sum,
    Product,
    Min,
    Max,
}

/// The axis to reduce, and the elements that follow each of its steps.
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
        assert_eq!(source.len(), target.len() * axis.len);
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

/// A [`Reduction`] as a type, so that each has loops of its own.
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
                $combine(a, b)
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
    fold(
        total,
        #[inline(always)]
        |a, b| C::combine(a, b),
    )
}

#[inline(always)]
fn along<S: Hardware, C: Combine>(
    simd: S,
    Axis { len, inner }: Axis,
    source: &[f32],
    target: &mut [f32],
) {
    if inner <= 1 {
        for (row, total) in target.iter_mut().enumerate() {
            *total = of_row::<S, C>(simd, &source[row * len..][..len]);
        }
        return;
    }
    for (outer, target) in target.chunks_exact_mut(inner).enumerate() {
        for (vector, target) in target.chunks_mut(LANES).enumerate() {
            let first = outer * len * inner + vector * LANES;
            let mut totals = [splat(simd, C::IDENTITY); LANES];
            for k in 0..len {
                // Lanes past `inner` hold neighbours, and are never stored.
                totals[k % LANES] =
                    C::combine(totals[k % LANES], load(simd, &source[first + k * inner..]));
            }
            for distance in [8, 4, 2, 1] {
                for i in 0..distance {
                    totals[i] = C::combine(totals[i], totals[i + distance]);
                }
            }
            store(totals[0], target);
        }
    }
}

/// Plain left-to-right reduction of `[outer, len, inner]`, for types that have no vector kernel.
/// `finish` gets the elements along the axis.
pub fn each_line<T: Copy, O>(
    Axis { len, inner }: Axis,
    source: &[T],
    target: &mut [O],
    finish: impl Fn(Line<'_, T>) -> O,
) {
    for (outer, target) in target.chunks_exact_mut(inner.max(1)).enumerate() {
        let block = &source[outer * len * inner..][..len * inner];
        for (column, result) in target.iter_mut().enumerate() {
            *result =
                finish(block.get(column..).unwrap_or_default().iter().copied().step_by(inner));
        }
    }
}

/// The elements along a reduced axis.
pub type Line<'a, T> = std::iter::StepBy<std::iter::Copied<std::slice::Iter<'a, T>>>;
