//! Exact sums of products of bytes.

#![allow(unsafe_code)]

use bytemuck::{Pod, Zeroable};
use fearless_simd::{Fallback, i32x16, prelude::*};

use crate::simd::lanes::Hardware;

/// A way to multiply bytes, which takes four factors as an `F`.
pub trait Dot<S: Hardware, F = [u8; 4]>: Copy {
    /// What it takes off each factor first.
    const LOWERED_BY: i32 = 0;

    /// Whether it needs registers besides those of its operands.
    const IS_CRAMPED: bool = false;

    /// Whether it is exact only for lines that can't saturate, or that have half of each pair.
    const SATURATES: bool = false;

    /// Adds to each lane the products of its four `i8` weights with the four factors. Sums wrap.
    fn dot(self, simd: S, sums: i32x16<S>, factors: F, weights: i32x16<S>) -> i32x16<S>;
}

/// Four factors as 16-bit numbers. An array would be loaded whole, and split in scalar registers.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Wide {
    evens: i32,
    odds: i32,
}

impl Wide {
    #[inline(always)]
    pub fn new(factors: [u8; 4]) -> Self {
        let factors = i32::from_ne_bytes(factors);
        Self { evens: factors & 0x00ff_00ff, odds: (factors >> 8) & 0x00ff_00ff }
    }
}

/// The way that every CPU with an instruction set has.
#[derive(Clone, Copy)]
pub struct Usual;

#[inline]
fn plain(mut sums: [i32; 16], factors: [u8; 4], weights: [i32; 16]) -> [i32; 16] {
    for (sum, weights) in sums.iter_mut().zip(weights) {
        for (factor, weight) in factors.into_iter().zip(weights.to_ne_bytes()) {
            *sum = sum.wrapping_add(i32::from(factor) * i32::from(weight.cast_signed()));
        }
    }
    sums
}

macro_rules! plainly {
    ($set:ty) => {
        impl Dot<$set> for Usual {
            #[inline(always)]
            fn dot(
                self,
                simd: $set,
                sums: i32x16<$set>,
                factors: [u8; 4],
                weights: i32x16<$set>,
            ) -> i32x16<$set> {
                i32x16::load_array(simd, plain(sums.to_array(), factors, weights.to_array()))
            }
        }
    };
}

plainly!(Fallback);
#[cfg(target_arch = "aarch64")]
plainly!(fearless_simd::Neon);

#[cfg(target_feature = "simd128")]
mod wasm {
    use std::arch::wasm32::*;

    use fearless_simd::{WasmSimd128, i32x4, i32x16, prelude::*};

    impl super::Dot<WasmSimd128> for super::Usual {
        const IS_CRAMPED: bool = true;

        #[inline(always)]
        fn dot(
            self,
            simd: WasmSimd128,
            sums: i32x16<WasmSimd128>,
            factors: [u8; 4],
            weights: i32x16<WasmSimd128>,
        ) -> i32x16<WasmSimd128> {
            let (factors, (low, high)) =
                (u32x4_splat(u32::from_ne_bytes(factors)), weights.split());
            let (evens, odds) = (v128_and(factors, u16x8_splat(0xff)), u16x8_shr(factors, 8));
            let products = |weights: i32x4<WasmSimd128>| {
                let even = i32x4_dot_i16x8(evens, i16x8_shr(i16x8_shl(weights.into(), 8), 8));
                let odd = i32x4_dot_i16x8(odds, i16x8_shr(weights.into(), 8));
                i32x4::simd_from(simd, i32x4_add(even, odd))
            };
            let [(a, b), (c, d)] = [low.split(), high.split()];
            sums + products(a).combine(products(b)).combine(products(c).combine(products(d)))
        }
    }
}

#[cfg(target_arch = "aarch64")]
pub use arm::Signed;

#[cfg(target_arch = "aarch64")]
mod arm {
    use std::arch::aarch64::*;

    use fearless_simd::{Neon, i32x4, i32x16, prelude::*};

    use super::Dot;

    /// Proof of `sdot`, which nearly every core since 2018 has. Its factors are signed.
    #[derive(Clone, Copy)]
    pub struct Signed(());

