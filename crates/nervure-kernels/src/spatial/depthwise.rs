//! Depthwise convolution that is 3 or 5 taps wide with a stride of 1 or 2, a row of pixels at a
//! time.
//!
//! Neighbouring windows overlap, so each input is loaded once for all the outputs that read it.
//! Taps are accumulated in the same order as in the general kernel, so the bits are the same.

#![allow(unsafe_code)]

use fearless_simd::prelude::*;

use super::output::{Accumulator, for_each_vector_or_half};
use super::tiles::opaque;
use super::{ConvOutput, WindowAxis};
use crate::quantised::Quantisation;
use crate::simd::{Hardware, Isa, LANES, Lanes, fma, load_part, splat};

/// A forward depthwise convolution along one or two axes.
#[derive(Clone, Copy, Debug)]
pub struct Depthwise {
    batch: usize,
    vertical: WindowAxis,
    horizontal: WindowAxis,
    /// The distance between the source's images, rows and pixels. Its channels are adjacent.
    strides: [usize; 3],
    channels: usize,
}

/// The source of a [`Depthwise`].
#[derive(Clone, Copy, Debug)]
pub enum DepthwiseInput<'a> {
    /// Real numbers.
    F32(&'a [f32]),
    /// Quantised values, from which the kernel subtracts the zero point.
    Quantised(&'a [u8], Quantisation),
}

impl Depthwise {
    /// A kernel for this geometry, if there is one. The strides are as for [`super::Windows::resize`].
    pub fn new(
        batch: usize,
        axes: &[WindowAxis],
        strides: &[isize],
        channels: usize,
    ) -> Option<Self> {
        let (vertical, horizontal, strides) = match (axes, strides) {
            (&[horizontal], &[image, pixel]) => {
                (WindowAxis::pointwise(1), horizontal, [image, 0, pixel])
            }
            (&[vertical, horizontal], &[image, row, pixel]) => {
                (vertical, horizontal, [image, row, pixel])
            }
            _ => return None,
        };
        let is_usual = matches!(
            (horizontal.kernel, horizontal.stride, horizontal.dilation),
            (3 | 5, 1 | 2, 1)
        );
        let is_small = |axis: WindowAxis| {
            axis.kernel.max(axis.stride).max(axis.dilation) < 64 && (0..64).contains(&axis.pads[0])
        };
        let is_filled = ![batch, vertical.input, horizontal.input, channels].contains(&0);
        (is_usual && is_small(vertical) && is_small(horizontal) && is_filled).then(|| Self {
            batch,
            vertical,
            horizontal,
            strides: strides.map(isize::unsigned_abs),
            channels,
        })
    }

    /// Convolves with weights that [`super::Filters::pack`] has laid out, for every channel.
    pub fn run(
        &self,
        isa: Isa,
        source: DepthwiseInput<'_>,
        weights: &[f32],
        target: &ConvOutput<'_>,
    ) {
        match source {
            DepthwiseInput::F32(floats) => self.run_on(isa, floats, floats.len(), weights, target),
            DepthwiseInput::Quantised(quantised, quantisation) => self.run_on(
                isa,
                QuantisedSource { quantised, quantisation },
                quantised.len(),
                weights,
                target,
            ),
        }
    }

    fn run_on<R: Source>(
        &self,
        isa: Isa,
        source: R,
        len: usize,
        weights: &[f32],
        target: &ConvOutput<'_>,
    ) {
        let Self { batch, vertical, horizontal, strides, channels } = *self;
        let sizes = [batch, vertical.input, horizontal.input].into_iter().zip(strides);
        let reach = sizes.map(|(size, stride)| (size - 1) as u128 * stride as u128).sum::<u128>();
        assert!(reach + channels as u128 <= len as u128);
        assert_eq!(
            (target.size, target.channels.len()),
            ([batch * vertical.output * horizontal.output, channels], channels)
        );
        assert_eq!(
            weights.len(),
            channels.next_multiple_of(LANES) * vertical.kernel * horizontal.kernel
        );

        let mut pixels = target.pixels();
        while !pixels.is_empty() {
            let (line, first) =
                (pixels.start / horizontal.output, pixels.start % horizontal.output);
            let top =
                (line % vertical.output * vertical.stride) as isize - vertical.pads[0] as isize;
            let taps_above = |y: isize| {
                usize::try_from(y - top)
                    .unwrap_or(0)
                    .div_ceil(vertical.dilation)
                    .min(vertical.kernel)
            };
            let (skipped, reached) = (taps_above(0), taps_above(vertical.input as isize));
            let y = top.wrapping_add_unsigned(skipped * vertical.dilation) as usize;
            let row = Row {
                horizontal,
                channels,
                source,
                steps: [vertical.dilation.wrapping_mul(strides[1]), strides[2]],
                lines: weights
                    .as_ptr()
                    .cast::<[f32; LANES]>()
                    .wrapping_add(skipped * horizontal.kernel),
                taps: vertical.kernel * horizontal.kernel,
                rows: reached - skipped,
                target,
                origin: (line / vertical.output * strides[0])
                    .wrapping_add(y.wrapping_mul(strides[1])),
                start: line * horizontal.output * channels,
                first,
                end: horizontal.output.min(first + pixels.len()),
            };
            // SAFETY: the operands were checked, and these pixels are the target's.
            unsafe {
                match (horizontal.kernel, horizontal.stride) {
                    (3, 1) => with_token!(isa, simd => row.cover::<_, 3, 1>(simd)),
                    (3, _) => with_token!(isa, simd => row.cover::<_, 3, 2>(simd)),
                    (_, 1) => with_token!(isa, simd => row.cover::<_, 5, 1>(simd)),
                    _ => with_token!(isa, simd => row.cover::<_, 5, 2>(simd)),
                }
            }
            pixels.start += row.end - first;
        }
    }
}

trait Source: Copy {
    /// # Safety
    ///
    /// That many elements must lie there.
    unsafe fn load<S: Hardware>(self, simd: S, at: usize, len: usize) -> Lanes<S>;
}

impl Source for &[f32] {
    #[inline(always)]
    unsafe fn load<S: Hardware>(self, simd: S, at: usize, len: usize) -> Lanes<S> {
        // SAFETY: the caller vouches for it.
        unsafe { load_part(simd, self, at, len) }
    }
}

#[derive(Clone, Copy)]
struct QuantisedSource<'a> {
    quantised: &'a [u8],
    quantisation: Quantisation,
}

