//! Windows in which each channel keeps to itself: depthwise convolution and pooling.

#![allow(unsafe_code)]

use std::ops::Range;

use fearless_simd::prelude::*;

use super::output::for_each_vector;
use super::tiles::{for_each_tile, opaque, targets};
use super::windows::{Region, Taps};
use super::{ConvOutput, Epilogue, Windows};
use crate::simd::isa::{Isa, vectorized, with_token};
use crate::simd::lanes::{Hardware, LANES, Lanes, fma, load, splat};
use crate::simd::math;
use nervure_tensor::Block;

/// How the taps of a window combine. They are taken in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pooling {
    /// The largest, or NaN if any is.
    Max,
    /// The sum.
    Sum,
    /// The sum over the number of taps that lie in the source.
    Mean,
    /// The sum over the number of taps that lie in the source or its padding.
    PaddedMean,
}

impl Pooling {
    /// Pools a source whose channels are adjacent, for a block that has every channel.
    pub fn run(self, isa: Isa, windows: &Windows, source: &[f32], target: &mut Block<'_, f32>) {
        let target = &ConvOutput::f32(target, Epilogue::NONE);
        check(windows, source, target);
        for region in &windows.regions {
            let divisor = match self {
                Self::Max | Self::Sum => 1.0,
                // A window that lies wholly in the padding gives zero.
                Self::Mean => (region.taps.rows.len() * region.taps.len).max(1) as f32,
                Self::PaddedMean => region.padded_taps.max(1.0),
            };
            let operands = (region, windows.channels, source, target);
            // SAFETY: the slices were checked against the region's windows.
            unsafe {
                match self {
                    Self::Max => with_token!(isa, simd => cover(simd, Largest, operands)),
                    _ => with_token!(isa, simd => cover(simd, Quotient(divisor), operands)),
                }
            }
        }
    }
}

pub(super) fn depthwise(
    isa: Isa,
    windows: &Windows,
    source: &[f32],
    weights: &[f32],
    target: &ConvOutput<'_>,
) {
    check(windows, source, target);
    let weighted = Weighted { lines: weights.as_chunks().0, taps: windows.taps };
    for region in &windows.regions {
        let operands = (region, windows.channels, source, target);
        // SAFETY: the slices were checked against the region's windows.
        unsafe { with_token!(isa, simd => cover(simd, weighted, operands)) };
    }
}

fn check(windows: &Windows, source: &[f32], target: &ConvOutput<'_>) {
    windows.check(source.len(), (windows.channels, 1), target);
    assert_eq!(target.channels.len(), windows.channels);
}

/// A way to fold the taps of a window.
trait Fold: Copy {
    const START: f32;

    /// What a tap is weighted by, in the vector of channels from `channel` on.
    #[inline(always)]
    fn weights<S: Hardware>(self, simd: S, _channel: usize, _tap: usize) -> Lanes<S> {
        splat(simd, 1.0)
    }

    fn add<S: Hardware>(total: Lanes<S>, values: Lanes<S>, weights: Lanes<S>) -> Lanes<S>;

    /// As [`ConvOutput::store`], which also says when it is safe.
    #[inline(always)]
    unsafe fn finish<S: Hardware, const ROWS: usize>(
        self,
        totals: [Lanes<S>; ROWS],
        channels: Range<usize>,
        offsets: &[usize; ROWS],
        target: &ConvOutput<'_>,
    ) {
        // SAFETY: the caller vouches for it.
        unsafe { target.store(totals, channels, offsets) };
    }
}

#[derive(Clone, Copy)]
struct Largest;

impl Fold for Largest {
    const START: f32 = f32::NEG_INFINITY;

    #[inline(always)]
    fn add<S: Hardware>(total: Lanes<S>, values: Lanes<S>, _: Lanes<S>) -> Lanes<S> {
        math::max(total, values)
    }
}

/// The sum, over this divisor.
#[derive(Clone, Copy)]
struct Quotient(f32);

impl Fold for Quotient {
    const START: f32 = 0.0;

    #[inline(always)]
    fn add<S: Hardware>(total: Lanes<S>, values: Lanes<S>, _: Lanes<S>) -> Lanes<S> {
        total + values
    }

