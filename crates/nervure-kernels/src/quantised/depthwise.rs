//! The 3 × 3 depthwise convolution with a stride of 1, from int8 to int8, as small image models
//! have it.
//!
//! It works on one patch of the image and one vector of channels at a time. The patch is converted
//! to `f32` once, with its padding, so the inner loop has no bounds tests and its weights stay in
//! registers. The sums are small integers, so they are exact in any order.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::Quantisation;
use crate::simd::{Convert, Hardware, Isa, LANES, Lanes, load, splat};
use crate::spatial::output::for_each_vector_or_half;
use crate::spatial::{Epilogue, WindowAxis};
use nervure_tensor::Block;

const SIDE: usize = 3;

/// The most rows and columns in a patch, which then takes half of a small L1 cache.
const PITCH: usize = 16;

/// How many pixels go through each stage together, to hide the latency of the dependency chain.
const GROUP: usize = 6;

/// A patch has room for a window at any position below 256, so that no load needs a bounds check.
type Patch<S> = [Lanes<S>; 256 + (SIDE - 1) * (PITCH + 1)];

/// A forward depthwise convolution of a channel-last int8 image.
#[derive(Clone, Copy, Debug)]
pub struct Int8Depthwise {
    vertical: WindowAxis,
    horizontal: WindowAxis,
    /// The distance between the source's images, rows and pixels.
    strides: [usize; 3],
    /// The most rows and columns of results that come from one patch.
    tile: [usize; 2],
}

/// What all patches of a call share.
#[derive(Clone, Copy)]
pub struct DepthwiseOperands<'a> {
    /// The image.
    pub source: &'a [u8],
    /// The scale and the zero point of the image.
    pub source_quantisation: Quantisation,
    /// Integer weights as `f32`s, laid out by [`Filters::pack`](crate::spatial::Filters::pack).
    pub weights: &'a [f32],
    /// The epilogue, which must have no residual.
    pub epilogue: Epilogue<'a>,
    /// The scale and the zero point of the result.
    pub quantisation: Quantisation,
}

/// Some rows and columns of one image's result.
struct Tile {
    image: usize,
    rows: Range<usize>,
    columns: Range<usize>,
}

impl Int8Depthwise {
    /// Returns `None` for any other geometry. The image's channels must be adjacent.
    pub fn new(axes: &[WindowAxis], strides: &[isize]) -> Option<Self> {
        let (&[vertical, horizontal], &[image, row, pixel]) = (axes, strides) else { return None };
        let is_usual = |axis: WindowAxis| {
            matches!((axis.kernel, axis.stride, axis.dilation, axis.pads[0]), (SIDE, 1, 1, 0..=2))
                && axis.output > 0
        };
        if !is_usual(vertical) || !is_usual(horizontal) {
            return None;
        }
        // Tiles of nearly equal size avoid a narrow one at the end.
        let tile = [vertical, horizontal]
            .map(|axis| axis.output.div_ceil(axis.output.div_ceil(PITCH - SIDE + 1)));
        Some(Self {
            vertical,
            horizontal,
            strides: [image, row, pixel].map(isize::unsigned_abs),
            tile,
        })
    }

    /// Computes a block of the result, which has a row for each pixel and must have every channel.
    pub fn run(&self, isa: Isa, operands: DepthwiseOperands<'_>, target: Block<'_, u8>) {
        let (pixels, channels) = (target.rows(), target.size()[1]);
        let (target, width, height) =
            (target.into_slice(), self.horizontal.output, self.vertical.output);
        let DepthwiseOperands { source, source_quantisation, weights, epilogue, quantisation } =
            operands;
        let quantiser = epilogue.quantiser(quantisation);
        dispatch!(isa, simd => {
            let (mut patch, mut places) = ([splat(simd, 0.0); _], [Pixel::default(); PITCH * PITCH]);
            let mut next = pixels.start;
            while next < pixels.end {
                // A block may start and end within a row.
                let (line, first) = (next / width, next % width);
                let (image, top, end) = (line / height, line % height, width.min(first + pixels.end - next));
                let count = if end - first < width { 1 } else { (pixels.end - next) / width };
                let rows = top..height.min(top + count.min(self.tile[0]));
                for left in (first..end).step_by(self.tile[1]) {
                    let tile = Tile { image, rows: rows.clone(), columns: left..end.min(left + self.tile[1]) };
                    let places = self.places(&tile, channels, &mut places);
                    let (start, inside) = ((next - pixels.start + left - first) * channels, self.inside(&tile));
                    inside.clear_around(&mut patch);
                    for_each_vector_or_half(simd, channels, inlined!(|channel, len| {
                        self.widen(&inside, source, source_quantisation, channel, len, &mut patch);
                        let filters = ChannelFilters::load(simd, weights, epilogue, channel, len);
                        for group in places {
                            let quantised = quantiser.quantise(filters.apply(&patch, group));
                            for (quantised, place) in quantised.into_iter().zip(group) {
                                Convert::store_bytes(quantised, &mut target[start + channel + place.target..][..len]);
                            }
                        }
                    }));
                }
                next += rows.len() * (end - first);
            }
        });
    }