    impl Signed {
        pub fn detect() -> Option<Self> {
            std::arch::is_aarch64_feature_detected!("dotprod").then_some(Self(()))
        }
    }

    impl Dot<Neon> for Signed {
        const LOWERED_BY: i32 = 128;

        #[inline(always)]
        fn dot(
            self,
            simd: Neon,
            sums: i32x16<Neon>,
            factors: [u8; 4],
            weights: i32x16<Neon>,
        ) -> i32x16<Neon> {
            let factors =
                i32x4::splat(simd, (u32::from_ne_bytes(factors) ^ 0x8080_8080).cast_signed());
            let add = std::convert::identity(
                #[inline(always)]
                |sums: i32x4<Neon>, weights: i32x4<Neon>| {
                    let mut sums: int32x4_t = sums.into();
                    // SAFETY: the instruction was detected. Its intrinsic isn't stable.
                    unsafe {
                        std::arch::asm!(
                            ".arch_extension dotprod",
                            "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
                            inout(vreg) sums, in(vreg) int32x4_t::from(weights), in(vreg) int32x4_t::from(factors),
                            options(pure, nomem, nostack, preserves_flags),
                        );
                    }
                    i32x4::simd_from(simd, sums)
                },
            );
            let ((sums_low, sums_high), (low, high)) = (sums.split(), weights.split());
            let [(a, b), (c, d), (p, q), (r, s)] =
                [sums_low.split(), sums_high.split(), low.split(), high.split()];
            add(a, p).combine(add(b, q)).combine(add(c, r).combine(add(d, s)))
        }
    }
}

