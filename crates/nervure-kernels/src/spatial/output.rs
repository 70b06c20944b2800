//! A convolution's output block, and the epilogue that its accumulators go through.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::{Add, Range, Sub};
use std::slice::from_raw_parts_mut;

use bytemuck::Pod;
use fearless_simd::{Bytes, i32x16, prelude::*};

use crate::quantised::{Quantisation, Quantiser};
use crate::simd::math::{at_least, at_most};
use crate::simd::{HALF, Hardware, LANES, Lanes, load, load_part, prefetch, splat, store};
use nervure_tensor::Block;

/// A result with fewer elements is assumed to be in the L2 cache, and isn't prefetched.
const CACHED_LEN: usize = 64 << 10;

/// What is applied to the accumulators while they are in registers, in the order of the fields. It
/// gives the same bits as separate steps. With no bias, zero is added, so that the sign of a zero
/// result doesn't depend on whether padding was read or skipped.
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

    /// Prepares to clamp and quantise finite accumulators, after the rest of the epilogue.
    #[inline]
    pub(crate) fn quantiser(&self, quantisation: Quantisation) -> Quantiser {
        // With no early exit, the test is vectorised.
        let is_finite = |list: &[f32]| list.iter().fold(true, |all, x| all & x.is_finite());
        let mut lists = [self.bias, self.scale, self.shift].into_iter().flatten();
        quantisation.quantiser(self.bounds, self.residual.is_some() || !lists.all(is_finite))
    }
}

/// Exclusive access to a block of a channel-last result, which has a row for each pixel.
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
    F32,
    /// Int8 results. The quantiser applies the epilogue's bounds too.
    Quantised(Quantiser),
    /// `i32` accumulators, with no epilogue.
    Accumulators,
}

impl<'a> ConvOutput<'a> {
    /// An output of `f32` results.
    pub fn f32(block: &'a mut Block<'_, f32>, epilogue: Epilogue<'a>) -> Self {
        Self::new(block, epilogue, Format::F32)
    }

    /// An output of int8 results. The accumulators must be finite, as those of int8 inputs are.
    pub fn quantised(
        block: &'a mut Block<'_, u8>,
        epilogue: Epilogue<'a>,
        quantisation: Quantisation,
    ) -> Self {
        Self::new(block, epilogue, Format::Quantised(epilogue.quantiser(quantisation)))
    }

