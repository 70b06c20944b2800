//! The 3×3 depthwise convolution with no stride, from bytes to bytes, as small image models have it.
//!
//! It takes a patch of the image a vector of channels at a time. The patch is widened once, with its
//! padding, so the sums need no test and their weights stay in registers. They are exact in any order.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::Quantisation;
use crate::simd::isa::{Isa, dispatch};
use crate::simd::lanes::{Hardware, LANES, Lanes, load, splat};
use crate::simd::narrow::Narrow;
use crate::spatial::output::for_each_vector_or_half;
use crate::spatial::{Epilogue, WindowAxis};
use nervure_tensor::Block;

const SIDE: usize = 3;

/// The most rows and columns in a patch, which then takes half of a small L1 cache.
const PITCH: usize = 16;

/// How many pixels go through each stage together, so that none waits for its last.
const GROUP: usize = 6;

/// It has room for a window at any place below 256, so that no load needs a check.
type Patch<S> = [Lanes<S>; 256 + (SIDE - 1) * (PITCH + 1)];

/// A forward depthwise convolution of a channel-last image of bytes.
#[derive(Clone, Copy, Debug)]
pub struct Int8Depthwise {
    down: WindowAxis,
    across: WindowAxis,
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
    /// Whole numbers, as [`Filters::pack`](crate::spatial::Filters::pack) has laid them out.
    pub weights: &'a [f32],
    /// It has no residual.
    pub epilogue: Epilogue<'a>,
    /// What the result's bytes stand for.
    pub quantisation: Quantisation,
}

/// Some rows and columns of one image's result.
struct Tile {
    image: usize,
    rows: Range<usize>,
    columns: Range<usize>,
}

impl Int8Depthwise {
    /// A kernel for this geometry, if it is the right one. The image's channels must be adjacent.
    pub fn new(slides: &[WindowAxis], strides: &[isize]) -> Option<Self> {
        let (&[down, across], &[image, row, pixel]) = (slides, strides) else { return None };
        let is_usual = |own: WindowAxis| {
            matches!((own.kernel, own.stride, own.dilation, own.pads[0]), (SIDE, 1, 1, 0..=2))
                && own.output > 0
        };
        if !is_usual(down) || !is_usual(across) {
            return None;
        }
        // Tiles of about one size leave no sliver at the end.
        let tile =
            [down, across].map(|own| own.output.div_ceil(own.output.div_ceil(PITCH - SIDE + 1)));
        Some(Self { down, across, strides: [image, row, pixel].map(isize::unsigned_abs), tile })
    }

    /// Computes a block of the result, which has a row for each pixel and must have every channel.
    pub fn run(&self, isa: Isa, operands: DepthwiseOperands<'_>, target: Block<'_, u8>) {
        let (pixels, channels) = (target.rows(), target.size()[1]);
        let (target, width, height) = (target.into_slice(), self.across.output, self.down.output);
        let DepthwiseOperands { source, source_quantisation, weights, epilogue, quantisation } =
            operands;
        let quantiser = epilogue.quantiser(quantisation);
        dispatch!(isa, simd => {
            let (mut patch, mut places) = ([splat(simd, 0.0); _], [Place::default(); PITCH * PITCH]);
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
                    for_each_vector_or_half(simd, channels, #[inline(always)] |channel, len| {
                        self.widen(&inside, source, source_quantisation, channel, len, &mut patch);
                        let filters = Vector::load(simd, weights, epilogue, channel, len);
                        for group in places {
                            let codes = quantiser.codes(filters.apply(&patch, group));
                            for (codes, place) in codes.into_iter().zip(group) {
                                Narrow::store_bytes(codes, &mut target[start + channel + place.target..][..len]);
                            }
                        }
                    });
                }
                next += rows.len() * (end - first);
            }
        });
    }

    /// Lists a tile's pixels. A short last group repeats its last.
    #[inline(always)]
    fn places<'a>(
        &self,
        tile: &Tile,
        channels: usize,
        list: &'a mut [Place],
    ) -> &'a [[Place; GROUP]] {
        let (width, count) = (tile.columns.len(), tile.rows.len() * tile.columns.len());
        for (y, line) in list[..count].chunks_mut(width).enumerate() {
            for (x, place) in line.iter_mut().enumerate() {
                let patch = y * PITCH + x;
                *place = Place { patch, target: (y * self.across.output + x) * channels };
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
            (self.down, &tile.rows, self.strides[1]),
            (self.across, &tile.columns, self.strides[2]),
        ];
        let [(rows, height), (columns, width)] = axes.map(|(slide, results, stride)| {
            let (first, pad) = (results.start, slide.pads[0] as usize);
            let reach = results.len() + SIDE - 1;
            source += first.saturating_sub(pad) * stride;
            (pad.saturating_sub(first)..(pad + slide.input).saturating_sub(first).min(reach), reach)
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
        coding: Quantisation,
        channel: usize,
        len: usize,
        patch: &mut Patch<S>,
    ) {
        let (simd, [_, row_stride, pixel_stride]) = (patch[0].simd, self.strides);
        for (number, y) in inside.rows.clone().enumerate() {
            let mut at = inside.source + number * row_stride + channel;
            for pixel in &mut patch[y * PITCH..][inside.columns.clone()] {
                *pixel = coding.centred(simd, &source[at..at + len]);
                at += pixel_stride;
            }
        }
    }
}

/// Where a pixel's window starts in the patch, and where its result goes, from the tile's first.
#[derive(Clone, Copy, Default)]
struct Place {
    /// It is below 256. A byte would leave a gap in the struct, which makes a list slow to clear.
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
struct Vector<S: Hardware> {
    taps: [Lanes<S>; SIDE * SIDE],
    /// The bias, the scale and the shift.
    lists: [Lanes<S>; 3],
}

impl<S: Hardware> Vector<S> {
    #[inline(always)]
    fn load(simd: S, weights: &[f32], epilogue: Epilogue<'_>, channel: usize, len: usize) -> Self {
        let mut own = Self {
            taps: [splat(simd, 0.0); _],
            lists: [splat(simd, 0.0), splat(simd, 1.0), splat(simd, 0.0)],
        };
        let lines = weights[channel * SIDE * SIDE..][..SIDE * SIDE * LANES].as_chunks().0;
        for (tap, line) in own.taps.iter_mut().zip(lines) {
            *tap = Lanes::load_array_ref(simd, line);
        }
        for (lanes, list) in
            own.lists.iter_mut().zip([epilogue.bias, epilogue.scale, epilogue.shift])
        {
            if let Some(list) = list {
                *lanes = load(simd, &list[channel..][..len]);
            }
        }
        own
    }

    /// The real results of some pixels.
    #[inline(always)]
    fn apply(&self, patch: &Patch<S>, group: &[Place; GROUP]) -> [Lanes<S>; GROUP] {
        let ([bias, scale, shift], mut sums) = (self.lists, [self.taps[0]; GROUP]);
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
