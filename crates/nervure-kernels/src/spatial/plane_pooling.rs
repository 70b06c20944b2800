//! Pooling of channel-first images, with a lane for each pixel.
//!
//! It folds the taps in the same order as the channel-last kernel, so the bits are the same. A tap
//! in the padding is replaced by a value that changes nothing.

#![allow(unsafe_code)]

use std::hint::select_unpredictable;
use std::ops::Range;

use fearless_simd::prelude::*;
use nervure_tensor::Block;

use super::tiles::opaque;
use super::{Pooling, WindowAxis};
use crate::simd::{Hardware, Isa, LANES, Lanes, math, splat, store};

/// The rows of results that share the work of finding a tap.
const ROWS: usize = 4;

/// The most rows in a strip, whose source should stay in cache from one vector of columns to the next.
const MAX_STRIP: usize = 32;

/// Pooling of a dense stack of planes or of lines.
#[derive(Clone, Copy, Debug)]
pub struct PlanePooling {
    pooling: Pooling,
    vertical: WindowAxis,
    horizontal: WindowAxis,
}

impl PlanePooling {
    /// The limit on a window's taps, stride, dilation and padding along each axis.
    pub const MAX_SIZE: usize = 1 << 10;

    /// Whether windows may be this far apart along a row.
    pub fn has_stride(stride: usize) -> bool {
        matches!(stride, 1 | 2 | 4)
    }

    /// Plans `planes` planes, each of which has one or two axes.
    pub fn new(pooling: Pooling, planes: usize, axes: &[WindowAxis]) -> Self {
        let (vertical, horizontal) = match *axes {
            [horizontal] => (WindowAxis::pointwise(planes), horizontal),
            [vertical, horizontal] => (vertical, horizontal),
            _ => panic!("a plane has one or two axes"),
        };
        assert!(Self::has_stride(horizontal.stride));
        Self { pooling, vertical, horizontal }
    }

    /// Computes a block of the results, which are taken as a flat list.
    pub fn run(&self, isa: Isa, source: &[f32], target: Block<'_, f32>) {
        let Self { vertical, horizontal, .. } = *self;
        let (width, first, mut target) =
            (horizontal.output, target.span().start, target.into_slice());
        let (line, mut x) = (first / width, first % width);
        let (mut plane, mut y) = (line / vertical.output, line % vertical.output);
        // The first row whose windows reach past the bottom.
        let room = vertical.input as i64 + vertical.pads[0]
            - ((vertical.kernel - 1) * vertical.dilation) as i64;
        let inner_end = (room.max(0) as usize).div_ceil(vertical.stride).min(vertical.output);
        while !target.is_empty() {
            let columns = x..width.min(x + target.len());
            let (taps, padded) =
                (taps_within(vertical, y, [0; 2]), taps_within(vertical, y, vertical.pads));
            let rows = match x == 0 && taps.len() == vertical.kernel {
                true => (target.len() / width).min(inner_end - y).clamp(1, MAX_STRIP),
                false => 1,
            };
            let top = (y * vertical.stride + taps.start * vertical.dilation)
                .wrapping_sub(vertical.pads[0] as usize);
            let strip = Strip {
                plan: self,
                source,
                start: (plane * vertical.input).wrapping_add(top).wrapping_mul(horizontal.input),
                taps: taps.len(),
                counted: if self.pooling == Pooling::PaddedMean {
                    padded.len()
                } else {
                    taps.len()
                },
                first: x,
                rows,
            };
            let results;
            (results, target) = target.split_at_mut(rows * columns.len());
            with_token!(isa, simd => strip.run(simd, results));
            (x, y) = (0, y + rows);
            if y == vertical.output {
                (plane, y) = (plane + 1, 0);
            }
        }
    }
}

/// The taps of a window that lie in the source, once that is widened by `margins`.
#[inline(always)]
fn taps_within(axis: WindowAxis, position: usize, margins: [i64; 2]) -> Range<usize> {
    let first = (position * axis.stride) as i64 - axis.pads[0];
    let before = |bound: i64| match (bound - first).max(0) as u64 {
        distance if axis.dilation == 1 => distance.min(axis.kernel as u64) as usize,
        distance => distance.div_ceil(axis.dilation as u64).min(axis.kernel as u64) as usize,
    };
    before(-margins[0])..before(axis.input as i64 + margins[1])
}

