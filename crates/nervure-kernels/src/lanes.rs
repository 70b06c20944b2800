//! The 16-lane vector that all kernels share, and the little that differs between instruction sets.

#![allow(unsafe_code)]

use fearless_simd::{Fallback, f32x16, mask32x16, prelude::*};

/// One register on AVX-512, two on AVX2, four on NEON.
pub type Lanes<S> = f32x16<S>;

pub const LANES: usize = 16;

/// An instruction set that kernels are compiled for.
pub trait Hardware: Simd {
    /// How many vectors of sums fit the registers beside a product's operands.
    const ACCUMULATORS: usize;

    /// `a * b + c`, rounded once.
    #[inline(always)]
    fn fma(a: Lanes<Self>, b: Lanes<Self>, c: Lanes<Self>) -> Lanes<Self> {
        a.mul_add_precise(b, c)
    }

    /// Loads fewer than 16 elements, and zeros.
    #[inline]
    fn load_few(self, source: &[f32]) -> Lanes<Self> {
        let mut lanes = [0.0; LANES];
        lanes[..source.len()].copy_from_slice(source);
        Lanes::load_array(self, lanes)
    }

    /// Stores fewer than 16 lanes.
    #[inline]
    fn store_few(lanes: Lanes<Self>, target: &mut [f32]) {
        target.copy_from_slice(&lanes.to_array()[..target.len()]);
    }
}

impl Hardware for Fallback {
    const ACCUMULATORS: usize = 1;

    // The emulation is hundreds of instructions: too many to repeat at every use.
    #[inline(never)]
    fn fma(a: Lanes<Self>, b: Lanes<Self>, c: Lanes<Self>) -> Lanes<Self> {
        a.mul_add_precise(b, c)
    }
}

#[cfg(target_arch = "aarch64")]
impl Hardware for fearless_simd::Neon {
    const ACCUMULATORS: usize = 6;
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use fearless_simd::{Avx2, Avx512, f32x8, prelude::*};

    use super::{Hardware, LANES, Lanes};

    impl Hardware for Avx512 {
        const ACCUMULATORS: usize = 24;

        #[inline(always)]
        fn load_few(self, source: &[f32]) -> Lanes<Self> {
            // SAFETY: the token proves the feature, and the mask keeps to the slice.
            unsafe { _mm512_maskz_loadu_ps(!(u16::MAX << source.len()), source.as_ptr()) }
                .simd_into(self)
        }

        #[inline(always)]
        fn store_few(lanes: Lanes<Self>, target: &mut [f32]) {
            // SAFETY: as for the load.
            unsafe {
                _mm512_mask_storeu_ps(
                    target.as_mut_ptr(),
                    !(u16::MAX << target.len()),
                    lanes.into(),
                )
            };
        }
    }

    impl Hardware for Avx2 {
        const ACCUMULATORS: usize = 6;

        #[inline(always)]
        fn load_few(self, source: &[f32]) -> Lanes<Self> {
            let (start, [low, high]) = (source.as_ptr(), masks(source.len()));
            // SAFETY: the token proves the feature, and the masks keep to the slice.
            let (low, high) = unsafe {
                (_mm256_maskload_ps(start, low), _mm256_maskload_ps(start.wrapping_add(8), high))
            };
            f32x8::simd_from(self, low).combine(f32x8::simd_from(self, high))
        }

        #[inline(always)]
        fn store_few(lanes: Lanes<Self>, target: &mut [f32]) {
            let (start, masks, (low, high)) =
                (target.as_mut_ptr(), masks(target.len()), lanes.split());
            // SAFETY: as for the load.
            unsafe {
                _mm256_maskstore_ps(start, masks[0], low.into());
                if target.len() > 8 {
                    _mm256_maskstore_ps(start.add(8), masks[1], high.into());
                }
            }
        }
    }

    #[inline(always)]
    fn masks(len: usize) -> [__m256i; 2] {
        static WINDOW: [[i32; LANES]; 2] = [[-1; LANES], [0; LANES]];
        bytemuck::cast::<[i32; LANES], _>(
            *WINDOW.as_flattened()[LANES - len..].first_chunk().expect("in the window"),
        )
    }
}

#[inline(always)]
pub fn splat<S: Simd>(simd: S, value: f32) -> Lanes<S> {
    Lanes::splat(simd, value)
}

/// `a * b + c`, rounded once on every CPU.
#[inline(always)]
pub fn fma<S: Hardware>(
    a: Lanes<S>,
    b: impl SimdInto<Lanes<S>, S>,
    c: impl SimdInto<Lanes<S>, S>,
) -> Lanes<S> {
    S::fma(a, b.simd_into(a.simd), c.simd_into(a.simd))
}

/// Loads up to 16 leading elements. The lanes past the slice's end are zero.
#[inline(always)]
pub fn load<S: Hardware>(simd: S, source: &[f32]) -> Lanes<S> {
    match source.first_chunk() {
        Some(whole) => Lanes::load_array_ref(simd, whole),
        None => simd.load_few(source),
    }
}

/// Loads up to 16 leading elements. The lanes past the slice's end are `padding`.
#[inline(always)]
pub fn load_or<S: Hardware>(simd: S, source: &[f32], padding: f32) -> Lanes<S> {
    let present = mask32x16::from_bitmask(simd, (1 << source.len().min(LANES)) - 1);
    present.select(load(simd, source), splat(simd, padding))
}

/// Stores as many leading lanes as fit.
#[inline(always)]
pub fn store<S: Hardware>(lanes: Lanes<S>, target: &mut [f32]) {
    match target.first_chunk_mut() {
        Some(whole) => lanes.store_array(whole),
        None => S::store_few(lanes, target),
    }
}

/// Combines the lanes in the one order that all reductions use: lane `i` with lane `i + 8`, then
/// `i + 4`, `i + 2` and `i + 1`.
#[inline(always)]
pub fn fold<S: Simd>(x: Lanes<S>, combine: impl Fn(Lanes<S>, Lanes<S>) -> Lanes<S>) -> f32 {
    let x = combine(x, x.slide::<8>(x));
    let x = combine(x, x.slide::<4>(x));
    let x = combine(x, x.slide_within_blocks::<2>(x));
    combine(x, x.slide_within_blocks::<1>(x))[0]
}
