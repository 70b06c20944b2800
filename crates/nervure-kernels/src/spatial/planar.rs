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
use crate::simd::{Hardware, Isa, LANES, Lanes, fma, splat};

/// Whether a region's pixels fill vectors.
pub(super) fn suits(region: &Region) -> bool {
    region.pixels.run_len() >= LANES && region.pixels.run_strides()[0] == 1
}

/// Whether two regions read the same pixels, as the phases of a transposed convolution may.
fn read_alike(a: &Region, b: &Region) -> bool {
    let pattern = |Region { starts, taps, .. }: &Region| {
        (starts[0], taps.rows[0].source, taps.len, taps.source_step, taps.tap_step)
    };
    std::ptr::eq(a, b)
        || (a.taps.rows.len() == 1
            && b.taps.rows.len() == 1
            && pattern(a) == pattern(b)
            && a.pixels == b.pixels)
}

/// The most columns in a tile.
const MAX_COLUMNS: usize = 4;

/// One of a group's output channels, in one region. A tile's columns share their loads.
#[derive(Clone, Copy)]
struct Column<'a> {
    region: &'a Region,
    channel: usize,
}

/// One group of a convolution.
pub(super) struct Planar<'a> {
    pub convolution: &'a Convolution,
    pub group: usize,
    pub source: &'a [f32],
    /// The group's one panel.
    pub weights: &'a [[f32; LANES]],
    /// Its format must be `f32`.
    pub target: &'a ConvOutput<'a>,
}

