//! Kernels that treat each channel separately: pooling, and depthwise convolution of any geometry.

#![allow(unsafe_code)]

use fearless_simd::prelude::*;

use super::output::{Accumulator, for_each_vector};
use super::tiles::{for_each_tile, opaque, targets};
use super::windows::{Region, Taps};
use super::{ConvOutput, Epilogue, Filters, Windows};
use crate::simd::{Hardware, Isa, LANES, Lanes, fma, load, math, splat};
use nervure_tensor::Block;

/// How the taps of a window combine. They are taken in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pooling {
    /// The largest, or NaN if any is.
    Max,
    /// The sum.
    Sum,
    /// The sum divided by the number of taps that lie in the source.
    Mean,
    /// The sum divided by the number of taps that lie in the source or its padding.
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

            // SAFETY: the slices were checked against the region's windows.
            unsafe {
                match self {
                    Self::Max => {
                        with_token!(isa, simd => cover(simd, Largest, region, source, target))
                    }
                    _ => {
                        with_token!(isa, simd => cover(simd, Quotient(divisor), region, source, target))
                    }
                }
            }
        }
    }
}

pub(super) fn depthwise(
    isa: Isa,
    windows: &Windows,
    filters: Filters,
    source: &[f32],
    weights: &[f32],
    target: &ConvOutput<'_>,
) {
    check(windows, source, target);
    let weighted = Weighted { lines: weights.as_chunks().0, taps: windows.taps };
    let adjacent = [windows.channels as isize; 2];
    for region in &windows.regions {
        // SAFETY: the slices were checked against the region's windows.
        unsafe {
            if filters.spans_pixels() && region.pixels.run_strides() == adjacent {
                with_token!(isa, simd => cover_runs(simd, weighted, region, source, target));
            } else {
                with_token!(isa, simd => cover(simd, weighted, region, source, target));
            }
        }
    }
}

fn check(windows: &Windows, source: &[f32], target: &ConvOutput<'_>) {
    windows.check(source.len(), windows.channels, 1, target);
    assert_eq!(target.channels.len(), windows.channels);
}

/// A way to fold the taps of a window.
trait Fold: Copy {
    const START: f32;
    const HAS_EPILOGUE: bool = false;

    /// What a tap is weighted by, in the vector of channels from `channel` on.
    #[inline(always)]
    fn weights<S: Hardware>(self, simd: S, _channel: usize, _tap: usize) -> Lanes<S> {
        splat(simd, 1.0)
    }

    fn add<S: Hardware>(total: Lanes<S>, values: Lanes<S>, weights: Lanes<S>) -> Lanes<S>;

    /// The result for a window, before any epilogue.
    #[inline(always)]
    fn result<S: Hardware>(self, total: Lanes<S>) -> Lanes<S> {
        total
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

/// The sum divided by this number.
#[derive(Clone, Copy)]
struct Quotient(f32);

impl Fold for Quotient {
    const START: f32 = 0.0;

    #[inline(always)]
    fn add<S: Hardware>(total: Lanes<S>, values: Lanes<S>, _: Lanes<S>) -> Lanes<S> {
        total + values
    }

    #[inline(always)]
    fn result<S: Hardware>(self, total: Lanes<S>) -> Lanes<S> {
        total / self.0
    }
}

#[derive(Clone, Copy)]
struct Weighted<'a> {
    lines: &'a [[f32; LANES]],
    taps: usize,
}

impl Fold for Weighted<'_> {
    const START: f32 = 0.0;
    const HAS_EPILOGUE: bool = true;

    #[inline(always)]
    fn weights<S: Hardware>(self, simd: S, channel: usize, tap: usize) -> Lanes<S> {
        Lanes::load_array_ref(simd, &self.lines[channel / LANES * self.taps + tap])
    }

    #[inline(always)]
    fn add<S: Hardware>(total: Lanes<S>, values: Lanes<S>, weights: Lanes<S>) -> Lanes<S> {
        fma(values, weights, total)
    }
}

