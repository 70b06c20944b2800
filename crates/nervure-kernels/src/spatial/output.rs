//! Where a convolution's sums go, and what is done to them on the way.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;
use std::slice::from_raw_parts_mut;

use crate::quantised::{Quantisation, Quantiser};
use crate::simd::lanes::{HALF, Hardware, LANES, Lanes, load_part, splat, store};
use crate::simd::math::{at_least, at_most};
use crate::simd::prefetch::prefetch;
use nervure_tensor::Block;

/// A result with fewer elements is taken to be in the L2 cache.
const CACHED_LEN: usize = 64 << 10;

/// What is done to the sums while they are in registers, in this order. It gives the bits that
/// separate steps would. With no bias, zero is added, so that not even the sign of a zero shows
/// whether a tap read a zero or was left out.
#[derive(Clone, Copy, Debug)]
pub struct Epilogue<'a> {
    /// Added, with an element for each channel.
    pub bias: Option<&'a [f32]>,
    /// A factor for each channel.
    pub scale: Option<&'a [f32]>,
    /// Added, with an element for each channel.
    pub shift: Option<&'a [f32]>,
    /// Added, with the layout of the target.
    pub residual: Option<&'a [f32]>,
    /// The least and the greatest result. Neither is NaN.
    pub bounds: [f32; 2],
}

impl Epilogue<'_> {
    /// Leaves the sums as they are.
    pub const NONE: Self = Self {
        bias: None,
        scale: None,
        shift: None,
        residual: None,
        bounds: [f32::NEG_INFINITY, f32::INFINITY],
    };

    /// The way to quantise finite sums that have been through all of it but the bounds.
    #[inline]
    pub(crate) fn quantiser(&self, coding: Quantisation) -> Quantiser {
        // With no early exit, the test is vectorised.
        let is_finite = |list: &[f32]| list.iter().fold(true, |all, own| all & own.is_finite());
        let mut lists = [self.bias, self.scale, self.shift].into_iter().flatten();
        coding.quantiser(self.bounds, self.residual.is_some() || !lists.all(is_finite))
    }
}

/// Sole access to a block of a channel-last result, which has a row for each pixel.
#[derive(Debug)]
pub struct ConvOutput<'a> {
    pub(crate) size: [usize; 2],
    /// Where the block's pixels start and end among the result's elements.
    pub(crate) span: Range<usize>,
    pub(crate) channels: Range<usize>,
    pub(crate) epilogue: Epilogue<'a>,
    pub(crate) format: Format,
    /// Whether each of the bounds can change a result.
    is_bounded: [bool; 2],
    pub(crate) start: *mut u8,
    borrows: PhantomData<&'a mut [u8]>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Format {
    Floats,
    /// It applies the bounds too.
    Codes(Quantiser),
    /// Sums of integers, as they are.
    Sums,
}

impl<'a> ConvOutput<'a> {
    /// For real results.
    pub fn f32(block: &'a mut Block<'_, f32>, epilogue: Epilogue<'a>) -> Self {
        Self::new(block, epilogue, Format::Floats)
    }

    /// For results that are quantised. Their sums must be finite, as those of bytes are.
    pub fn quantised(
        block: &'a mut Block<'_, u8>,
        epilogue: Epilogue<'a>,
        coding: Quantisation,
    ) -> Self {
        Self::new(block, epilogue, Format::Codes(epilogue.quantiser(coding)))
    }

    /// For the bare sums of a convolution of bytes.
    pub fn accumulators(block: &'a mut Block<'_, i32>) -> Self {
        Self::new(block, Epilogue::NONE, Format::Sums)
    }

    fn new<T>(block: &'a mut Block<'_, T>, epilogue: Epilogue<'a>, format: Format) -> Self {
        let (size @ [pixels, width], Epilogue { bias, scale, shift, residual, .. }) =
            (block.size(), epilogue);
        assert!([bias, scale, shift].iter().flatten().all(|list| list.len() == width));
        assert!(residual.is_none_or(|residual| residual.len() == pixels * width));
        let (span, channels, start) = (block.span(), block.columns(), block.matrix().cast());
        let is_bounded =
            [epilogue.bounds[0] > f32::NEG_INFINITY, epilogue.bounds[1] < f32::INFINITY];
        Self { size, span, channels, epilogue, format, is_bounded, start, borrows: PhantomData }
    }

    /// Its pixels.
    pub(crate) fn pixels(&self) -> Range<usize> {
        self.span.start / self.size[1].max(1)..self.span.end / self.size[1].max(1)
    }

