//! Convolution from a channel-first source to a few output channels, with a lane for each pixel.
//!
//! A lane for each channel would leave most of a vector idle. Neighbouring pixels must be adjacent
//! in the source. It accumulates in the same order as the general kernel, so the bits are the same.

#![allow(unsafe_code)]

use fearless_simd::prelude::*;

use super::tiles::opaque;
use super::windows::Region;
use super::{ConvOutput, Convolution, Epilogue};
use crate::simd::math::{at_least, at_most};
use crate::simd::{Hardware, LANES, Lanes, fma, splat};

/// Whether a region's pixels fill vectors.
pub(super) fn suits(region: &Region) -> bool {
    region.pixels.run_len() >= LANES && region.pixels.run_strides()[0] == 1
}

/// One group of one region.
pub(super) struct Planar<'a> {
    pub convolution: &'a Convolution,
    pub region: &'a Region,
    pub group: usize,
    pub source: &'a [f32],
    /// The group's one panel.
    pub weights: &'a [[f32; LANES]],
    /// Its format must be `f32`.
    pub target: &'a ConvOutput<'a>,
}

impl Planar<'_> {
    /// Computes the group's channels of the region.
    ///
    /// # Safety
    ///
    /// The region must be one of the convolution's that [`suits`], and the source must have been
    /// checked against its windows. The same goes for the other methods.
    pub unsafe fn run<S: Hardware>(&mut self, simd: S) {
        let columns = self.convolution.filters.out_channels;
        for first in (0..columns).step_by(4) {
            // SAFETY: the caller vouches for it.
            unsafe {
                match (const { S::ACCUMULATORS >= 24 }, columns - first) {
                    (true, 1) => self.columns::<S, 8, 1>(simd, first),
                    (true, 2) => self.columns::<S, 4, 2>(simd, first),
                    (true, _) => self.columns::<S, 4, 4>(simd, first),
                    (false, 1) => self.columns::<S, 4, 1>(simd, first),
                    (false, _) => self.columns::<S, 1, 4>(simd, first),
                }
            }
        }
    }

    /// Covers up to `COLUMNS` channels from `first` on, `VECTORS` vectors of pixels at a time.
    #[inline(always)]
    unsafe fn columns<S: Hardware, const VECTORS: usize, const COLUMNS: usize>(
        &mut self,
        simd: S,
        first: usize,
    ) {
        let Region { starts, ref pixels, .. } = *self.region;
        let (len, step) = (pixels.run_len(), pixels.run_strides()[1] as usize);
        let (mut vectors, mut filled) = ([starts; VECTORS], 0);
        for ([source, target], within) in self.region.runs(self.target.span.clone()) {
            // The last vector overlaps the one before it, so as not to read past the run.
            for at in within.step_by(LANES).map(|at| at.min(len - LANES)) {
                vectors[filled] = [source + at, target + at * step];
                filled = (filled + 1) % VECTORS;
                if filled == 0 {
                    // SAFETY: each vector lies in a run.
                    unsafe { self.tile::<S, VECTORS, COLUMNS>(simd, &vectors, first) };
                }
            }
        }
        if filled > 0 {
            // SAFETY: as above. The vectors that are left over are computed a second time.
            unsafe { self.tile::<S, VECTORS, COLUMNS>(simd, &vectors, first) };
        }
    }

    #[inline(never)]
    unsafe fn tile<S: Hardware, const VECTORS: usize, const COLUMNS: usize>(
        &mut self,
        simd: S,
        vectors: &[[usize; 2]; VECTORS],
        first: usize,
    ) {
        let Convolution { filters, channel_stride, .. } = *self.convolution;
        let (taps, channels) = (&self.region.taps, filters.in_channels);
        let group = self.source.as_ptr().wrapping_add(self.group * channels * channel_stride);
        let starts = vectors.map(|[source, _]| group.wrapping_add(source));
        vectorized!(simd, {
            let (weights, first, starts) = (self.weights, first, starts);
            assert!(first <= LANES - COLUMNS);
            let mut sums = [[splat(simd, 0.0); VECTORS]; COLUMNS];
            for row in &taps.rows {
                for i in 0..taps.len {
                    let tap = row.tap.wrapping_add_signed(i as isize * taps.tap_step);
                    let mut at = row.source + i * taps.source_step;
                    for line in &weights[tap * channels..][..channels] {
                        for (v, start) in starts.iter().enumerate() {
                            // SAFETY: the tap is in the source for each of the vector's pixels.
                            let values =
                                Lanes::load_array_ref(simd, unsafe { &*start.add(at).cast() });
                            for (sums, &weight) in
                                sums.iter_mut().zip(&line[first..first + COLUMNS])
                            {
                                sums[v] = fma(values, weight, sums[v]);
                            }
                        }
                        at = opaque(at + channel_stride);
                    }
                }
            }
            for (sums, column) in sums.into_iter().zip(first..filters.out_channels) {
                for (sums, [_, target]) in sums.into_iter().zip(vectors) {
                    self.write(sums, self.group * filters.out_channels + column, *target);
                }
            }
        });
    }

    /// Stores one channel of the vector of pixels that starts at `pixel` in the target.
    #[inline(always)]
    fn write<S: Hardware>(&mut self, mut sums: Lanes<S>, channel: usize, pixel: usize) {
        let Epilogue { bias, scale, shift, residual, bounds: [least, greatest] } =
            self.target.epilogue;
        let (span, target) = (&self.target.span, self.target.start.cast::<f32>());
        let (start, step) = (pixel + channel, self.region.pixels.run_strides()[1] as usize);
        sums += bias.map_or(0.0, |bias| bias[channel]);
        // Multiplying by 1 and adding -0 change no bit.
        sums = sums * scale.map_or(1.0, |list| list[channel])
            + shift.map_or(-0.0, |list| list[channel]);
        if let Some(residual) = residual {
            sums +=
                Lanes::load_array(sums.simd, std::array::from_fn(|i| residual[start + i * step]));
        }
        let results = at_most(at_least(sums, least), greatest).to_array();
        if step == 1 && span.start <= start && start + LANES <= span.end {
            // SAFETY: it lies in the span.
            return unsafe { target.add(start).cast::<[f32; LANES]>().write(results) };
        }
        for (at, result) in (start..).step_by(step).zip(results) {
            if span.contains(&at) {
                // SAFETY: as above.
                unsafe { *target.add(at) = result };
            }
        }
    }
}
