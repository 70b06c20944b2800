//! Convolution of bytes. A matrix product is the case of one tap.
//!
//! All of it is exact, modulo 2³². The kernel sums `(x - x_zero) * w`, by starting from the sums of
//! the weights that packing leaves. The weights' zero points, which are mostly 0, come off afterwards.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

use fearless_simd::{Bytes, i32x16, prelude::*};

use super::dot::{Dot, Usual, Wide};
use crate::pack::PANEL;
use crate::simd::isa::{Isa, dispatch, with_token};
use crate::simd::lanes::{Hardware, Lanes, load, splat};
use crate::spatial::output::{Format, for_each_vector};
use crate::spatial::tiles::{Arithmetic, Groups, convolve};
use crate::spatial::{ConvOutput, Filters, Windows};

/// A line that may saturate takes twice the work. Past this share of those, widening is quicker.
const MOST_SATURATING: f32 = 0.35;

/// A convolution of `u8`s with `i8`s, to a dense channel-last target.
///
/// The source is channel-last, with each group's channels padded to a multiple of four.
#[derive(Clone, Debug)]
pub struct Int8Convolution {
    /// Its geometry, with strides in fours of bytes. Every tap must lie in the source.
    pub windows: Windows,
    /// The sizes of its weights.
    pub filters: Filters,
    /// Whether its source has been through [`widen`], which is only for when [`Self::is_faster_widened`].
    pub is_widened: bool,
}

impl Int8Convolution {
    /// Whether the quickest products of this CPU would often saturate, with packed weights that may be
    /// known.
    pub fn is_faster_widened(isa: Isa, filters: Filters, weights: Option<&[i32]>) -> bool {
        let can_saturate = match isa.token {
            #[cfg(target_arch = "x86_64")]
            crate::simd::isa::Token::Avx2(_) => super::dot::Vnni::detect().is_none(),
            _ => false,
        };
        can_saturate
            && weights.is_none_or(|weights| filters.saturating_share(weights) > MOST_SATURATING)
    }

    /// Convolves `source`, less `zero`, with weights that [`Filters::pack_int8`] has laid out.
    pub fn run(&self, isa: Isa, source: &[u8], zero: u8, weights: &[i32], target: &ConvOutput<'_>) {
        let operands = (source, zero, weights);
        #[cfg(target_arch = "x86_64")]
        if let crate::simd::isa::Token::Avx2(simd) = isa.token {
            if self.is_widened {
                return self.run_with(simd, super::dot::Widened, operands, target);
            }
            if let Some(dot) = super::dot::Vnni::detect() {
                return self.run_with(simd, dot, operands, target);
            }
        }
        #[cfg(target_arch = "aarch64")]
        if let crate::simd::isa::Token::Neon(simd) = isa.token
            && let Some(dot) = super::dot::Signed::detect()
        {
            return self.run_with(simd, dot, operands, target);
        }
        with_token!(isa, simd => self.run_with(simd, Usual, operands, target));
    }

    fn run_with<S: Hardware, F: bytemuck::Pod, D: Dot<S, F>>(
        &self,
        simd: S,
        dot: D,
        (source, zero, weights): (&[u8], u8, &[i32]),
        target: &ConvOutput<'_>,
    ) {
        let groups = Groups {
            count: self.filters.groups,
            factors: self.filters.in_channels.div_ceil(4),
            factor_stride: 1,
            columns: self.filters.out_channels,
            lines: self.filters.packed_int8_shape()[2],
        };
        let quads = Quads { zero, dot, factors: PhantomData::<F> };
        let source = bytemuck::cast_slice(source);
        convolve(simd, quads, (&self.windows, groups), &|_| true, source, weights, target);
    }
}

/// Gives each four of bytes two words, once, which every panel would otherwise do for itself.
pub fn widen(isa: Isa, source: &[u8], target: &mut [u32]) {
    dispatch!(isa, _simd => {
        for (wide, &quad) in bytemuck::cast_slice_mut(target).iter_mut().zip(source.as_chunks().0) {
            *wide = Wide::new(quad);
        }
    });
}