    /// An output of an int8 convolution's `i32` accumulators, with no epilogue.
    pub fn accumulators(block: &'a mut Block<'_, i32>) -> Self {
        Self::new(block, Epilogue::NONE, Format::Accumulators)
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

    /// This output, with as many adjacent pixels as fit in a vector taken as the channels of one. It
    /// must have every channel. The epilogue's lists are repeated in `lists`.
    pub(crate) fn widened<'b>(&'b self, lists: &'b mut [[f32; LANES]; 3]) -> ConvOutput<'b> {
        let (Epilogue { bias, scale, shift, .. }, width) = (self.epilogue, self.size[1]);
        let mut given = [bias, scale, shift].into_iter();
        let [bias, scale, shift] = lists.each_mut().map(|lanes| {
            let list = given.next().flatten()?;
            *lanes = std::array::from_fn(|lane| list[lane % width]);
            Some(&lanes[..])
        });
        ConvOutput {
            span: self.span.clone(),
            channels: 0..LANES / width * width,
            epilogue: Epilogue { bias, scale, shift, ..self.epilogue },
            borrows: PhantomData,
            ..*self
        }
    }

    /// The block's pixels.
    pub(crate) fn pixels(&self) -> Range<usize> {
        self.span.start / self.size[1].max(1)..self.span.end / self.size[1].max(1)
    }

    /// Prefetches what [`Accumulator::write`] will touch for `VECTORS` vectors of channels from
    /// `channel` on.
    #[inline(always)]
    pub(crate) fn fetch<const VECTORS: usize>(
        &self,
        channel: usize,
        offsets: impl IntoIterator<Item = usize>,
    ) {
        if matches!(self.format, Format::Quantised(_)) || self.size[0] * self.size[1] < CACHED_LEN {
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

    /// Applies the epilogue to up to 16 channels of the pixels at `offsets`, and stores them.
    ///
    /// # Safety
    ///
    /// The channels and the pixels must be the block's.
    #[inline(always)]
    unsafe fn write<S: Hardware, const ROWS: usize>(
        &self,
        mut sums: [Lanes<S>; ROWS],
        channels: Range<usize>,
        offsets: &[usize; ROWS],
    ) {
        // Borrowing loads only the fields that are used, which matters when K is small.
        let Epilogue { bias, scale, shift, residual, bounds } = &self.epilogue;
        let (simd, first, len) = (sums[0].simd, channels.start, width(&channels));
        let part = inlined!(|list: &[f32], offset: usize| {
            // SAFETY: `new` checked that each list has every channel, and the residual every pixel.
            unsafe { load_part(simd, list, offset + first, len) }
        });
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
        if let Format::Quantised(quantiser) = &self.format {
            for (quantised, offset) in quantiser.quantise(sums).into_iter().zip(offsets) {
                // SAFETY: the caller vouches for it.
                S::store_bytes(quantised, unsafe {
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
    /// As for [`Accumulator::write`], and the format mustn't be quantised.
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

/// A vector of any element type, for 16 channels.
pub(crate) trait Vector: Copy + Add<Output = Self> + Sub<Output = Self> {}

impl<V: Copy + Add<Output = V> + Sub<Output = V>> Vector for V {}

/// A vector of accumulators for 16 output channels, of `f32` or of `i32`.
pub(crate) trait Accumulator<S: Hardware>: Vector {
    /// One lane.
    type Lane: Pod;

    /// Loads up to 16 leading lanes. The others are zero.
    fn load(simd: S, lanes: &[Self::Lane]) -> Self;

    /// The low half twice, which lets the compiler drop all work on the high half.
    fn low_half(self) -> Self;

    /// Applies the target's epilogue and stores the results.
    ///
    /// # Safety
    ///
    /// The channels and the pixels must lie in the target's block.
    unsafe fn write<const ROWS: usize>(
        sums: [Self; ROWS],
        channels: Range<usize>,
        offsets: &[usize; ROWS],
        target: &ConvOutput<'_>,
    );
}

impl<S: Hardware> Accumulator<S> for Lanes<S> {
    type Lane = f32;

    #[inline(always)]
    fn load(simd: S, lanes: &[f32]) -> Self {
        load(simd, lanes)
    }

    #[inline(always)]
    fn low_half(self) -> Self {
        let (low, _) = self.split();
        low.combine(low)
    }

    #[inline(always)]
    unsafe fn write<const ROWS: usize>(
        sums: [Self; ROWS],
        channels: Range<usize>,
        offsets: &[usize; ROWS],
        target: &ConvOutput<'_>,
    ) {
        // SAFETY: the caller vouches for it.
        unsafe { shared_in_scalar_code!(S, target.write(sums, channels, offsets)) }
    }
}

impl<S: Hardware> Accumulator<S> for i32x16<S> {
    type Lane = i32;

    #[inline(always)]
    fn load(simd: S, lanes: &[i32]) -> Self {
        match lanes.first_chunk() {
            Some(whole) => Self::load_array_ref(simd, whole),
            None => simd.load_few(bytemuck::cast_slice(lanes)).bitcast(),
        }
    }

    #[inline(always)]
    fn low_half(self) -> Self {
        let (low, _) = self.split();
        low.combine(low)
    }

    #[inline(always)]
    unsafe fn write<const ROWS: usize>(
        sums: [Self; ROWS],
        channels: Range<usize>,
        offsets: &[usize; ROWS],
        target: &ConvOutput<'_>,
    ) {
        let mut rows = [splat(sums[0].simd, 0.0); ROWS];
        if let Format::Accumulators = target.format {
            // A store ignores the type of its lanes, so the one for `f32` serves.
            for (row, sums) in rows.iter_mut().zip(sums) {
                *row = sums.bitcast();
            }
            // SAFETY: the caller vouches for it.
            return unsafe { target.store(rows, channels, offsets) };
        }
        for (row, sums) in rows.iter_mut().zip(sums) {
            *row = Lanes::float_from(sums);
        }
        // SAFETY: as above. It is inlined even in scalar code, whose dot products then vectorise.
        unsafe { target.write(rows, channels, offsets) };
    }
}

/// The number of channels. Unlike `len`, it folds to a constant for `start..start + LANES`.
#[inline(always)]
fn width(channels: &Range<usize>) -> usize {
    channels.end.wrapping_sub(channels.start)
}

/// Visits the channels a vector at a time. Whole vectors get a specialised copy of `visit`.
#[inline(always)]
pub(crate) fn for_each_vector(channels: usize, mut visit: impl FnMut(usize, usize)) {
    for whole in 0..channels / LANES {
        visit(whole * LANES, LANES);
    }
    if !channels.is_multiple_of(LANES) {
        visit(channels / LANES * LANES, channels % LANES);
    }
}

/// As [`for_each_vector`], and also specialises a tail of half a vector where that is faster.
#[inline(always)]
pub(crate) fn for_each_vector_or_half<S: Hardware>(
    _: S,
    channels: usize,
    mut visit: impl FnMut(usize, usize),
) {
    let is_half = S::HALVES && channels % LANES == HALF;
    for_each_vector(
        if is_half { channels - HALF } else { channels },
        inlined!(|channel, len| visit(channel, len)),
    );
    if is_half {
        visit(channels - HALF, HALF);
    }
}
