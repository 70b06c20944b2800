//! Int8 [Winograd convolution](Winograd), for AVX2 without VNNI.
//!
//! On those CPUs an exact dot product widens its operands to 16 bits anyway, which leaves room for
//! the transforms. The transformed filters are multiplied by four to make them integers, so the
//! results are exactly those of direct convolution.

#![allow(unsafe_code)]

use std::arch::x86_64::*;
use std::ops::Range;

use fearless_simd::{Avx2, i16x16, i32x8, i32x16, prelude::*, u8x16};

use super::Quantisation;

use super::dot::{Vnni, by_halves};
use crate::simd::{Isa, LANES, Token};
use crate::spatial::tiles::{Arithmetic, Groups, convolve};
use crate::spatial::winograd::Products;
use crate::spatial::{Band, ConvOutput, Filters, WindowAxis, Windows, Winograd};

const POINTS: usize = 16;

/// With fewer tiles, reading 16 `i16` weights in place of 9 bytes costs more than Winograd saves.
const MIN_TILES: usize = 6;

/// An int8 convolution with 3 × 3 taps and a stride of 1.
#[derive(Clone, Copy, Debug)]
pub struct Int8Winograd {
    simd: Avx2,
    /// How the images are cut into tiles.
    pub geometry: Winograd,
    filters: Filters,
}

impl Int8Winograd {
    /// Whether it beats direct convolution for this batch of images. The stride must be 1.
    pub fn is_faster(isa: Isa, batch: usize, axes: &[WindowAxis], filters: Filters) -> bool {
        matches!(isa.token, Token::Avx2(_))
            && Vnni::detect().is_none()
            && filters.suits_int8_winograd()
            && matches!(axes, [WindowAxis { kernel: 3, .. }, _])
            && Winograd::new(batch, axes, &[], filters).tiles() >= MIN_TILES
    }

    /// As [`Winograd::new`]. Call it only if [`Self::is_faster`].
    pub fn new(
        isa: Isa,
        batch: usize,
        axes: &[WindowAxis],
        strides: &[isize],
        filters: Filters,
    ) -> Self {
        let Token::Avx2(simd) = isa.token else { panic!("it is only for AVX2") };
        Self { simd, geometry: Winograd::new(batch, axes, strides, filters), filters }
    }

    /// As [`Winograd::transform_input`], for quantised values minus their zero point.
    pub fn transform_input(
        &self,
        source: &[u8],
        quantisation: Quantisation,
        tiles: Range<usize>,
        target: &mut [i16],
    ) {
        let (simd, sign_flip) = (self.simd, quantisation.sign_flip());
        let zero_point = i16::from(quantisation.zero_point ^ sign_flip);
        let load = inlined!(move |inputs: &[u8]| {
            let bytes = u8x16::from_slice(simd, inputs) ^ sign_flip;
            // SAFETY: the token proves AVX2.
            i16x16::simd_from(simd, unsafe { _mm256_cvtepu8_epi16(bytes.into()) }) - zero_point
        });
        let store = inlined!(|points: i16x16<Avx2>, target: &mut [i16]| points.store_slice(target));
        let (geometry, zeros) = (&self.geometry, i16x16::splat(simd, 0));
        vectorized!(
            simd,
            geometry.transform_input_as::<_, _, _, 4>(source, tiles, target, zeros, load, store)
        );
    }

    /// Multiplies the transformed input by the [transformed filters](Filters::pack_int8_winograd),
    /// giving `[tiles, points * out_channels]`. The windows have one tap, and their strides count
    /// pairs of `i16`s.
    pub fn multiply(
        &self,
        windows: &Windows,
        pairs: &[i32],
        points: &[i32],
        target: &ConvOutput<'_>,
    ) {
        let (inputs, columns) = (self.filters.in_channels / 2, self.filters.out_channels);
        let groups = Groups { count: POINTS, inputs, input_stride: 1, columns, lines: inputs };
        convolve(self.simd, Int16Arithmetic, windows, groups, &|_| true, pairs, points, target);
    }

    /// As [`Winograd::transform_output`], for what [`Self::multiply`] wrote.
    pub fn transform_output(&self, band: &Band, sums: &[i32], target: &ConvOutput<'_>) {
        let columns = self.filters.out_channels;
        let sums = Products { sums, tile_stride: POINTS * columns, point_stride: columns };
        // The filters were multiplied by four.
        let scale = inlined!(|result: i32x16<Avx2>| result >> 2);
        vectorized!(
            self.simd,
            self.geometry.transform_output_as::<_, _, 4>(self.simd, band, sums, scale, target)
        );
    }
}

/// Dot products of two `i16`s in each lane.
#[derive(Clone, Copy)]
struct Int16Arithmetic;

impl Arithmetic<Avx2> for Int16Arithmetic {
    type Input = i32;

    type Lanes = i32x16<Avx2>;

    #[inline(always)]
    fn start(self, simd: Avx2, _: &[[i32; LANES]]) -> Self::Lanes {
        i32x16::splat(simd, 0)
    }

    #[inline(always)]
    fn add(self, sums: Self::Lanes, pair: i32, weights: Self::Lanes) -> Self::Lanes {
        let pair = i32x8::splat(sums.simd, pair).into();
        // SAFETY: the token proves AVX2.
        sums + by_halves(weights, inlined!(|weights| unsafe { _mm256_madd_epi16(pair, weights) }))
    }
}
