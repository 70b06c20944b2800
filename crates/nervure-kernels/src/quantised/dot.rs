//! Exact sums of products of bytes.

#![allow(unsafe_code)]

use fearless_simd::{Fallback, i32x16, prelude::*};

use crate::lanes::Hardware;

/// An instruction set's way to multiply bytes.
pub trait Dot: Hardware {
    /// Adds to each lane the products of its four `i8` weights with the four factors. Sums wrap.
    #[inline(always)]
    fn dot(self, sums: i32x16<Self>, factors: [u8; 4], weights: i32x16<Self>) -> i32x16<Self> {
        i32x16::load_array(self, plain(sums.to_array(), factors, weights.to_array()))
    }
}

#[inline]
fn plain(mut sums: [i32; 16], factors: [u8; 4], weights: [i32; 16]) -> [i32; 16] {
    for (sum, weights) in sums.iter_mut().zip(weights) {
        for (factor, weight) in factors.into_iter().zip(weights.to_ne_bytes()) {
            *sum = sum.wrapping_add(i32::from(factor) * i32::from(weight.cast_signed()));
        }
    }
    sums
}

impl Dot for Fallback {}

#[cfg(target_arch = "aarch64")]
impl Dot for fearless_simd::Neon {}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use fearless_simd::{Avx2, Avx512, i32x8, i32x16, prelude::*};

    impl super::Dot for Avx512 {
        #[inline(always)]
        fn dot(self, sums: i32x16<Self>, factors: [u8; 4], weights: i32x16<Self>) -> i32x16<Self> {
            let factors = i32x16::splat(self, i32::from_ne_bytes(factors));
            // SAFETY: the token proves VNNI.
            unsafe { _mm512_dpbusd_epi32(sums.into(), factors.into(), weights.into()) }
                .simd_into(self)
        }
    }

    impl super::Dot for Avx2 {
        #[inline(always)]
        fn dot(self, sums: i32x16<Self>, factors: [u8; 4], weights: i32x16<Self>) -> i32x16<Self> {
            let (low, high) = weights.split();
            sums + products(factors, low).combine(products(factors, high))
        }
    }

    /// `vpmaddubsw` would saturate, so the even and the odd bytes are widened and go in turn.
    #[inline(always)]
    fn products(factors: [u8; 4], weights: i32x8<Avx2>) -> i32x8<Avx2> {
        let (simd, weights): (_, __m256i) = (weights.simd, weights.into());
        // SAFETY: the token proves the feature.
        unsafe {
            let factors = _mm256_set1_epi32(i32::from_ne_bytes(factors));
            let even = _mm256_madd_epi16(
                _mm256_and_si256(factors, _mm256_set1_epi16(0xff)),
                _mm256_srai_epi16::<8>(_mm256_slli_epi16::<8>(weights)),
            );
            let odd =
                _mm256_madd_epi16(_mm256_srli_epi16::<8>(factors), _mm256_srai_epi16::<8>(weights));
            _mm256_add_epi32(even, odd).simd_into(simd)
        }
    }
}