    /// Starts fetching what [`Self::write`] will touch of some vectors of channels, from `channel` on.
    #[inline(always)]
    pub(crate) fn fetch<const VECTORS: usize>(
        &self,
        channel: usize,
        offsets: impl IntoIterator<Item = usize>,
    ) {
        if matches!(self.format, Format::Codes(_)) || self.size[0] * self.size[1] < CACHED_LEN {
            return;
        }
        for offset in offsets {
            for at in (0..VECTORS).map(|vector| offset + channel + vector * LANES) {
                prefetch::<2, _>(self.start.cast::<f32>().wrapping_add(at));
                if let Some(residual) = self.epilogue.residual {
                    prefetch::<2, _>(residual.as_ptr().wrapping_add(at));
                }
            }
        }
    }

    /// Finishes and stores some channels, at most a vector of them, of the pixels at `offsets`.
    ///
    /// # Safety
    ///
    /// The channels and the pixels must be the block's.
    #[inline(always)]
    pub(crate) unsafe fn write<S: Hardware, const ROWS: usize>(
        &self,
        mut sums: [Lanes<S>; ROWS],
        channels: Range<usize>,
        offsets: &[usize; ROWS],
    ) {
        // By reference, so that a shallow tile loads only what it uses.
        let Epilogue { bias, scale, shift, residual, bounds } = &self.epilogue;
        let (simd, first, len) = (sums[0].simd, channels.start, width(&channels));
        let part = std::convert::identity(
            #[inline(always)]
            |list: &[f32], offset: usize| {
                // SAFETY: `new` checked that each list has every channel, and the residual every pixel.
                unsafe { load_part(simd, list, offset + first, len) }
            },
        );
        let bias = if let Some(bias) = bias { part(bias, 0) } else { splat(simd, 0.0) };
        for sum in &mut sums {
            *sum += bias;
        }
        if let Some(scale) = scale {
            let scale = part(scale, 0);
            for sum in &mut sums {
                *sum *= scale;
            }
        }
        if let Some(shift) = shift {
            let shift = part(shift, 0);
            for sum in &mut sums {
                *sum += shift;
            }
        }
        if let Some(residual) = residual {
            for (sum, &offset) in sums.iter_mut().zip(offsets) {
                *sum += part(residual, offset);
            }
        }
        if let Format::Codes(quantiser) = &self.format {
            for (codes, offset) in quantiser.codes(sums).into_iter().zip(offsets) {
                // SAFETY: the caller vouches for it.
                S::store_bytes(codes, unsafe {
                    from_raw_parts_mut(self.start.add(offset + first), len)
                });
            }
            return;
        }
        if self.is_bounded[0] {
            for sum in &mut sums {
                *sum = at_least(*sum, bounds[0]);
            }
        }
        if self.is_bounded[1] {
            for sum in &mut sums {
                *sum = at_most(*sum, bounds[1]);
            }
        }
        // SAFETY: the caller vouches for the place, and the other formats have four bytes.
        unsafe { self.store(sums, channels, offsets) }
    }

    /// Stores results as they are.
    ///
    /// # Safety
    ///
    /// As for [`Self::write`], and the target mustn't be one of codes.
    #[inline(always)]
    pub(crate) unsafe fn store<S: Hardware, const ROWS: usize>(
        &self,
        rows: [Lanes<S>; ROWS],
        channels: Range<usize>,
        offsets: &[usize; ROWS],
    ) {
        let start = self.start.cast::<f32>().wrapping_add(channels.start);
        for (row, &offset) in rows.into_iter().zip(offsets) {
            // SAFETY: the caller vouches for it.
            store(row, unsafe { from_raw_parts_mut(start.add(offset), width(&channels)) });
        }
    }
}

/// Unlike `len`, it is a constant for `start..start + LANES`, which might wrap.
#[inline(always)]
fn width(channels: &Range<usize>) -> usize {
    channels.end.wrapping_sub(channels.start)
}

/// Visits `channels` channels a vector at a time. Whole vectors get code of their own.
#[inline(always)]
pub(crate) fn for_each_vector(channels: usize, mut visit: impl FnMut(usize, usize)) {
    for whole in 0..channels / LANES {
        visit(whole * LANES, LANES);
    }
    if !channels.is_multiple_of(LANES) {
        visit(channels / LANES * LANES, channels % LANES);
    }
}

/// As [`for_each_vector`], with code of its own for a last half too, where that is less work.
#[inline(always)]
#[expect(clippy::redundant_closure, reason = "only a closure can be made to inline")]
pub(crate) fn for_each_vector_or_half<S: Hardware>(
    _: S,
    channels: usize,
    mut visit: impl FnMut(usize, usize),
) {
    let is_half = S::HALVES && channels % LANES == HALF;
    for_each_vector(
        if is_half { channels - HALF } else { channels },
        #[inline(always)]
        |channel, len| visit(channel, len),
    );
    if is_half {
        visit(channels - HALF, HALF);
    }
}