impl Source for QuantisedSource<'_> {
    #[inline(always)]
    unsafe fn load<S: Hardware>(self, simd: S, at: usize, len: usize) -> Lanes<S> {
        // SAFETY: the caller vouches for it.
        let quantised = unsafe { std::slice::from_raw_parts(self.quantised.as_ptr().add(at), len) };
        self.quantisation.centred(simd, quantised)
    }
}

/// Pixels `first..end` of one row of the target.
#[derive(Clone, Copy)]
struct Row<'a, R> {
    horizontal: WindowAxis,
    channels: usize,
    source: R,
    /// Where the first row of taps inside the source starts, and how many rows are inside it.
    origin: usize,
    rows: usize,
    /// The distance between those rows, and between pixels.
    steps: [usize; 2],
    /// That row's weights for the first vector of channels. Each vector has `taps` lines.
    lines: *const [f32; LANES],
    taps: usize,
    target: &'a ConvOutput<'a>,
    /// Where the whole row starts in the target.
    start: usize,
    first: usize,
    end: usize,
}

/// Each method needs operands that have been checked, and its geometry's kernel and stride.
impl<R: Source> Row<'_, R> {
    /// A last tile overlaps the one before it, rather than going pixel by pixel.
    #[inline(always)]
    unsafe fn cover<S: Hardware, const TAPS: usize, const STRIDE: usize>(&self, simd: S) {
        let (mut next, len) = (self.first, self.end - self.first);
        while next < self.end {
            // SAFETY: each tile is no wider than the row.
            next = unsafe {
                if const { S::ACCUMULATORS >= 24 } && len >= 8 && self.end - next > 4 {
                    self.tiles::<S, TAPS, STRIDE, 8>(simd, next)
                } else if const { S::ACCUMULATORS > 1 } && len >= 4 && self.end - next > 1 {
                    self.tiles::<S, TAPS, STRIDE, 4>(simd, next)
                } else {
                    self.tiles::<S, TAPS, STRIDE, 1>(simd, next)
                }
            };
        }
    }

    /// Covers at least one tile from `next` on, and returns the pixel after the last.
    #[inline(never)]
    unsafe fn tiles<S: Hardware, const TAPS: usize, const STRIDE: usize, const WIDTH: usize>(
        &self,
        simd: S,
        next: usize,
    ) -> usize {
        vectorized!(simd, {
            // A local copy stays in registers, since the compiler knows that stores can't alias it.
            let (row, mut first) = (*self, next.min(self.end - WIDTH));
            let Self { horizontal, channels, .. } = row;
            let inner = horizontal.input.saturating_sub((WIDTH - 1) * STRIDE + TAPS - 1);
            while first + WIDTH <= row.end {
                let is_inner = (first * STRIDE).wrapping_sub(horizontal.pads[0] as usize) < inner;
                for_each_vector_or_half(
                    simd,
                    channels,
                    inlined!(|channel, len| {
                        // SAFETY: the tile lies in the row, and the channels are in range.
                        unsafe {
                            let sums = if const { WIDTH > 1 } && is_inner {
                                row.tile::<S, TAPS, STRIDE, WIDTH, true>(simd, first, channel, len)
                            } else {
                                row.tile::<S, TAPS, STRIDE, WIDTH, false>(simd, first, channel, len)
                            };
                            let (mut offsets, mut next) =
                                ([0; WIDTH], row.start + first * channels);
                            for offset in &mut offsets {
                                (*offset, next) = (next, opaque(next + channels));
                            }
                            Accumulator::write(sums, channel..channel + len, &offsets, row.target);
                        }
                    }),
                );
                first += WIDTH;
            }
            first
        })
    }

    /// Accumulates `WIDTH` pixels. An inner tile has no tap in the left or right padding.
    #[inline(always)]
    unsafe fn tile<
        S: Hardware,
        const TAPS: usize,
        const STRIDE: usize,
        const WIDTH: usize,
        const IS_INNER: bool,
    >(
        &self,
        simd: S,
        first: usize,
        channel: usize,
        len: usize,
    ) -> [Lanes<S>; WIDTH] {
        let Self { horizontal, steps: [row_step, pixel_stride], .. } = *self;
        let left = (first * STRIDE).wrapping_sub(horizontal.pads[0] as usize);
        let mut start =
            self.origin.wrapping_add(channel).wrapping_add(left.wrapping_mul(pixel_stride));
        let (mut sums, mut lines) =
            ([splat(simd, 0.0); WIDTH], self.lines.wrapping_add(channel / LANES * self.taps));
        for _ in 0..self.rows {
            let (mut at, mut weights) = (start, [sums[0]; TAPS]);
            for weights in &mut weights {
                // SAFETY: the row of taps is in the kernel, and the weights were checked.
                (*weights, lines) =
                    (Lanes::load_array_ref(simd, unsafe { &*lines }), lines.wrapping_add(1));
            }
            for_each_column::<TAPS, STRIDE, WIDTH>(inlined!(|x| {
                // A position before the source has wrapped, so one test covers both ends.
                if IS_INNER || left.wrapping_add(x) < horizontal.input {
                    // SAFETY: the pixel lies in the source, whose every channel was checked.
                    let samples = unsafe { self.source.load(simd, at, len) };
                    for (tap, &weights) in weights.iter().enumerate() {
                        if x >= tap
                            && (x - tap) % STRIDE == 0
                            && let Some(sum) = sums.get_mut((x - tap) / STRIDE)
                        {
                            *sum = fma(samples, weights, *sum);
                        }
                    }
                }
                at = opaque(at.wrapping_add(pixel_stride));
            }));
            start = opaque(start.wrapping_add(row_step));
        }
        sums
    }
}

/// Visits each input column that a tile reads, fully unrolled, since a loop would keep the
/// accumulators in memory. The `const` test drops unused columns before LLVM has to optimise them.
#[inline(always)]
fn for_each_column<const TAPS: usize, const STRIDE: usize, const WIDTH: usize>(
    mut visit: impl FnMut(usize),
) {
    macro_rules! each {
        ($($x:literal)+) => { $(if const { $x < (WIDTH - 1) * STRIDE + TAPS } { visit($x) })+ };
    }
    each!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18);
}
