//! [Winograd's convolution](Winograd) of bytes, for AVX2 without VNNI.
//!
//! There an exact product widens its bytes to 16 bits anyway, which leaves room for the points. The
//! filters' points are multiplied by four to make them whole, so the sums are those of the direct way.

#![allow(unsafe_code)]

use std::arch::x86_64::*;
use std::ops::Range;

use fearless_simd::{Avx2, Bytes, i16x16, i32x8, i32x16, prelude::*};

use super::Quantisation;
use super::convolution::write_sums;
use super::dot::Vnni;
use crate::simd::isa::{Isa, Token, vectorized};
use crate::simd::lanes::{LANES, load};
use crate::spatial::tiles::{Arithmetic, Groups, convolve};
use crate::spatial::winograd::{Samples, Sums};
use crate::spatial::{Band, ConvOutput, Filters, WindowAxis, Windows, Winograd};

const POINTS: usize = 16;

/// Fewer tiles than this don't repay reading 16 wide points in place of 9 bytes.
const FEWEST_TILES: usize = 6;

/// A convolution of bytes with 3 × 3 taps and a stride of 1.
#[derive(Clone, Copy, Debug)]
pub struct Int8Winograd {
    simd: Avx2,
    /// Its tiles.
    pub geometry: Winograd,
    filters: Filters,
}

impl Int8Winograd {
    /// Whether it beats the direct way, for a batch of images and filters that don't stride.
    pub fn is_faster(isa: Isa, batch: usize, slides: &[WindowAxis], filters: Filters) -> bool {
        matches!(isa.token, Token::Avx2(_))
            && Vnni::detect().is_none()
            && filters.suits_int8_winograd()
            && matches!(slides, [WindowAxis { kernel: 3, .. }, _])
            && Winograd::new(batch, slides, &[], filters).tiles() >= FEWEST_TILES
    }

    /// As [`Winograd::new`], where it [is quicker](Self::is_faster).
    pub fn new(
        isa: Isa,
        batch: usize,
        slides: &[WindowAxis],
        strides: &[isize],
        filters: Filters,
    ) -> Self {
        let Token::Avx2(simd) = isa.token else { panic!("it is only for AVX2") };
        Self { simd, geometry: Winograd::new(batch, slides, strides, filters), filters }
    }

    /// As [`Winograd::transform_input`], for codes less their zero point.
    pub fn transform_input(
        &self,
        source: &[u8],
        coding: Quantisation,
        tiles: Range<usize>,
        target: &mut [i16],
    ) {
        let flip = u8::from(coding.is_signed) << 7;
        let codes = Codes { simd: self.simd, flip, zero: i16::from(coding.zero_point ^ flip) };
        vectorized!(self.simd, self.geometry.samples::<_, 4>(codes, source, tiles, target));
    }

    /// Sums the products of turned samples and [points](Filters::pack_int8_winograd) into
    /// `[tiles, points * columns]`. The windows have one tap, and their strides count pairs.
    pub fn multiply(
        &self,
        windows: &Windows,
        pairs: &[i32],
        points: &[i32],
        target: &ConvOutput<'_>,
    ) {
        let (factors, columns) = (self.filters.in_channels / 2, self.filters.out_channels);
        let groups = Groups { count: POINTS, factors, factor_stride: 1, columns, lines: factors };
        convolve(self.simd, Pairs, (windows, groups), &|_| true, pairs, points, target);
    }

    /// As [`Winograd::transform_output`], for what [`Self::multiply`] wrote.
    pub fn transform_output(&self, band: &Band, sums: &[i32], target: &ConvOutput<'_>) {
        let (columns, fourfold) = (self.filters.out_channels, Fourfold(self.simd));
        let sums = (bytemuck::cast_slice(sums), [POINTS * columns, columns]);
        vectorized!(self.simd, self.geometry.sums::<_, 4>(fourfold, band, sums, target));
    }
}

#[derive(Clone, Copy)]
struct Codes {
    simd: Avx2,
    /// What makes a byte unsigned, and the zero point after that.
    flip: u8,
    zero: i16,
}

impl Samples for Codes {
    type Sample = u8;
    type Point = i16;
    type Vector = i16x16<Avx2>;

    #[inline(always)]
    fn zeros(self) -> Self::Vector {
        i16x16::splat(self.simd, 0)
    }

    #[inline(always)]
    fn load(self, samples: &[u8]) -> Self::Vector {
        let bytes = bytemuck::pod_read_unaligned(samples);
        // SAFETY: the token proves AVX2.
        let wide = unsafe {
            _mm256_cvtepu8_epi16(_mm_xor_si128(bytes, _mm_set1_epi8(self.flip.cast_signed())))
        };
        i16x16::simd_from(self.simd, wide) - self.zero
    }

    #[inline(always)]
    fn store(points: Self::Vector, target: &mut [i16]) {
        target.copy_from_slice(&points.to_array());
    }
}

/// Products of two `i16`s in each lane.
#[derive(Clone, Copy)]
struct Pairs;

impl Arithmetic<Avx2> for Pairs {
    type Factor = i32;
    type Lane = i32;
    type Lanes = i32x16<Avx2>;

    #[inline(always)]
    fn load(simd: Avx2, line: &[i32; LANES]) -> Self::Lanes {
        i32x16::load_array_ref(simd, line)
    }

    #[inline(always)]
    fn start(self, simd: Avx2, _: &[[i32; LANES]]) -> Self::Lanes {
        i32x16::splat(simd, 0)
    }

    #[inline(always)]
    fn add(self, simd: Avx2, sums: Self::Lanes, pair: i32, weights: Self::Lanes) -> Self::Lanes {
        let (pair, (low, high)) = (i32x8::splat(simd, pair).into(), weights.split());
        // SAFETY: the token proves AVX2.
        let (low, high) =
            unsafe { (_mm256_madd_epi16(pair, low.into()), _mm256_madd_epi16(pair, high.into())) };
        sums + i32x8::simd_from(simd, low).combine(i32x8::simd_from(simd, high))
    }

    #[inline(always)]
    fn low_half(sums: Self::Lanes) -> Self::Lanes {
        let (low, _) = sums.split();
        low.combine(low)
    }

    #[inline(always)]
    unsafe fn finish<const ROWS: usize>(
        sums: [Self::Lanes; ROWS],
        channels: Range<usize>,
        offsets: &[usize; ROWS],
        target: &ConvOutput<'_>,
    ) {
        // SAFETY: the caller vouches for it.
        unsafe { write_sums(sums, channels, offsets, target) };
    }
}

/// Sums that are four times the results.
#[derive(Clone, Copy)]
struct Fourfold(Avx2);

impl Sums for Fourfold {
    type Vector = i32x16<Avx2>;

    #[inline(always)]
    fn load(self, sums: &[f32]) -> Self::Vector {
        load(self.0, sums).bitcast()
    }

    #[inline(always)]
    unsafe fn write<const ROWS: usize>(
        mut results: [Self::Vector; ROWS],
        channels: Range<usize>,
        offsets: &[usize; ROWS],
        target: &ConvOutput<'_>,
    ) {
        for result in &mut results {
            *result >>= 2;
        }
        // SAFETY: the caller vouches for it.
        unsafe { write_sums(results, channels, offsets, target) };
    }
}