impl Planar<'_> {
    /// Computes the group's channels of some regions.
    ///
    /// # Safety
    ///
    /// Each region must be one of the convolution's that [`suits`], and the operands must have been
    /// checked against its windows. The same goes for the other methods, whose columns must read alike.
    pub unsafe fn run(&self, isa: Isa, regions: &mut dyn Iterator<Item = &Region>) {
        let channels = 0..self.convolution.filters.out_channels;
        let columns = |region| channels.clone().map(move |channel| Column { region, channel });
        let mut left = regions.flat_map(columns).peekable();
        while let Some(first) = left.next() {
            let (mut columns, mut count) = ([first; MAX_COLUMNS], 1);
            while let Some(next) =
                left.next_if(|next| count < MAX_COLUMNS && read_alike(first.region, next.region))
            {
                (columns[count], count) = (next, count + 1);
            }
            // SAFETY: the caller vouches for the regions.
            unsafe { with_token!(isa, simd => self.widest(simd, &columns[..count])) };
        }
    }

    unsafe fn widest<S: Hardware>(&self, simd: S, columns: &[Column<'_>]) {
        // SAFETY: the caller vouches for it.
        unsafe {
            match (const { S::ACCUMULATORS >= 24 }, columns.len()) {
                (true, 1) => self.columns::<S, 8, 1>(simd, columns),
                (true, 2) => self.columns::<S, 4, 2>(simd, columns),
                (true, _) => self.columns::<S, 4, 4>(simd, columns),
                (false, 1) => self.columns::<S, 4, 1>(simd, columns),
                (false, _) => self.columns::<S, 1, 4>(simd, columns),
            }
        }
    }

    /// Covers up to `COLUMNS` columns, `VECTORS` vectors of pixels at a time.
    #[inline(always)]
    unsafe fn columns<S: Hardware, const VECTORS: usize, const COLUMNS: usize>(
        &self,
        simd: S,
        columns: &[Column<'_>],
    ) {
        let Region { starts: [start, _], ref pixels, .. } = *columns[0].region;
        let (len, step) = (pixels.run_len(), pixels.run_strides()[1] as usize);
        // These offsets, counted from a region's first pixel, cover the block in each column.
        let (span, firsts) =
            (&self.target.span, columns.iter().map(|column| column.region.starts[1]));
        let (least, most) =
            firsts.fold((usize::MAX, 0), |(least, most), at| (at.min(least), at.max(most)));
        let (mut vectors, mut filled) = ([[start, 0]; VECTORS], 0);
        for ([source, target], within) in
            pixels.runs_within(span.start.saturating_sub(most)..span.end.saturating_sub(least))
        {
            // The last vector overlaps the one before it, so as not to read past the run.
            for at in within.step_by(LANES).map(|at| at.min(len - LANES)) {
                vectors[filled] = [start + source + at, target + at * step];
                filled = (filled + 1) % VECTORS;
                if filled == 0 {
                    // SAFETY: each vector lies in a run.
                    unsafe { self.tile::<S, VECTORS, COLUMNS>(simd, &vectors, columns) };
                }
            }
        }
        if filled > 0 {
            // SAFETY: as above. The vectors that are left over are computed a second time.
            unsafe { self.tile::<S, VECTORS, COLUMNS>(simd, &vectors, columns) };
        }
    }

    #[inline(never)]
    unsafe fn tile<S: Hardware, const VECTORS: usize, const COLUMNS: usize>(
        &self,
        simd: S,
        vectors: &[[usize; 2]; VECTORS],
        columns: &[Column<'_>],
    ) {
        let Convolution { filters, channel_stride, .. } = *self.convolution;
        let (Region { taps, pixels, .. }, channels) = (columns[0].region, filters.in_channels);
        let group = self.source.as_ptr().wrapping_add(self.group * channels * channel_stride);
        let starts = vectors.map(|[source, _]| group.wrapping_add(source));
        // Each column's weights lie a fixed distance from those for the first column's taps.
        let first_tap = |region: &Region| region.taps.rows.first().map_or(0, |row| row.tap);
        let weights: [*const f32; COLUMNS] = std::array::from_fn(|column| {
            let Column { region, channel } = *columns.get(column).unwrap_or(&columns[0]);
            let lines = self.weights.as_ptr().wrapping_add(first_tap(region) * channels);
            lines
                .wrapping_sub(first_tap(columns[0].region) * channels)
                .cast::<f32>()
                .wrapping_add(channel)
        });
        vectorized!(simd, {
            let (weights, starts) = (weights, starts);
            let mut sums = [[splat(simd, 0.0); VECTORS]; COLUMNS];
            for row in &taps.rows {
                for i in 0..taps.len {
                    let tap = row.tap.wrapping_add_signed(i as isize * taps.tap_step);
                    let (mut at, mut line) =
                        (row.source + i * taps.source_step, tap * channels * LANES);
                    for _ in 0..channels {
                        for (v, start) in starts.iter().enumerate() {
                            // SAFETY: the tap is in the source for each of the vector's pixels.
                            let values =
                                Lanes::load_array_ref(simd, unsafe { &*start.add(at).cast() });
                            for (sums, weights) in sums.iter_mut().zip(weights) {
                                // SAFETY: the column's tap is in the kernel, all of which the panel has.
                                sums[v] =
                                    fma(values, unsafe { *weights.wrapping_add(line) }, sums[v]);
                            }
                        }
                        (at, line) = (opaque(at + channel_stride), opaque(line + LANES));
                    }
                }
            }
            let step = pixels.run_strides()[1] as usize;
            for (sums, Column { region, channel }) in sums.into_iter().zip(columns) {
                let channel = self.group * filters.out_channels + channel;
                for (sums, [_, target]) in sums.into_iter().zip(vectors) {
                    self.write(sums, channel, region.starts[1] + target, step);
                }
            }
        });
    }

    /// Stores one channel of a vector of pixels, which lie `step` apart from `pixel` on in the target.
    #[inline(always)]
    fn write<S: Hardware>(&self, mut sums: Lanes<S>, channel: usize, pixel: usize, step: usize) {
        let Epilogue { bias, scale, shift, residual, bounds: [least, greatest] } =
            self.target.epilogue;
        let (span, target) = (&self.target.span, self.target.start.cast::<f32>());
        let start = pixel + channel;
        sums += bias.map_or(0.0, |bias| bias[channel]);
        // Multiplying by 1 and adding -0 change no bit.
        sums = sums * scale.map_or(1.0, |list| list[channel])
            + shift.map_or(-0.0, |list| list[channel]);
        if let Some(residual) = residual {
            sums +=
                Lanes::load_array(sums.simd, std::array::from_fn(|i| residual[start + i * step]));
        }
        let results = at_most(at_least(sums, least), greatest).to_array();
        if span.start <= start && start + (LANES - 1) * step < span.end {
            if step == 1 {
                // SAFETY: it lies in the span.
                return unsafe { target.add(start).cast::<[f32; LANES]>().write(results) };
            }
            for (lane, result) in results.into_iter().enumerate() {
                // SAFETY: as above.
                unsafe { *target.add(start + lane * step) = result };
            }
            return;
        }
        for (at, result) in (start..).step_by(step).zip(results) {
            if span.contains(&at) {
                // SAFETY: as above.
                unsafe { *target.add(at) = result };
            }
        }
    }
}