    /// Lists a tile's pixels in groups. A short last group is padded with copies of the last pixel.
    #[inline(always)]
    fn places<'a>(
        &self,
        tile: &Tile,
        channels: usize,
        list: &'a mut [Pixel],
    ) -> &'a [[Pixel; GROUP]] {
        let (width, count) = (tile.columns.len(), tile.rows.len() * tile.columns.len());
        for (y, line) in list[..count].chunks_mut(width).enumerate() {
            for (x, place) in line.iter_mut().enumerate() {
                let patch = y * PITCH + x;
                *place = Pixel { patch, target: (y * self.horizontal.output + x) * channels };
            }
        }
        let (last, list) = (list[count - 1], &mut list[..count.next_multiple_of(GROUP)]);
        list[count..].fill(last);
        list.as_chunks().0
    }

    #[inline(always)]
    fn inside(&self, tile: &Tile) -> Inside {
        let mut source = tile.image * self.strides[0];
        let axes = [
            (self.vertical, &tile.rows, self.strides[1]),
            (self.horizontal, &tile.columns, self.strides[2]),
        ];
        let [(rows, height), (columns, width)] = axes.map(|(axis, results, stride)| {
            let (first, pad) = (results.start, axis.pads[0] as usize);
            let reach = results.len() + SIDE - 1;
            source += first.saturating_sub(pad) * stride;
            (pad.saturating_sub(first)..(pad + axis.input).saturating_sub(first).min(reach), reach)
        });
        Inside {
            rows: if columns.is_empty() { 0..0 } else { rows },
            columns,
            size: [height, width],
            source,
        }
    }

    /// Fills a patch with `len` channels of the image, from `channel` on.
    #[inline(always)]
    fn widen<S: Hardware>(
        &self,
        inside: &Inside,
        source: &[u8],
        quantisation: Quantisation,
        channel: usize,
        len: usize,
        patch: &mut Patch<S>,
    ) {
        let (simd, [_, row_stride, pixel_stride]) = (patch[0].simd, self.strides);
        for (number, y) in inside.rows.clone().enumerate() {
            let mut at = inside.source + number * row_stride + channel;
            for pixel in &mut patch[y * PITCH..][inside.columns.clone()] {
                *pixel = quantisation.centred(simd, &source[at..at + len]);
                at += pixel_stride;
            }
        }
    }
}

/// Where a pixel's window starts in the patch, and where its result goes, from the tile's first.
#[derive(Clone, Copy, Default)]
struct Pixel {
    /// This is below 256, but a `u8` would add padding, which makes an array slow to clear.
    patch: usize,
    target: usize,
}

/// The part of a patch that isn't padding.
struct Inside {
    rows: Range<usize>,
    columns: Range<usize>,
    /// How many rows and columns of the patch are read.
    size: [usize; 2],
    /// Where its first pixel is in the image.
    source: usize,
}

impl Inside {
    #[inline(always)]
    fn clear_around<S: Hardware>(&self, patch: &mut Patch<S>) {
        let (zero, [height, width]) = (splat(patch[0].simd, 0.0), self.size);
        for (y, line) in patch.as_chunks_mut::<PITCH>().0[..height].iter_mut().enumerate() {
            let kept = if self.rows.contains(&y) { self.columns.clone() } else { 0..0 };
            for x in (0..kept.start).chain(kept.end..width) {
                line[x] = zero;
            }
        }
    }
}

/// The filters of one vector of channels.
struct ChannelFilters<S: Hardware> {
    taps: [Lanes<S>; SIDE * SIDE],
    /// The bias, the scale and the shift.
    epilogue_terms: [Lanes<S>; 3],
}

impl<S: Hardware> ChannelFilters<S> {
    #[inline(always)]
    fn load(simd: S, weights: &[f32], epilogue: Epilogue<'_>, channel: usize, len: usize) -> Self {
        let mut filters = Self {
            taps: [splat(simd, 0.0); _],
            epilogue_terms: [splat(simd, 0.0), splat(simd, 1.0), splat(simd, 0.0)],
        };
        let lines = weights[channel * SIDE * SIDE..][..SIDE * SIDE * LANES].as_chunks().0;
        for (tap, line) in filters.taps.iter_mut().zip(lines) {
            *tap = Lanes::load_array_ref(simd, line);
        }
        for (lanes, list) in
            filters.epilogue_terms.iter_mut().zip([epilogue.bias, epilogue.scale, epilogue.shift])
        {
            if let Some(list) = list {
                *lanes = load(simd, &list[channel..][..len]);
            }
        }
        filters
    }

    /// Computes the results of some pixels, before they are clamped and quantised.
    #[inline(always)]
    fn apply(&self, patch: &Patch<S>, group: &[Pixel; GROUP]) -> [Lanes<S>; GROUP] {
        let ([bias, scale, shift], mut sums) = (self.epilogue_terms, [self.taps[0]; GROUP]);
        for (number, &tap) in self.taps.iter().enumerate() {
            for (sum, place) in sums.iter_mut().zip(group) {
                let sample = patch[place.patch % 256 + number / SIDE * PITCH + number % SIDE];
                *sum = if number == 0 { sample * tap } else { sample.mul_add(tap, *sum) };
            }
        }
        for sum in &mut sums {
            *sum = (*sum + bias) * scale + shift;
        }
        sums
    }
}
