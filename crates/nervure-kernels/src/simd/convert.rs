//! Loads and stores of vectors whose elements are 8-bit integers or 16-bit floats in memory.

#![allow(unsafe_code)]

use fearless_simd::{Fallback, prelude::*, u32x16};

use crate::cast::widen_half;
use crate::simd::{LANES, Lanes};

/// An instruction set's widening loads and narrowing stores.
pub trait Convert: Simd {
    /// Widens 16 `f16`s.
    #[inline(always)]
    fn load_halves(self, halves: &[u16; LANES]) -> Lanes<Self> {
        Lanes::from_bits(u32x16::load_array(self, halves.map(widen_half)))
    }

    /// Widens 16 `bf16`s.
    #[inline(always)]
    fn load_brain_floats(self, values: &[u16; LANES]) -> Lanes<Self> {
        Lanes::from_bits(u32x16::load_array(self, values.map(u32::from)) << 16)
    }

    /// Widens up to 16 leading bytes. The lanes past the slice's end are zero.
    #[inline(always)]
    fn load_bytes(self, source: &[u8]) -> u32x16<Self> {
        u32x16::load_array(self, padded(source).map(u32::from))
    }

    /// Stores the low bytes of as many leading lanes as fit.
    #[inline(always)]
    fn store_bytes(lanes: u32x16<Self>, target: &mut [u8]) {
        store_leading(lanes.to_array().map(|lane| lane as u8), target);
    }
}

#[inline(always)]
fn padded(source: &[u8]) -> [u8; LANES] {
    match (source.first_chunk(), source.as_array()) {
        (Some(whole), _) => *whole,
        (_, Some(&half)) => u128::from(u64::from_le_bytes(half)).to_le_bytes(),
        _ => padded_slowly(source),
    }
}

#[inline(never)]
fn padded_slowly(source: &[u8]) -> [u8; LANES] {
    source.iter().rfold(0, |all, &byte| all << 8 | u128::from(byte)).to_le_bytes()
}

#[inline(always)]
fn store_leading(bytes: [u8; LANES], target: &mut [u8]) {
    match target.len() {
        LANES.. => target[..LANES].copy_from_slice(&bytes),
        8 => target.copy_from_slice(&bytes[..8]),
        len => target.copy_from_slice(&bytes[..len]),
    }
}

impl Convert for Fallback {}

#[cfg(target_arch = "aarch64")]
impl Convert for fearless_simd::Neon {}

#[cfg(target_feature = "simd128")]
impl Convert for fearless_simd::WasmSimd128 {}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use bytemuck::cast;
    use fearless_simd::{Avx2, Avx512, f32x8, prelude::*, u32x8, u32x16};

    use super::{Convert, LANES, Lanes, padded, store_leading};

    #[inline(always)]
    fn mask(len: usize) -> u16 {
        !(u32::MAX << len.min(LANES)) as u16
    }

    impl Convert for Avx512 {
        #[inline(always)]
        fn load_halves(self, halves: &[u16; LANES]) -> Lanes<Self> {
            // SAFETY: the token proves the feature. Only this form can read straight from memory.
            unsafe { _mm512_cvt_roundph_ps::<_MM_FROUND_CUR_DIRECTION>(cast(*halves)) }
                .simd_into(self)
        }

        #[inline(always)]
        fn load_brain_floats(self, values: &[u16; LANES]) -> Lanes<Self> {
            // SAFETY: the token proves the feature.
            unsafe {
                _mm512_castsi512_ps(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(cast(*values))))
            }
            .simd_into(self)
        }

        #[inline(always)]
        fn load_bytes(self, source: &[u8]) -> u32x16<Self> {
            // SAFETY: the token proves the feature, and the mask keeps to the slice.
            unsafe {
                _mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8(
                    mask(source.len()),
                    source.as_ptr().cast(),
                ))
            }
            .simd_into(self)
        }

        #[inline(always)]
        fn store_bytes(lanes: u32x16<Self>, target: &mut [u8]) {
            let (mask, start) = (mask(target.len()), target.as_mut_ptr().cast());
            // SAFETY: as for the load.
            unsafe { _mm_mask_storeu_epi8(start, mask, _mm512_cvtepi32_epi8(lanes.into())) };
        }
    }

    impl Convert for Avx2 {
        #[inline(always)]
        fn load_halves(self, halves: &[u16; LANES]) -> Lanes<Self> {
            let [low, high]: [__m128i; 2] = cast(*halves);
            // SAFETY: the token proves F16C too.
            let (low, high) = unsafe { (_mm256_cvtph_ps(low), _mm256_cvtph_ps(high)) };
            f32x8::simd_from(self, low).combine(f32x8::simd_from(self, high))
        }

        #[inline(always)]
        fn load_brain_floats(self, values: &[u16; LANES]) -> Lanes<Self> {
            let [low, high]: [__m128i; 2] = cast(*values);
            // SAFETY: the token proves the feature.
            let (low, high) = unsafe { (_mm256_cvtepu16_epi32(low), _mm256_cvtepu16_epi32(high)) };
            Lanes::from_bits(
                u32x8::simd_from(self, low).combine(u32x8::simd_from(self, high)) << 16,
            )
        }

        #[inline(always)]
        fn load_bytes(self, source: &[u8]) -> u32x16<Self> {
            let [low, high]: [i64; 2] = cast(padded(source));
            // SAFETY: the token proves the feature.
            let (low, high) = unsafe {
                (
                    _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(low)),
                    _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(high)),
                )
            };
            u32x8::simd_from(self, low).combine(u32x8::simd_from(self, high))
        }

        #[inline(always)]
        fn store_bytes(lanes: u32x16<Self>, target: &mut [u8]) {
            let (low, high) = (lanes & 0xff).split();
            // SAFETY: the token proves the feature.
            let bytes = unsafe {
                // The packs work within 128-bit halves, so the groups of four need reordering.
                let words = _mm256_packus_epi32(low.into(), high.into());
                let order = _mm256_setr_epi32(0, 4, 1, 5, 0, 0, 0, 0);
                _mm256_castsi256_si128(_mm256_permutevar8x32_epi32(
                    _mm256_packus_epi16(words, words),
                    order,
                ))
            };
            store_leading(cast(bytes), target);
        }
    }
}