#[cfg(target_arch = "x86_64")]
pub use x86::{Vnni, Widened};

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use fearless_simd::{Avx2, Avx512, i32x8, i32x16, prelude::*};

    impl super::Dot<Avx512> for super::Usual {
        #[inline(always)]
        fn dot(
            self,
            simd: Avx512,
            sums: i32x16<Avx512>,
            factors: [u8; 4],
            weights: i32x16<Avx512>,
        ) -> i32x16<Avx512> {
            let factors = i32x16::splat(simd, i32::from_ne_bytes(factors));
            // SAFETY: the token proves VNNI.
            unsafe { _mm512_dpbusd_epi32(sums.into(), factors.into(), weights.into()) }
                .simd_into(simd)
        }
    }

    /// It sums pairs of products in 16 bits.
    impl super::Dot<Avx2> for super::Usual {
        const IS_CRAMPED: bool = true;
        const SATURATES: bool = true;

        #[inline(always)]
        fn dot(
            self,
            simd: Avx2,
            sums: i32x16<Avx2>,
            factors: [u8; 4],
            weights: i32x16<Avx2>,
        ) -> i32x16<Avx2> {
            let factors = i32x8::splat(simd, i32::from_ne_bytes(factors)).into();
            let products = std::convert::identity(
                #[inline(always)]
                |weights: i32x8<Avx2>| {
                    // SAFETY: the token proves AVX2.
                    i32x8::simd_from(simd, unsafe {
                        let pairs = _mm256_maddubs_epi16(factors, weights.into());
                        _mm256_madd_epi16(pairs, _mm256_set1_epi16(1))
                    })
                },
            );
            let (low, high) = weights.split();
            sums + products(low).combine(products(high))
        }
    }

    /// Exact for any weights. It takes the even and the odd bytes in turn, as 16-bit numbers.
    #[derive(Clone, Copy)]
    pub struct Widened;

    impl super::Dot<Avx2, super::Wide> for Widened {
        const IS_CRAMPED: bool = true;

        #[inline(always)]
        fn dot(
            self,
            simd: Avx2,
            sums: i32x16<Avx2>,
            factors: super::Wide,
            weights: i32x16<Avx2>,
        ) -> i32x16<Avx2> {
            let evens = i32x8::splat(simd, factors.evens).into();
            let odds = i32x8::splat(simd, factors.odds).into();
            let products = std::convert::identity(
                #[inline(always)]
                |weights: i32x8<Avx2>| {
                    // SAFETY: the token proves AVX2.
                    i32x8::simd_from(simd, unsafe {
                        let even = _mm256_srai_epi16::<8>(_mm256_slli_epi16::<8>(weights.into()));
                        let odd = _mm256_srai_epi16::<8>(weights.into());
                        _mm256_add_epi32(
                            _mm256_madd_epi16(evens, even),
                            _mm256_madd_epi16(odds, odd),
                        )
                    })
                },
            );
            let (low, high) = weights.split();
            sums + products(low).combine(products(high))
        }
    }

    /// Proof of AVX-VNNI, which Intel's cores have had since Alder Lake, with or without AVX-512.
    #[derive(Clone, Copy)]
    pub struct Vnni(());

    impl Vnni {
        pub fn detect() -> Option<Self> {
            is_x86_feature_detected!("avxvnni").then_some(Self(()))
        }
    }

    impl super::Dot<Avx2> for Vnni {
        #[inline(always)]
        fn dot(
            self,
            simd: Avx2,
            sums: i32x16<Avx2>,
            factors: [u8; 4],
            weights: i32x16<Avx2>,
        ) -> i32x16<Avx2> {
            let factors = i32x8::splat(simd, i32::from_ne_bytes(factors)).into();
            let ((a, b), (low, high)) = (sums.split(), weights.split());
            // SAFETY: the token proves AVX2, and the instruction was detected.
            let (a, b) = unsafe {
                (add_dot(a.into(), factors, low.into()), add_dot(b.into(), factors, high.into()))
            };
            i32x8::simd_from(simd, a).combine(i32x8::simd_from(simd, b))
        }
    }

    /// The intrinsic wouldn't be inlined into code that is compiled for AVX2 alone.
    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn add_dot(mut sums: __m256i, factors: __m256i, weights: __m256i) -> __m256i {
        // SAFETY: the caller has detected the instruction.
        unsafe {
            std::arch::asm!(
                "{{vex}} vpdpbusd {0}, {1}, {2}",
                inout(ymm_reg) sums, in(ymm_reg) factors, in(ymm_reg) weights,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        sums
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::isa::{Isa, Token, with_token};

    const ANY: Weights = |lane| match lane {
        0 => [-128; 4],
        1 => [127; 4],
        2 => [127, -128, -128, 127],
        _ => bytemuck::cast((lane as i32).wrapping_mul(0x3d4d_51cb)),
    };

    const UNSATURATING: Weights = |lane| match lane {
        0 => [-128, 0, -64, -64],
        1 => [127, 1, 64, 64],
        2 => [127, -128, 5, 9],
        _ => ANY(lane).map(|weight| weight / 2),
    };

    type Weights = fn(usize) -> [i8; 4];

    /// A run takes only the best way that the CPU has, so the others are checked here.
    fn check<S: Hardware, F, D: Dot<S, F>>(
        (simd, dot): (S, D),
        prepare: fn([u8; 4]) -> F,
        weights: Weights,
    ) {
        let weights = std::array::from_fn(|lane| bytemuck::cast(weights(lane)));
        let totals = plain([0; 16], [1; 4], weights);
        for factors in [[0; 4], [255; 4], [255, 0, 128, 127], [1, 200, 33, 255]] {
            let sums = i32x16::load_array(simd, totals.map(|total| total * D::LOWERED_BY));
            let result = dot.dot(simd, sums, prepare(factors), i32x16::load_array(simd, weights));
            assert_eq!(result.to_array(), plain([0; 16], factors, weights));
        }
    }

    #[test]
    fn every_way_is_exact() {
        let keep = std::convert::identity;
        for isa in Isa::available() {
            with_token!(isa, simd => check((simd, Usual), keep, UNSATURATING));
            match isa.token {
                #[cfg(target_arch = "x86_64")]
                Token::Avx2(simd) => {
                    check((simd, Widened), Wide::new, ANY);
                    Vnni::detect().into_iter().for_each(|dot| check((simd, dot), keep, ANY));
                }
                #[cfg(target_arch = "aarch64")]
                Token::Neon(simd) => {
                    check((simd, Usual), keep, ANY);
                    Signed::detect().into_iter().for_each(|dot| check((simd, dot), keep, ANY));
                }
                _ => with_token!(isa, simd => check((simd, Usual), keep, ANY)),
            }
        }
    }
}
