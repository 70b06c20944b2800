//! Convolution along one axis with no padding and few channels, as streaming audio models have.
//!
//! A layer is then so little work for a block of samples that the general kernel spends up to half
//! of its time on finding its pixels and taps. Here they are evenly spaced. It accumulates in the
//! same order, so the bits are the same.

#![allow(unsafe_code)]

use std::ops::Range;

use fearless_simd::{f32x8, prelude::*};

use super::output::Accumulator;
use super::tiles::opaque;
use super::{ConvOutput, Filters, WindowAxis};
use crate::pack::PANEL;
use crate::simd::{HALF, Hardware, Isa, Lanes, fma, splat};

/// With more output channels, tiles that span several panels are faster.
const MAX_CHANNELS: usize = 2 * PANEL;

/// The most lines in a panel, which then stays in the L1 cache.
const MAX_LINES: usize = 256;

/// A convolution from a strided `[batch, samples, channels]` source to a dense target.
#[derive(Clone, Copy, Debug)]
pub struct Narrow {
    filters: Filters,
    batch: usize,
    /// The samples of one signal's result.
    samples: usize,
    /// The distances in the source between signals, results, taps and channels.
    signal_stride: usize,
    sample_stride: usize,
    tap_stride: usize,
    channel_stride: usize,
    /// How many elements of the source it reaches.
    reach: usize,
}

impl Narrow {
    /// Plans a forward convolution, if this kernel suits it. The strides are the source's.
    pub fn new(
        batch: usize,
        axis: WindowAxis,
        strides: [usize; 3],
        filters: Filters,
    ) -> Option<Self> {
        let Filters { groups, in_channels, out_channels, taps, .. } = filters;
        let suits = groups == 1
            && axis.pads == [0, 0]
            && out_channels <= MAX_CHANNELS
            && taps.checked_mul(in_channels)? <= MAX_LINES
            && !filters.prefers_planes();
        suits.then_some(())?;
        let [signal_stride, stride, channel_stride] = strides;
        let sample_stride = stride.checked_mul(axis.stride)?;
        let tap_stride = stride.checked_mul(axis.dilation)?;
        let reach = [batch, axis.output, taps, in_channels]
            .into_iter()
            .zip([signal_stride, sample_stride, tap_stride, channel_stride])
            .try_fold(1usize, |reach, (count, stride)| {
                reach.checked_add(count.checked_sub(1)?.checked_mul(stride)?)
            })?;
        Some(Self {
            filters,
            batch,
            samples: axis.output,
            signal_stride,
            sample_stride,
            tap_stride,
            channel_stride,
            reach,
        })
    }

    /// Convolves `source` with weights that [`Filters::pack`] has laid out. The target must have
    /// every channel.
    pub fn run(&self, isa: Isa, source: &[f32], weights: &[f32], target: &ConvOutput<'_>) {
        let Filters { in_channels, out_channels, taps, .. } = self.filters;
        assert!(self.reach <= source.len() && target.channels == (0..out_channels));
        assert_eq!(target.size, [self.batch * self.samples, out_channels]);
        let (lines, pixels) = (taps * in_channels, target.pixels());
        for signal in pixels.start / self.samples..pixels.end.div_ceil(self.samples) {
            let first = signal * self.samples;
            let samples = pixels.start.saturating_sub(first)..self.samples.min(pixels.end - first);
            for (panel, channel) in (0..out_channels).step_by(PANEL).enumerate() {
                let strip = Strip {
                    narrow: self,
                    source: &source[signal * self.signal_stride..],
                    weights: &weights.as_chunks().0[panel * lines..][..lines],
                    channels: channel..out_channels.min(channel + PANEL),
                    samples: samples.clone(),
                    first,
                    target,
                };
                with_token!(isa, simd => strip.run(simd));
            }
        }
    }
}

/// One panel of some samples of one signal, which [`Narrow::run`] has checked.
struct Strip<'a> {
    narrow: &'a Narrow,
    source: &'a [f32],
    weights: &'a [[f32; PANEL]],
    channels: Range<usize>,
    samples: Range<usize>,
    /// The signal's first pixel in the target.
    first: usize,
    target: &'a ConvOutput<'a>,
}

impl Strip<'_> {
    #[inline(always)]
    fn run<S: Hardware>(&self, simd: S) {
        // Eight registers of sums hide the latency of an FMA.
        match (self.samples.len(), self.channels.len()) {
            (8.., ..=HALF) if const { S::ACCUMULATORS >= 6 } => self.tiles::<S, 8, true>(simd),
            (8.., _) if const { S::ACCUMULATORS >= 24 } => self.tiles::<S, 8, false>(simd),
            (4.., _) if const { S::ACCUMULATORS >= 6 } => self.tiles::<S, 4, false>(simd),
            _ => self.tiles::<S, 1, false>(simd),
        }
    }

    /// Covers the samples with tiles of `ROWS`. A half tile has at most half a vector of channels.
    #[inline(never)]
    fn tiles<S: Hardware, const ROWS: usize, const IS_HALF: bool>(&self, simd: S) {
        assert!(self.samples.len() >= ROWS);
        vectorized!(simd, {
            // Local copies stay in registers, since stores to the target can't alias them.
            let Narrow { filters, sample_stride, tap_stride, channel_stride, .. } = *self.narrow;
            let Self { source, weights, first, target, .. } = *self;
            let (channel, width) = (self.channels.start, self.channels.len());
            let (mut next, end) = (self.samples.start, self.samples.end);
            while next < end {
                // The last tile overlaps the one before it.
                let sample = next.min(end - ROWS);
                next += ROWS;
                let (mut starts, mut offsets) = ([source.as_ptr(); ROWS], [0; ROWS]);
                for r in 0..ROWS {
                    starts[r] = starts[r].wrapping_add((sample + r) * sample_stride);
                    offsets[r] = (first + sample + r) * filters.out_channels;
                }
                let mut sums = [splat(simd, 0.0); ROWS];
                let mut halves = [f32x8::splat(simd, 0.0); ROWS];
                let (mut rest, mut tap) = (weights, 0);
                while let Some((lines, later)) = rest.split_at_checked(filters.in_channels) {
                    let mut at = tap;
                    for line in lines {
                        for r in 0..ROWS {
                            // SAFETY: the source reaches the last channel of the last sample's taps.
                            let input = unsafe { *starts[r].add(at) };
                            if IS_HALF {
                                let weights = f32x8::from_slice(simd, &line[..HALF]);
                                halves[r] =
                                    S::fma_half(f32x8::splat(simd, input), weights, halves[r]);
                            } else {
                                let weights = Lanes::load_array_ref(simd, line);
                                sums[r] = fma(splat(simd, input), weights, sums[r]);
                            }
                        }
                        at = opaque(at.wrapping_add(channel_stride));
                    }
                    (rest, tap) = (later, tap.wrapping_add(tap_stride));
                }
                if IS_HALF {
                    for (sum, half) in sums.iter_mut().zip(halves) {
                        *sum = half.combine(half);
                    }
                }
                let whole = if IS_HALF { HALF } else { PANEL };
                // SAFETY: the samples and the channels are the block's.
                unsafe {
                    if width == whole {
                        Accumulator::write(sums, channel..channel + whole, &offsets, target);
                    } else {
                        let channels = channel..channel + width % whole;
                        Accumulator::write(sums, channels, &offsets, target);
                    }
                }
            }
        });
    }
}