/// Some rows of results that have the same rows of taps.
#[derive(Clone, Copy)]
struct Strip<'a> {
    plan: &'a PlanePooling,
    source: &'a [f32],
    /// Where the first row's first row of taps starts in the source.
    start: usize,
    /// The rows of taps in the source, and those that a mean counts.
    taps: usize,
    counted: usize,
    /// The first column of the results.
    first: usize,
    rows: usize,
}

impl Strip<'_> {
    fn run<S: Hardware>(&self, simd: S, results: &mut [f32]) {
        if const { S::IS_SCALAR } {
            return self.one_by_one(0..self.rows, 0..results.len() / self.rows, results);
        }
        match (self.plan.pooling == Pooling::Max, self.plan.horizontal.stride) {
            (true, 1) => self.fold::<S, true, 1>(simd, results),
            (true, 2) => self.fold::<S, true, 2>(simd, results),
            (true, _) => self.fold::<S, true, 4>(simd, results),
            (false, 1) => self.fold::<S, false, 1>(simd, results),
            (false, 2) => self.fold::<S, false, 2>(simd, results),
            (false, _) => self.fold::<S, false, 4>(simd, results),
        }
    }

    /// The distance in the source between the strip's rows, and between rows of taps.
    #[inline(always)]
    fn steps(&self) -> [usize; 2] {
        let PlanePooling { vertical, horizontal, .. } = self.plan;
        [vertical.stride, vertical.dilation].map(|rows| rows.saturating_mul(horizontal.input))
    }

    /// What a mean counts beyond the ends of a row.
    #[inline(always)]
    fn margins(&self) -> [i64; 2] {
        if self.plan.pooling == Pooling::PaddedMean { self.plan.horizontal.pads } else { [0; 2] }
    }

    #[inline(never)]
    fn fold<S: Hardware, const IS_MAX: bool, const STRIDE: usize>(
        &self,
        simd: S,
        results: &mut [f32],
    ) {
        vectorized!(simd, {
            let (Self { plan, source, start, taps, counted, first, rows }, results) =
                (*self, &mut *results);
            let WindowAxis { input, kernel, dilation, pads, .. } = plan.horizontal;
            let (width, [row_step, tap_step]) = (results.len() / rows, self.steps());
            let reach = (taps.saturating_sub(1).saturating_mul(tap_step))
                .saturating_add((kernel - 1) * dilation + LANES * STRIDE);
            let neutral = splat(simd, if IS_MAX { f32::NEG_INFINITY } else { 0.0 });
            // These are small enough to be exact, and a bound that isn't is far from all of them.
            let (firsts, spacing) =
                (Lanes::from_fn(simd, |lane| (lane * STRIDE) as f32), dilation as f32);
            // Adjacent taps come out of the same loads, `STRIDE` at a time.
            let groups = if STRIDE > 1 && dilation == 1 { kernel / STRIDE } else { 0 };
            for x in (0..width).step_by(LANES) {
                let left = ((first + x) * STRIDE) as i64 - pads[0];
                let within = inlined!(|places: Lanes<S>, [before, after]: [i64; 2]| {
                    places.simd_ge((-before - left) as f32)
                        & places.simd_lt((input as i64 + after - left) as f32)
                });
                let (mut count, mut places) = (splat(simd, 0.0), firsts);
                for _ in 0..if IS_MAX { 0 } else { kernel } {
                    count = within(places, self.margins()).select(count + counted as f32, count);
                    places += spacing;
                }
                for top in (0..rows).step_by(ROWS) {
                    // A short tile repeats its last row.
                    let mut offsets = [0; ROWS];
                    for (r, offset) in offsets.iter_mut().enumerate() {
                        *offset = (top + r).min(rows - 1) * row_step;
                    }
                    let corner = start.wrapping_add(left as usize).wrapping_add(offsets[0]);
                    let offsets = offsets.map(|offset| offset - top * row_step);
                    // Vectors overshoot into other rows, which mustn't take them out of the source.
                    if corner.saturating_add(offsets[ROWS - 1]).saturating_add(reach) > source.len()
                    {
                        self.one_by_one(
                            top..rows.min(top + ROWS),
                            x..width.min(x + LANES),
                            results,
                        );
                        continue;
                    }
                    let mut totals = [neutral; ROWS];
                    let mut add = inlined!(|at: usize, places: Lanes<S>, taps: usize| {
                        for (total, offset) in totals.iter_mut().zip(offsets) {
                            // SAFETY: the last tap of the last row was checked above.
                            let phases = unsafe {
                                load_phases::<S, STRIDE>(simd, source.as_ptr().add(at + offset))
                            };
                            for (tap, values) in phases.into_iter().enumerate().take(taps) {
                                let places = if tap == 0 { places } else { places + tap as f32 };
                                let values = within(places, [0; 2]).select(values, neutral);
                                *total = if IS_MAX {
                                    math::max(*total, values)
                                } else {
                                    *total + values
                                };
                            }
                        }
                    });
                    for row in 0..taps {
                        let (mut at, mut places) = (corner + row * tap_step, firsts);
                        for _ in 0..groups {
                            add(at, places, STRIDE);
                            (at, places) = (opaque(at + STRIDE), places + STRIDE as f32);
                        }
                        for _ in groups * STRIDE..kernel {
                            add(at, places, 1);
                            (at, places) = (opaque(at + dilation), places + spacing);
                        }
                    }
                    for (r, mut total) in (top..).zip(totals) {
                        if !IS_MAX && plan.pooling != Pooling::Sum {
                            // A window that lies wholly in the padding gives zero.
                            total /= math::at_least(count, 1.0);
                        }
                        if r < rows {
                            store(total, &mut results[r * width + x..(r + 1) * width]);
                        }
                    }
                }
            }
        });
    }

    /// Computes some of the results without vectors.
    #[inline(never)]
    fn one_by_one(&self, rows: Range<usize>, columns: Range<usize>, results: &mut [f32]) {
        let PlanePooling { pooling, horizontal, .. } = *self.plan;
        let (width, [row_step, tap_step]) = (results.len() / self.rows, self.steps());
        for x in columns {
            let [taps, counted] = [[0; 2], self.margins()]
                .map(|margins| taps_within(horizontal, self.first + x, margins));
            let left =
                ((self.first + x) * horizontal.stride).wrapping_sub(horizontal.pads[0] as usize);
            for r in rows.clone() {
                let mut total = if pooling == Pooling::Max { f32::NEG_INFINITY } else { 0.0 };
                for row in 0..self.taps {
                    let line = &self.source[self.start + r * row_step + row * tap_step..];
                    for tap in taps.clone() {
                        let value = line[left.wrapping_add(tap * horizontal.dilation)];
                        total = match pooling {
                            Pooling::Max => {
                                select_unpredictable((value > total) | value.is_nan(), value, total)
                            }
                            _ => total + value,
                        };
                    }
                }
                results[r * width + x] = match pooling {
                    Pooling::Max | Pooling::Sum => total,
                    _ => total / (self.counted * counted.len()).max(1) as f32,
                };
            }
        }
    }
}

/// Deals out 1, 2 or 4 vectors of elements: result `i` has every `STRIDE`th from element `i` on.
///
/// # Safety
///
/// That many must be readable from `start` on.
#[inline(always)]
unsafe fn load_phases<S: Hardware, const STRIDE: usize>(
    simd: S,
    start: *const f32,
) -> [Lanes<S>; STRIDE] {
    let mut phases = [splat(simd, 0.0); STRIDE];
    for (number, lanes) in phases.iter_mut().enumerate() {
        // SAFETY: the caller vouches for it.
        *lanes = Lanes::load_array_ref(simd, unsafe { &*start.add(number * LANES).cast() });
    }
    for _ in 0..STRIDE / 2 {
        let old = phases;
        for i in 0..STRIDE / 2 {
            (phases[i], phases[i + STRIDE / 2]) = old[2 * i].deinterleave(old[2 * i + 1]);
        }
    }
    phases
}
