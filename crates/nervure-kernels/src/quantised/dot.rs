//! Exact `u8` × `i8` dot products, four to a lane, for each instruction set.

#![allow(unsafe_code)]

use bytemuck::{Pod, Zeroable};
use fearless_simd::{Fallback, i32x16, prelude::*};

use crate::simd::Hardware;

/// Sixteen accumulators, or sixteen lanes that each pack four `i8` weights.
type I32s<S> = i32x16<S>;

/// Four adjacent input channels.
pub type Quad = [u8; 4];

/// A dot-product instruction, or a sequence that emulates one. It takes four inputs as an `F`.
pub trait Dot<S: Hardware, F = Quad>: Copy {
    /// The offset that it subtracts from each input before multiplying.
    const INPUT_OFFSET: i32 = 0;

    /// Whether it needs temporary registers besides those of its operands.
    const NEEDS_TEMPORARIES: bool = false;

    /// Whether its 16-bit intermediates can saturate. It is then exact only for weights that
    /// packing has found safe, or that have one weight of each pair zeroed.
    const SATURATES: bool = false;

    /// Adds to each lane the products of its four `i8` weights with the four inputs. Sums wrap.
    fn dot(self, sums: I32s<S>, inputs: F, weights: I32s<S>) -> I32s<S>;

    /// Whether [`Self::dot_signed`] takes any `u8` weights, and not only those below 16.
    const TAKES_BYTES: bool = false;

    /// The same with the signs exchanged: `i8` inputs, and unsigned weights. Up to eight calls may come
    /// between [`Self::begin_signed`] and [`Self::end_signed`].
    #[inline(always)]
    fn dot_signed(self, partial: I32s<S>, inputs: i32, weights: I32s<S>) -> I32s<S>
    where
        Self: Dot<S>,
    {
        let shifted = (inputs.cast_unsigned() ^ 0x8080_8080).to_ne_bytes();
        let sums = <Self as Dot<S>>::dot(self, partial, shifted, weights);
        match <Self as Dot<S>>::INPUT_OFFSET {
            0 => sums - <Self as Dot<S>>::dot(self, i32x16::splat(sums.simd, 0), [128; 4], weights),
            _ => sums,
        }
    }

    /// The partial sums to start from, for totals that start at `start`.
    #[inline(always)]
    fn begin_signed(self, start: I32s<S>) -> I32s<S> {
        start
    }

    /// The totals of some partial sums.
    #[inline(always)]
    fn end_signed(self, partial: I32s<S>, _start: I32s<S>) -> I32s<S> {
        partial
    }
}

/// Four inputs widened to 16 bits. An array would be loaded whole and split in scalar registers.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Wide {
    evens: i32,
    odds: i32,
}

impl Wide {
    #[inline(always)]
    pub fn new(inputs: Quad) -> Self {
        let inputs = i32::from_ne_bytes(inputs);
        Self { evens: inputs & 0x00ff_00ff, odds: (inputs >> 8) & 0x00ff_00ff }
    }
}

/// The dot product that needs nothing beyond the instruction set's base features.
#[derive(Clone, Copy)]
pub struct Baseline;

#[inline]
fn plain(mut sums: [i32; 16], inputs: Quad, weights: [i32; 16]) -> [i32; 16] {
    for (sum, weights) in sums.iter_mut().zip(weights) {
        for (input, weight) in inputs.into_iter().zip(weights.to_ne_bytes()) {
            *sum = sum.wrapping_add(i32::from(input) * i32::from(weight.cast_signed()));
        }
    }
    sums
}

/// An instruction set whose baseline is [`plain`] code, which LLVM vectorises as it can.
trait Plain: Hardware {}

impl Plain for Fallback {}
#[cfg(target_arch = "aarch64")]
impl Plain for fearless_simd::Neon {}

impl<S: Plain> Dot<S> for Baseline {
    #[inline(always)]
    fn dot(self, sums: I32s<S>, inputs: Quad, weights: I32s<S>) -> I32s<S> {
        i32x16::load_array(sums.simd, plain(sums.to_array(), inputs, weights.to_array()))
    }
}

