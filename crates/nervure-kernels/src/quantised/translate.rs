//! Replacing each byte by its entry in a table.

#![allow(unsafe_code)]

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::*;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

#[cfg(target_arch = "x86_64")]
use bytemuck::cast;

use crate::isa::{Isa, Token, vectorized};

/// Looks up each byte of the source, with the table in registers.
pub fn translate(isa: Isa, table: &[u8; 256], source: &[u8], target: &mut [u8]) {
    assert_eq!(source.len(), target.len());
    let done = match isa.token {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the token proves VBMI, and each access is of 64 bytes.
        Token::Avx512(simd) => vectorized!(
            simd,
            each::<64>(
                source,
                target,
                #[inline(always)]
                |mut bytes| unsafe {
                    let (places, quarters) = (
                        _mm512_loadu_si512(bytes.as_ptr().cast()),
                        table.as_ptr().cast::<__m512i>(),
                    );
                    let low = _mm512_permutex2var_epi8(
                        quarters.read_unaligned(),
                        places,
                        quarters.add(1).read_unaligned(),
                    );
                    let high = _mm512_permutex2var_epi8(
                        quarters.add(2).read_unaligned(),
                        places,
                        quarters.add(3).read_unaligned(),
                    );
                    _mm512_storeu_si512(
                        bytes.as_mut_ptr().cast(),
                        _mm512_mask_blend_epi8(_mm512_movepi8_mask(places), low, high),
                    );
                    bytes
                }
            )
        ),
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the token proves the feature.
        Token::Avx2(simd) => vectorized!(
            simd,
            each::<32>(
                source,
                target,
                #[inline(always)]
                |bytes| unsafe {
                    let (mut bytes, mut found) = (cast(bytes), _mm256_setzero_si256());
                    for &sixteen in table.as_chunks::<16>().0 {
                        // A byte that belongs to another sixteen gets its top bit set, and so finds zero.
                        let places = _mm256_adds_epu8(bytes, _mm256_set1_epi8(0x70));
                        found = _mm256_or_si256(
                            found,
                            _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(cast(sixteen)), places),
                        );
                        bytes = _mm256_sub_epi8(bytes, _mm256_set1_epi8(16));
                    }
                    cast(found)
                }
            )
        ),
        #[cfg(target_arch = "aarch64")]
        // SAFETY: the token proves the feature, and each quarter has 64 bytes.
        Token::Neon(simd) => vectorized!(
            simd,
            each::<16>(
                source,
                target,
                #[inline(always)]
                |mut bytes| unsafe {
                    let (mut places, mut found) = (vld1q_u8(bytes.as_ptr()), vdupq_n_u8(0));
                    for quarter in table.as_chunks::<64>().0 {
                        found = vqtbx4q_u8(found, vld1q_u8_x4(quarter.as_ptr()), places);
                        places = vsubq_u8(places, vdupq_n_u8(64));
                    }
                    vst1q_u8(bytes.as_mut_ptr(), found);
                    bytes
                }
            )
        ),
        Token::Scalar(simd) => {
            vectorized!(simd, each(source, target, |[byte]| [table[usize::from(byte)]]))
        }
    };
    each(&source[done..], &mut target[done..], |[byte]| [table[usize::from(byte)]]);
}

/// Maps whole runs of `N` bytes, and says how many bytes that was.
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