/// Corrects the sums of `groups` groups for the weights' zero points, of which each channel has one.
/// `totals` has, for each pixel and group, the sum of its window of the source.
pub fn subtract_weight_zero_points(
    isa: Isa,
    groups: usize,
    zeros: &[i32],
    sums: &[i32],
    totals: &[i32],
    target: &mut [i32],
) {
    let columns = zeros.len() / groups;
    dispatch!(isa, _simd => {
        let lines = target.chunks_exact_mut(columns).zip(sums.chunks_exact(columns));
        for (((target, sums), zeros), total) in lines.zip(zeros.chunks_exact(columns).cycle()).zip(totals) {
            for ((result, sum), zero) in target.iter_mut().zip(sums).zip(zeros) {
                *result = sum.wrapping_sub(zero.wrapping_mul(*total));
            }
        }
    });
}

/// Passes the target's share of some sums through its epilogue. It must have every channel.
pub fn apply_epilogue(isa: Isa, sums: &[i32], target: &ConvOutput<'_>) {
    let [pixels, width] = target.size;
    assert_eq!((sums.len(), target.channels.len()), (pixels * width, width));
    dispatch!(isa, simd => {
        for offset in target.pixels().map(|pixel| pixel * width) {
            for_each_vector(width, #[inline(always)] |channel, len| {
                let sums = load(simd, bytemuck::cast_slice(&sums[offset + channel..][..len])).bitcast();
                // SAFETY: the pixel and the channels are the target's.
                unsafe { write_sums([sums], channel..channel + len, &[offset], target) };
            });
        }
    });
}

/// As [`ConvOutput::write`], which also says when it is safe.
#[inline(always)]
pub(super) unsafe fn write_sums<S: Hardware, const ROWS: usize>(
    sums: [i32x16<S>; ROWS],
    channels: Range<usize>,
    offsets: &[usize; ROWS],
    target: &ConvOutput<'_>,
) {
    let mut rows = [splat(sums[0].simd, 0.0); ROWS];
    if let Format::Sums = target.format {
        // A store doesn't look at the bits, so the floats' serves.
        for (row, sums) in rows.iter_mut().zip(sums) {
            *row = sums.bitcast();
        }
        // SAFETY: the caller vouches for it.
        return unsafe { target.store(rows, channels, offsets) };
    }
    for (row, sums) in rows.iter_mut().zip(sums) {
        *row = Lanes::float_from(sums);
    }
    // SAFETY: as above.
    unsafe { target.write(rows, channels, offsets) };
}

#[derive(Clone, Copy)]
struct Quads<D, F> {
    zero: u8,
    dot: D,
    factors: PhantomData<F>,
}

impl<S: Hardware, F: Copy, D: Dot<S, F>> Arithmetic<S> for Quads<D, F> {
    type Factor = F;
    type Lane = i32;
    type Lanes = i32x16<S>;

    const IS_CRAMPED: bool = D::IS_CRAMPED;

    #[inline(always)]
    fn load(simd: S, line: &[i32; PANEL]) -> i32x16<S> {
        i32x16::load_array_ref(simd, line)
    }

    #[inline(always)]
    fn start(self, simd: S, panel: &[[i32; PANEL]]) -> i32x16<S> {
        i32x16::load_array_ref(simd, &panel[panel.len() - 1])
            * (D::LOWERED_BY - i32::from(self.zero))
    }

    #[inline(always)]
    fn add(self, simd: S, sums: i32x16<S>, factors: F, weights: i32x16<S>) -> i32x16<S> {
        self.dot.dot(simd, sums, factors, weights)
    }

    #[inline(always)]
    unsafe fn split(
        end: *const [i32; PANEL],
        line: usize,
        weights: i32x16<S>,
    ) -> Option<[i32x16<S>; 2]> {
        // SAFETY: the caller vouches for the panel, which ends with its flags and its sums.
        let is_split = D::SATURATES && Filters::may_saturate(unsafe { &*end.sub(2) }, line);
        if is_split { Some([weights & 0x00ff_00ff, weights & !0x00ff_00ff]) } else { None }
    }

    #[inline(always)]
    fn low_half(sums: i32x16<S>) -> i32x16<S> {
        let (low, _) = sums.split();
        low.combine(low)
    }

    #[inline(always)]
    unsafe fn finish<const ROWS: usize>(
        sums: [i32x16<S>; ROWS],
        channels: Range<usize>,
        offsets: &[usize; ROWS],
        target: &ConvOutput<'_>,
    ) {
        // SAFETY: the caller vouches for it.
        unsafe { write_sums(sums, channels, offsets, target) };
    }
}