#[cfg(target_feature = "simd128")]
mod wasm {
    use std::arch::wasm32::*;

    use fearless_simd::{WasmSimd128 as Wasm, i32x4, prelude::*};

    use super::{Baseline, Dot, I32s, Quad};

    impl Dot<Wasm> for Baseline {
        const NEEDS_TEMPORARIES: bool = true;

        #[inline(always)]
        fn dot(self, sums: I32s<Wasm>, inputs: Quad, weights: I32s<Wasm>) -> I32s<Wasm> {
            let simd = sums.simd;
            let (inputs, (low, high)) = (u32x4_splat(u32::from_ne_bytes(inputs)), weights.split());
            let (evens, odds) = (v128_and(inputs, u16x8_splat(0xff)), u16x8_shr(inputs, 8));
            let products = |weights: i32x4<Wasm>| {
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
pub use arm::Sdot;

#[cfg(target_arch = "aarch64")]
mod arm {
    use std::arch::aarch64::*;

    use fearless_simd::{Neon, i32x4, prelude::*};

    use super::{Dot, I32s, Quad};

    /// Proof that the CPU has `sdot`, as nearly every core since 2018 does. It takes signed inputs.
    #[derive(Clone, Copy)]
    pub struct Sdot(());

    impl Sdot {
        pub fn detect() -> Option<Self> {
            std::arch::is_aarch64_feature_detected!("dotprod").then_some(Self(()))
        }
    }

    impl Dot<Neon> for Sdot {
        const INPUT_OFFSET: i32 = 128;

        #[inline(always)]
        fn dot(self, sums: I32s<Neon>, inputs: Quad, weights: I32s<Neon>) -> I32s<Neon> {
            let simd = sums.simd;
            let inputs =
                i32x4::splat(simd, (u32::from_ne_bytes(inputs) ^ 0x8080_8080).cast_signed());
            let add = inlined!(|sums: i32x4<Neon>, weights: i32x4<Neon>| {
                let mut sums: int32x4_t = sums.into();
                // SAFETY: the instruction was detected. Its intrinsic isn't stable.
                unsafe {
                    std::arch::asm!(
                        ".arch_extension dotprod",
                        "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
                        inout(vreg) sums, in(vreg) int32x4_t::from(weights), in(vreg) int32x4_t::from(inputs),
                        options(pure, nomem, nostack, preserves_flags),
                    );
                }
                i32x4::simd_from(simd, sums)
            });
            let ((sums_low, sums_high), (low, high)) = (sums.split(), weights.split());
            let [(a, b), (c, d), (p, q), (r, s)] =
                [sums_low.split(), sums_high.split(), low.split(), high.split()];
            add(a, p).combine(add(b, q)).combine(add(c, r).combine(add(d, s)))
        }
    }
}

#[cfg(target_arch = "x86_64")]
pub use x86::{Vnni, Widened, by_halves};

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use fearless_simd::{Avx2, Avx512, i32x8, i32x16, prelude::*};

    use super::{Baseline, Dot, I32s, Quad, Wide};

    impl Dot<Avx512> for Baseline {
        #[inline(always)]
        fn dot(self, sums: I32s<Avx512>, inputs: Quad, weights: I32s<Avx512>) -> I32s<Avx512> {
            let simd = sums.simd;
            let inputs = i32x16::splat(simd, i32::from_ne_bytes(inputs));
            // SAFETY: the token proves VNNI.
            unsafe { _mm512_dpbusd_epi32(sums.into(), inputs.into(), weights.into()) }
                .simd_into(simd)
        }

        const TAKES_BYTES: bool = true;

        #[inline(always)]
        fn dot_signed(
            self,
            sums: I32s<Avx512>,
            inputs: i32,
            weights: I32s<Avx512>,
        ) -> I32s<Avx512> {
            let inputs = i32x16::splat(sums.simd, inputs);
            // SAFETY: the token proves VNNI.
            unsafe { _mm512_dpbusd_epi32(sums.into(), weights.into(), inputs.into()) }
                .simd_into(sums.simd)
        }
    }

    /// Applies a function of one register to both halves of a vector.
    #[inline(always)]
    pub fn by_halves(lanes: I32s<Avx2>, function: impl Fn(__m256i) -> __m256i) -> I32s<Avx2> {
        let (simd, (low, high)) = (lanes.simd, lanes.split());
        let (low, high) = (function(low.into()), function(high.into()));
        i32x8::simd_from(simd, low).combine(i32x8::simd_from(simd, high))
    }

    /// `vpmaddubsw` sums pairs of products in 16 bits, with saturation.
    impl Dot<Avx2> for Baseline {
        const NEEDS_TEMPORARIES: bool = true;
        const SATURATES: bool = true;

        #[inline(always)]
        fn dot(self, sums: I32s<Avx2>, inputs: Quad, weights: I32s<Avx2>) -> I32s<Avx2> {
            let inputs = i32x8::splat(sums.simd, i32::from_ne_bytes(inputs)).into();
            // SAFETY: the token proves AVX2.
            let products = inlined!(|weights| unsafe {
                let pairs = _mm256_maddubs_epi16(inputs, weights);
                _mm256_madd_epi16(pairs, _mm256_set1_epi16(1))
            });
            sums + by_halves(weights, products)
        }

        /// The partial sums have 16 bits, which hold eight pairs of products with 4-bit weights.
        #[inline(always)]
        fn dot_signed(self, partial: I32s<Avx2>, inputs: i32, weights: I32s<Avx2>) -> I32s<Avx2> {
            let (simd, inputs) = (partial.simd, i32x8::splat(partial.simd, inputs).into());
            let add = inlined!(|partial: i32x8<Avx2>, weights: i32x8<Avx2>| {
                // SAFETY: the token proves AVX2.
                let sums = unsafe {
                    _mm256_add_epi16(partial.into(), _mm256_maddubs_epi16(weights.into(), inputs))
                };
                i32x8::simd_from(simd, sums)
            });
            let ((a, b), (low, high)) = (partial.split(), weights.split());
            add(a, low).combine(add(b, high))
        }

        #[inline(always)]
        fn begin_signed(self, start: I32s<Avx2>) -> I32s<Avx2> {
            i32x16::splat(start.simd, 0)
        }

        #[inline(always)]
        fn end_signed(self, partial: I32s<Avx2>, start: I32s<Avx2>) -> I32s<Avx2> {
            let add_pairs = inlined!(|pairs| {
                // SAFETY: the token proves AVX2.
                unsafe { _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)) }
            });
            start + by_halves(partial, add_pairs)
        }
    }