/// Folds every window of a region.
///
/// # Safety
///
/// The source and the target must have been checked against the region's windows. The same goes for
/// the functions below.
unsafe fn cover<S: Hardware, F: Fold>(
    simd: S,
    fold: F,
    region: &Region,
    source: &[f32],
    target: &ConvOutput<'_>,
) {
    region.for_each_chunk(target.span.clone(), |pixels| {
        // SAFETY: the pixels are the region's, and the block's.
        unsafe { fold_pixels(simd, fold, pixels, &region.taps, source, target) }
    });
}

/// Folds a region whose pixels are adjacent on both sides. As many as fit in a vector are taken as
/// one wide pixel, for which the weights' lines must repeat the channels.
unsafe fn cover_runs<S: Hardware, F: Fold>(
    simd: S,
    fold: F,
    region: &Region,
    source: &[f32],
    target: &ConvOutput<'_>,
) {
    let (channels, mut lists) = (target.channels.len(), [[0.0; LANES]; 3]);
    let (wide_target, per_vector) = (target.widened(&mut lists), LANES / channels);
    let mut chunk = [[0; 2]; 64];
    for (run, within) in region.runs(target.span.clone()) {
        let (step, target) =
            if within.len() >= per_vector { (per_vector, &wide_target) } else { (1, target) };
        for first in within.clone().step_by(step * chunk.len()) {
            let count = (within.end - first).div_ceil(step).min(chunk.len());
            for (number, pixel) in chunk[..count].iter_mut().enumerate() {
                // The last wide pixel overlaps the one before it.
                *pixel =
                    run.map(|at| at + (first + number * step).min(within.end - step) * channels);
            }
            // SAFETY: each pixel, wide or not, lies within the run and the block.
            unsafe { fold_pixels(simd, fold, &chunk[..count], &region.taps, source, target) };
        }
    }
}

#[inline(always)]
unsafe fn fold_pixels<S: Hardware, F: Fold>(
    simd: S,
    fold: F,
    pixels: &[[usize; 2]],
    taps: &Taps,
    source: &[f32],
    target: &ConvOutput<'_>,
) {
    // SAFETY: the caller vouches for the pixels.
    unsafe {
        if const { S::ACCUMULATORS == 1 } || pixels.len() <= 2 {
            tiles::<S, F, 1>(simd, fold, pixels, taps, source, target);
        } else if const { S::ACCUMULATORS >= 24 } {
            tiles::<S, F, 8>(simd, fold, pixels, taps, source, target);
        } else {
            tiles::<S, F, 4>(simd, fold, pixels, taps, source, target);
        }
    }
}

/// Folds `ROWS` pixels at a time, which share each load of the weights.
#[inline(never)]
unsafe fn tiles<S: Hardware, F: Fold, const ROWS: usize>(
    simd: S,
    fold: F,
    pixels: &[[usize; 2]],
    taps: &Taps,
    source: &[f32],
    target: &ConvOutput<'_>,
) {
    vectorized!(simd, {
        // Local copies stay in registers, since the compiler knows that stores can't alias them.
        let (fold, channels, source, target) = (fold, target.channels.len(), source, target);
        let Taps { ref rows, len, source_step, tap_step } = *taps;
        let rows = &rows[..];
        for_each_tile::<ROWS>(
            pixels,
            inlined!(|pixels| {
                let (mut starts, offsets) = ([source.as_ptr(); ROWS], targets(pixels));
                for (start, [source, _]) in starts.iter_mut().zip(pixels) {
                    *start = start.wrapping_add(*source);
                }
                for_each_vector(
                    channels,
                    inlined!(|channel: usize, width: usize| {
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
                        for total in &mut totals {
                            *total = fold.result(*total);
                        }
                        let channels = channel..channel + width;
                        // SAFETY: these are the target's pixels and channels, and pooling writes `f32`s.
                        unsafe {
                            if const { F::HAS_EPILOGUE } {
                                Accumulator::write(totals, channels, &offsets, target)
                            } else {
                                target.store(totals, channels, &offsets)
                            }
                        }
                    }),
                );
            }),
        );
    });
}