    #[inline(always)]
    unsafe fn finish<S: Hardware, const ROWS: usize>(
        self,
        mut totals: [Lanes<S>; ROWS],
        channels: Range<usize>,
        offsets: &[usize; ROWS],
        target: &ConvOutput<'_>,
    ) {
        for total in &mut totals {
            *total /= self.0;
        }
        // SAFETY: the caller vouches for it.
        unsafe { target.store(totals, channels, offsets) };
    }
}

#[derive(Clone, Copy)]
struct Weighted<'a> {
    lines: &'a [[f32; LANES]],
    taps: usize,
}

impl Fold for Weighted<'_> {
    const START: f32 = 0.0;

    #[inline(always)]
    fn weights<S: Hardware>(self, simd: S, channel: usize, tap: usize) -> Lanes<S> {
        Lanes::load_array_ref(simd, &self.lines[channel / LANES * self.taps + tap])
    }

    #[inline(always)]
    fn add<S: Hardware>(total: Lanes<S>, values: Lanes<S>, weights: Lanes<S>) -> Lanes<S> {
        fma(values, weights, total)
    }

    #[inline(always)]
    unsafe fn finish<S: Hardware, const ROWS: usize>(
        self,
        totals: [Lanes<S>; ROWS],
        channels: Range<usize>,
        offsets: &[usize; ROWS],
        target: &ConvOutput<'_>,
    ) {
        // SAFETY: the caller vouches for it.
        unsafe { target.write(totals, channels, offsets) };
    }
}

/// Folds every window of a region.
///
/// # Safety
///
/// The source and the target must have been checked against the region's windows, which have that
/// many channels. The same goes for the functions below.
unsafe fn cover<S: Hardware, F: Fold>(
    simd: S,
    fold: F,
    (region, channels, source, target): (&Region, usize, &[f32], &ConvOutput<'_>),
) {
    region.for_each_chunk(target.span.clone(), |pixels| {
        let operands = (&region.taps, channels, source, target);
        // SAFETY: the pixels are the region's, and the block's.
        unsafe {
            if const { S::ACCUMULATORS == 1 } || pixels.len() <= 2 {
                tiles::<S, F, 1>(simd, fold, pixels, operands);
            } else if const { S::ACCUMULATORS >= 24 } {
                tiles::<S, F, 8>(simd, fold, pixels, operands);
            } else {
                tiles::<S, F, 4>(simd, fold, pixels, operands);
            }
        }
    });
}

/// Folds `ROWS` pixels at a time, which share each load of the weights.
#[inline(never)]
unsafe fn tiles<S: Hardware, F: Fold, const ROWS: usize>(
    simd: S,
    fold: F,
    pixels: &[[usize; 2]],
    (taps, channels, source, target): (&Taps, usize, &[f32], &ConvOutput<'_>),
) {
    vectorized!(simd, {
        // Copies stay in registers, where a store to the target can't be taken to change them.
        let (fold, channels, source, target) = (fold, channels, source, target);
        let Taps { ref rows, len, source_step, tap_step } = *taps;
        let rows = &rows[..];
        for_each_tile::<ROWS>(
            pixels,
            #[inline(always)]
            |pixels| {
                let (mut starts, offsets) = ([source.as_ptr(); ROWS], targets(pixels));
                for (start, [source, _]) in starts.iter_mut().zip(pixels) {
                    *start = start.wrapping_add(*source);
                }
                for_each_vector(
                    channels,
                    #[inline(always)]
                    |channel: usize, width: usize| {
                        let mut totals = [splat(simd, F::START); ROWS];
                        for row in rows {
                            let (mut tap, mut at) = (row.tap, row.source + channel);
                            for _ in 0..len {
                                let weights = fold.weights(simd, channel, tap);
                                for (total, start) in totals.iter_mut().zip(starts) {
                                    // SAFETY: the tap is in the source, whose every channel was checked.
                                    let values =
                                        unsafe { std::slice::from_raw_parts(start.add(at), width) };
                                    *total = F::add(*total, load(simd, values), weights);
                                }
                                tap = tap.wrapping_add_signed(tap_step);
                                at = opaque(at.wrapping_add(source_step));
                            }
                        }
                        // SAFETY: the pixels are in the target, and the channels are among their own.
                        unsafe { fold.finish(totals, channel..channel + width, &offsets, target) };
                    },
                );
            },
        );
    });
}
