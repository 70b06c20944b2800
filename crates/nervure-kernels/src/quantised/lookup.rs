//! An 8-bit lookup table, as quantised activations use.

#![allow(unsafe_code)]

use crate::simd::{Isa, Token};

/// Looks up each byte of the source, with the table in registers.
pub fn lookup(isa: Isa, table: &[u8; 256], source: &[u8], target: &mut [u8]) {
    assert_eq!(source.len(), target.len());
    let done = match isa.token {
        #[cfg(target_arch = "x86_64")]
        Token::Avx512(simd) => x86::by_quarters(simd, table, source, target),
        #[cfg(target_arch = "x86_64")]
        Token::Avx2(simd) => x86::by_sixteens(simd, table, source, target),
        #[cfg(target_arch = "aarch64")]
        Token::Neon(_) => each(source, target, |bytes| arm::look_up(table, bytes)),
        #[cfg(target_feature = "simd128")]
        Token::Simd128(_) => each(source, target, |bytes| wasm::look_up(table, bytes)),
        Token::Scalar(_) => 0,
    };
    each(&source[done..], &mut target[done..], |[byte]| [table[usize::from(byte)]]);
}

/// Maps whole chunks of `N` bytes, and returns how many bytes that covered.
#[inline(always)]
fn each<const N: usize>(
    source: &[u8],
    target: &mut [u8],
    map: impl Fn([u8; N]) -> [u8; N],
) -> usize {
    for (&from, to) in source.as_chunks().0.iter().zip(target.as_chunks_mut().0) {
        *to = map(from);
    }
    source.len() / N * N
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use bytemuck::cast;
    use fearless_simd::{Avx2, Avx512};

    use super::each;

    pub fn by_quarters(simd: Avx512, table: &[u8; 256], source: &[u8], target: &mut [u8]) -> usize {
        let look_up = inlined!(|mut bytes: [u8; 64]| {
            // SAFETY: the token proves VBMI, and each access is of 64 bytes.
            unsafe {
                let places = _mm512_loadu_si512(bytes.as_ptr().cast());
                let [a, b, c, d] = table.as_ptr().cast::<[__m512i; 4]>().read_unaligned();
                let low = _mm512_permutex2var_epi8(a, places, b);
                let high = _mm512_permutex2var_epi8(c, places, d);
                let found = _mm512_mask_blend_epi8(_mm512_movepi8_mask(places), low, high);
                _mm512_storeu_si512(bytes.as_mut_ptr().cast(), found);
            }
            bytes
        });
        vectorized!(simd, each(source, target, look_up))
    }

    pub fn by_sixteens(simd: Avx2, table: &[u8; 256], source: &[u8], target: &mut [u8]) -> usize {
        let look_up = inlined!(|bytes: [u8; 32]| {
            // SAFETY: the token proves the feature.
            unsafe {
                let (mut bytes, mut found) = (cast(bytes), _mm256_setzero_si256());
                for &sixteen in table.as_chunks::<16>().0 {
                    // An index outside these 16 entries gets its top bit set, which makes the
                    // shuffle give zero.
                    let places = _mm256_adds_epu8(bytes, _mm256_set1_epi8(0x70));
                    let entries = _mm256_broadcastsi128_si256(cast(sixteen));
                    found = _mm256_or_si256(found, _mm256_shuffle_epi8(entries, places));
                    bytes = _mm256_sub_epi8(bytes, _mm256_set1_epi8(16));
                }
                cast(found)
            }
        });
        vectorized!(simd, each(source, target, look_up))
    }
}

#[cfg(target_arch = "aarch64")]
mod arm {
    use std::arch::aarch64::*;

    #[inline(always)]
    pub fn look_up(table: &[u8; 256], mut bytes: [u8; 16]) -> [u8; 16] {
        // SAFETY: every 64-bit ARM has NEON, and each quarter has 64 bytes.
        unsafe {
            let (mut places, mut found) = (vld1q_u8(bytes.as_ptr()), vdupq_n_u8(0));
            for quarter in table.as_chunks::<64>().0 {
                found = vqtbx4q_u8(found, vld1q_u8_x4(quarter.as_ptr()), places);
                places = vsubq_u8(places, vdupq_n_u8(64));
            }
            vst1q_u8(bytes.as_mut_ptr(), found);
        }
        bytes
    }
}

#[cfg(target_feature = "simd128")]
mod wasm {
    use std::arch::wasm32::*;

    #[inline(always)]
    pub fn look_up(table: &[u8; 256], mut bytes: [u8; 16]) -> [u8; 16] {
        // SAFETY: each access is of 16 bytes, and needs no alignment.
        unsafe {
            let (mut places, mut found) = (v128_load(bytes.as_ptr().cast()), u8x16_splat(0));
            for sixteen in table.as_chunks::<16>().0 {
                // An index above 15 gives zero.
                found = v128_or(found, u8x16_swizzle(v128_load(sixteen.as_ptr().cast()), places));
                places = u8x16_sub(places, u8x16_splat(16));
            }
            v128_store(bytes.as_mut_ptr().cast(), found);
        }
        bytes
    }
}
