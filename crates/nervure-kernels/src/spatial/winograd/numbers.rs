//! The numbers that Winograd's convolution can work in.

#![allow(unsafe_code)]

use std::ops::{Add, Range, Sub};

use crate::simd::lanes::{Hardware, Lanes, load, splat, store};
use crate::spatial::ConvOutput;

/// Sixteen channels.
pub(crate) trait Vector: Copy + Add<Output = Self> + Sub<Output = Self> {}

impl<V: Copy + Add<Output = V> + Sub<Output = V>> Vector for V {}

/// The numbers that samples are turned in.
pub(crate) trait Samples: Copy {
    type Sample;
    type Point;
    type Vector: Vector;

    fn zeros(self) -> Self::Vector;

    fn load(self, samples: &[Self::Sample]) -> Self::Vector;

    fn store(points: Self::Vector, target: &mut [Self::Point]);
}

/// The numbers that sums are turned in. Each has the four bytes of an `f32`.
pub(crate) trait Sums: Copy {
    type Vector: Vector;

    fn load(self, sums: &[f32]) -> Self::Vector;

    /// As [`ConvOutput::write`], which also says when it is safe.
    unsafe fn write<const ROWS: usize>(
        results: [Self::Vector; ROWS],
        channels: Range<usize>,
        offsets: &[usize; ROWS],
        target: &ConvOutput<'_>,
    );
}

#[derive(Clone, Copy)]
pub(super) struct Floats<S>(pub S);

impl<S: Hardware> Samples for Floats<S> {
    type Sample = f32;
    type Point = f32;
    type Vector = Lanes<S>;

    #[inline(always)]
    fn zeros(self) -> Lanes<S> {
        splat(self.0, 0.0)
    }

    #[inline(always)]
    fn load(self, samples: &[f32]) -> Lanes<S> {
        load(self.0, samples)
    }

    #[inline(always)]
    fn store(points: Lanes<S>, target: &mut [f32]) {
        store(points, target);
    }
}

impl<S: Hardware> Sums for Floats<S> {
    type Vector = Lanes<S>;

    #[inline(always)]
    fn load(self, sums: &[f32]) -> Lanes<S> {
        load(self.0, sums)
    }

    #[inline(always)]
    unsafe fn write<const ROWS: usize>(
        results: [Lanes<S>; ROWS],
        channels: Range<usize>,
        offsets: &[usize; ROWS],
        target: &ConvOutput<'_>,
    ) {
        // SAFETY: the caller vouches for it.
        unsafe { target.write(results, channels, offsets) };
    }
}