    /// A dot product that is exact for any weights. It multiplies the even and the odd bytes
    /// separately, as 16-bit numbers.
    #[derive(Clone, Copy)]
    pub struct Widened;

    impl Dot<Avx2, Wide> for Widened {
        const NEEDS_TEMPORARIES: bool = true;

        #[inline(always)]
        fn dot(self, sums: I32s<Avx2>, inputs: Wide, weights: I32s<Avx2>) -> I32s<Avx2> {
            let simd = sums.simd;
            let evens = i32x8::splat(simd, inputs.evens).into();
            let odds = i32x8::splat(simd, inputs.odds).into();
            // SAFETY: the token proves AVX2.
            let products = inlined!(|weights| unsafe {
                let even = _mm256_srai_epi16::<8>(_mm256_slli_epi16::<8>(weights));
                let odd = _mm256_srai_epi16::<8>(weights);
                _mm256_add_epi32(_mm256_madd_epi16(evens, even), _mm256_madd_epi16(odds, odd))
            });
            sums + by_halves(weights, products)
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

    impl Dot<Avx2> for Vnni {
        #[inline(always)]
        fn dot(self, sums: I32s<Avx2>, inputs: Quad, weights: I32s<Avx2>) -> I32s<Avx2> {
            let simd = sums.simd;
            let inputs = i32x8::splat(simd, i32::from_ne_bytes(inputs)).into();
            let ((a, b), (low, high)) = (sums.split(), weights.split());
            // SAFETY: the token proves AVX2, and the instruction was detected.
            let (a, b) = unsafe {
                (add_dot(a.into(), inputs, low.into()), add_dot(b.into(), inputs, high.into()))
            };
            i32x8::simd_from(simd, a).combine(i32x8::simd_from(simd, b))
        }

        const TAKES_BYTES: bool = true;

        #[inline(always)]
        fn dot_signed(self, sums: I32s<Avx2>, inputs: i32, weights: I32s<Avx2>) -> I32s<Avx2> {
            let (simd, inputs) = (sums.simd, i32x8::splat(sums.simd, inputs).into());
            let ((a, b), (low, high)) = (sums.split(), weights.split());
            // SAFETY: the token proves AVX2, and the instruction was detected.
            let (a, b) = unsafe {
                (add_dot(a.into(), low.into(), inputs), add_dot(b.into(), high.into(), inputs))
            };
            i32x8::simd_from(simd, a).combine(i32x8::simd_from(simd, b))
        }
    }

    /// The intrinsic wouldn't be inlined into code that is compiled for AVX2 alone.
    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn add_dot(mut sums: __m256i, unsigned: __m256i, signed: __m256i) -> __m256i {
        // SAFETY: the caller has detected the instruction.
        unsafe {
            std::arch::asm!(
                "{{vex}} vpdpbusd {0}, {1}, {2}",
                inout(ymm_reg) sums, in(ymm_reg) unsigned, in(ymm_reg) signed,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        sums
    }
}

/// Evaluates `$body` with the best dot product that the CPU has for `$isa`.
macro_rules! with_dot {
    ($isa:expr, $simd:ident, $dot:ident => $body:expr) => {
        match $isa.token {
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Token::Avx2($simd) if let Some($dot) = $crate::quantised::dot::Vnni::detect() => $body,
            #[cfg(target_arch = "aarch64")]
            $crate::simd::Token::Neon($simd) if let Some($dot) = $crate::quantised::dot::Sdot::detect() => $body,
            _ => {
                let $dot = $crate::quantised::dot::Baseline;
                with_token!($isa, $simd => $body)
            }
        }
    };
}

pub(super) use with_dot;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::{Isa, Token};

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

    /// A run uses only the best dot product that the CPU has, so the others are checked here.
    fn check<S: Hardware, F, D: Dot<S, F>>(
        simd: S,
        dot: D,
        prepare: fn([u8; 4]) -> F,
        weights: Weights,
    ) {
        let weights = std::array::from_fn(|lane| bytemuck::cast(weights(lane)));
        let totals = plain([0; 16], [1; 4], weights);
        for inputs in [[0; 4], [255; 4], [255, 0, 128, 127], [1, 200, 33, 255]] {
            let sums = i32x16::load_array(simd, totals.map(|total| total * D::INPUT_OFFSET));
            let result = dot.dot(sums, prepare(inputs), i32x16::load_array(simd, weights));
            assert_eq!(result.to_array(), plain([0; 16], inputs, weights));
        }
    }

    #[test]
    fn every_dot_product_is_exact() {
        let keep = std::convert::identity;
        for isa in Isa::available() {
            with_token!(isa, simd => check(simd, Baseline, keep, UNSATURATING));
            match isa.token {
                #[cfg(target_arch = "x86_64")]
                Token::Avx2(simd) => {
                    check(simd, Widened, Wide::new, ANY);
                    Vnni::detect().into_iter().for_each(|dot| check(simd, dot, keep, ANY));
                }
                #[cfg(target_arch = "aarch64")]
                Token::Neon(simd) => {
                    check(simd, Baseline, keep, ANY);
                    Sdot::detect().into_iter().for_each(|dot| check(simd, dot, keep, ANY));
                }
                _ => with_token!(isa, simd => check(simd, Baseline, keep, ANY)),
            }
        }
    }
}
