//! The 16-lane vector that all kernels share, and the little that differs between instruction sets.

#![allow(unsafe_code)]

use fearless_simd::{Fallback, f32x4, f32x8, f32x16, mask32x16, prelude::*};

use crate::simd::{Convert, emulated};

/// One register on AVX-512, two on AVX2, four on NEON.
pub type Lanes<S> = f32x16<S>;

pub const LANES: usize = 16;

/// The lanes in half a vector. Most networks' channels come in multiples of this.
pub const HALF: usize = LANES / 2;

/// An instruction set that kernels are compiled for.
pub trait Hardware: Convert {
    /// How many vectors of accumulators fit in registers beside a microkernel's operands.
    const ACCUMULATORS: usize;

    /// Whether this is plain code, with no vector instructions.
    const IS_SCALAR: bool = false;

    /// Whether half a vector takes half the instructions, so that an 8-channel tail gains.
    const HALVES: bool = matches!(Self::ACCUMULATORS, 2..24);

    /// Whether `a.max(b)` and `a.min(b)` give `b` on a tie or a NaN, as a compare and a select do.
    const PREFERS_SECOND: bool = false;

    /// Whether it has no fused multiply-add, and so needs the [`emulated`] one.
    const EMULATES_FMA: bool = false;

    /// Whether its [`Self::fma`] gives up the same bits for speed, and rounds the product too.
    const ROUNDS_TWICE: bool = false;

    /// `a * b + c`, rounded once.
    #[inline(always)]
    fn fma(a: Lanes<Self>, b: Lanes<Self>, c: Lanes<Self>) -> Lanes<Self> {
        if const { Self::EMULATES_FMA } { emulated::fma(a, b, c) } else { a.mul_add_precise(b, c) }
    }

    /// The same for half a vector.
    #[inline(always)]
    fn fma_half(a: f32x8<Self>, b: f32x8<Self>, c: f32x8<Self>) -> f32x8<Self> {
        // The compiler drops the high half where that is a register of its own.
        match const { Self::ACCUMULATORS >= 24 } {
            true => a.mul_add_precise(b, c),
            false => Self::fma(a.combine(a), b.combine(b), c.combine(c)).split().0,
        }
    }

    /// Interleaves the low halves of each block of four lanes, and the high halves.
    #[inline(always)]
    fn zip_blocks(a: Lanes<Self>, b: Lanes<Self>) -> [Lanes<Self>; 2] {
        let mut zipped = [a, b];
        for block in (0..LANES).step_by(4) {
            let [a, b] = [a, b].map(|x| f32x4::from_slice(x.simd, &x.as_slice()[block..][..4]));
            a.zip_low(b).store_slice(&mut zipped[0].as_mut_slice()[block..][..4]);
            a.zip_high(b).store_slice(&mut zipped[1].as_mut_slice()[block..][..4]);
        }
        zipped
    }

    /// The same as `swizzle_dyn`, for indices that move aligned groups of four bytes.
    #[inline(always)]
    fn swizzle_words(bytes: Self::u8s, indices: Self::u8s) -> Self::u8s {
        bytes.swizzle_dyn(indices)
    }

    /// Loads fewer than 16 elements, and fills the other lanes with zeros.
    #[inline]
    fn load_few(self, source: &[f32]) -> Lanes<Self> {
        let mut lanes = [0.0; LANES];
        lanes[..source.len()].copy_from_slice(source);
        Lanes::load_array(self, lanes)
    }

    /// Stores fewer than 16 lanes.
    #[inline(always)]
    fn store_few(lanes: Lanes<Self>, target: &mut [f32]) {
        // It stores 8, 4, 2 and 1 lanes in turn, since AVX2's masked store is slow on AMD.
        let (mut eight, later) = lanes.split();
        let (whole, target) = target.as_chunks_mut();
        if let [whole] = whole {
            eight.store_array(whole);
            eight = later;
        }
        let (mut four, later) = eight.split();
        let (whole, target) = target.as_chunks_mut();
        if let [whole] = whole {
            four.store_array(whole);
            four = later;
        }
        let (whole, target) = target.as_chunks_mut();
        if let [whole] = whole {
            *whole = [four[0], four[1]];
            four = four.slide::<2>(four);
        }
        if let [last] = target {
            *last = four[0];
        }
    }
}

impl Hardware for Fallback {
    const ACCUMULATORS: usize = 1;
    const IS_SCALAR: bool = true;
    const EMULATES_FMA: bool = true;

    #[inline(never)]
    fn store_few(lanes: Lanes<Self>, target: &mut [f32]) {
        target.copy_from_slice(&lanes.as_slice()[..target.len()]);
    }
}

#[cfg(target_arch = "aarch64")]
impl Hardware for fearless_simd::Neon {
    const ACCUMULATORS: usize = 6;
}

#[cfg(all(target_feature = "simd128", not(any(feature = "fast-wasm", feature = "fused-wasm"))))]
impl Hardware for fearless_simd::WasmSimd128 {
    const ACCUMULATORS: usize = 1;
    const EMULATES_FMA: bool = true;
}

#[cfg(all(target_feature = "simd128", feature = "fast-wasm"))]
impl Hardware for fearless_simd::WasmSimd128 {
    const ACCUMULATORS: usize = 6;
    const ROUNDS_TWICE: bool = true;

    #[inline(always)]
    fn fma(a: Lanes<Self>, b: Lanes<Self>, c: Lanes<Self>) -> Lanes<Self> {
        a.mul_add(b, c)
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use fearless_simd::{Avx2, Avx512, f32x8, prelude::*};

    use super::{Hardware, LANES, Lanes};

    impl Hardware for Avx512 {
        const ACCUMULATORS: usize = 24;
        const PREFERS_SECOND: bool = true;

        #[inline(always)]
        fn zip_blocks(a: Lanes<Self>, b: Lanes<Self>) -> [Lanes<Self>; 2] {
            let (simd, a, b) = (a.simd, a.into(), b.into());
            // SAFETY: the token proves the feature.
            let (low, high) = unsafe { (_mm512_unpacklo_ps(a, b), _mm512_unpackhi_ps(a, b)) };
            [low.simd_into(simd), high.simd_into(simd)]
        }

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
        const PREFERS_SECOND: bool = true;

        #[inline(always)]
        fn swizzle_words(bytes: Self::u8s, indices: Self::u8s) -> Self::u8s {
            // Moving single bytes between the halves of a register takes four instructions.
            // SAFETY: the token proves the feature.
            unsafe {
                _mm256_permutevar8x32_epi32(bytes.into(), _mm256_srli_epi32::<2>(indices.into()))
            }
            .simd_into(bytes.simd)
        }

        #[inline(always)]
        fn zip_blocks(a: Lanes<Self>, b: Lanes<Self>) -> [Lanes<Self>; 2] {
            let (simd, [a0, a1], [b0, b1]) = (a.simd, halves(a), halves(b));
            // SAFETY: the token proves the feature.
            unsafe {
                [
                    join(simd, _mm256_unpacklo_ps(a0, b0), _mm256_unpacklo_ps(a1, b1)),
                    join(simd, _mm256_unpackhi_ps(a0, b0), _mm256_unpackhi_ps(a1, b1)),
                ]
            }
        }

        #[inline(always)]
        fn load_few(self, source: &[f32]) -> Lanes<Self> {
            let (start, [low, high]) = (source.as_ptr(), masks(source.len()));
            // SAFETY: the token proves the feature, and the masks keep to the slice.
            let (low, high) = unsafe {
                (_mm256_maskload_ps(start, low), _mm256_maskload_ps(start.wrapping_add(8), high))
            };
            join(self, low, high)
        }
    }

    #[inline(always)]
    fn halves(lanes: Lanes<Avx2>) -> [__m256; 2] {
        let (low, high) = lanes.split();
        [low.into(), high.into()]
    }

    #[inline(always)]
    fn join(simd: Avx2, low: __m256, high: __m256) -> Lanes<Avx2> {
        f32x8::simd_from(simd, low).combine(f32x8::simd_from(simd, high))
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
    primitive!(simd, Lanes::splat(simd, value))
}

/// `a * b + c`, rounded once on every CPU.
#[inline(always)]
pub fn fma<S: Hardware>(
    a: Lanes<S>,
    b: impl SimdInto<Lanes<S>, S>,
    c: impl SimdInto<Lanes<S>, S>,
) -> Lanes<S> {
    primitive!(a.simd, S::fma(a, b.simd_into(a.simd), c.simd_into(a.simd)))
}

/// Loads up to 16 leading elements. The lanes past the slice's end are zero.
#[inline(always)]
pub fn load<S: Hardware>(simd: S, source: &[f32]) -> Lanes<S> {
    primitive!(simd, {
        match source.first_chunk() {
            Some(whole) => Lanes::load_array_ref(simd, whole),
            None => simd.load_few(source),
        }
    })
}

/// Loads `len` elements from `at` on, at most 16. The other lanes are unspecified.
///
/// # Safety
///
/// Those elements must lie in the slice.
#[inline(always)]
pub unsafe fn load_part<S: Hardware>(simd: S, source: &[f32], at: usize, len: usize) -> Lanes<S> {
    primitive!(simd, {
        // SAFETY: it is given the caller's length, or one that has been checked.
        let part = |len| unsafe { std::slice::from_raw_parts(source.as_ptr().add(at), len) };
        match len {
            HALF if S::HALVES => {
                let half = f32x8::from_slice(simd, part(HALF));
                half.combine(half)
            }
            // Reading on into the next pixel is faster than AVX2's masked load.
            ..LANES if S::HALVES && at + LANES <= source.len() => load(simd, part(LANES)),
            _ => load(simd, part(len)),
        }
    })
}

/// Loads up to 16 leading elements. The lanes past the slice's end are `padding`.
#[inline(always)]
pub fn load_or<S: Hardware>(simd: S, source: &[f32], padding: f32) -> Lanes<S> {
    shared_in_scalar_code!(S, {
        let present = mask32x16::from_bitmask(simd, (1 << source.len().min(LANES)) - 1);
        present.select(load(simd, source), splat(simd, padding))
    })
}

/// Stores as many leading lanes as fit.
#[inline(always)]
pub fn store<S: Hardware>(lanes: Lanes<S>, target: &mut [f32]) {
    primitive!(lanes.simd, {
        match target.first_chunk_mut() {
            Some(whole) => lanes.store_array(whole),
            None => S::store_few(lanes, target),
        }
    })
}

/// Stores a function of each vector of the source in a target of the same length.
#[inline(always)]
pub fn map_row<S: Hardware>(
    simd: S,
    source: &[f32],
    target: &mut [f32],
    function: impl Fn(Lanes<S>) -> Lanes<S>,
) {
    let ((whole, rest), (targets, last)) = (source.as_chunks(), target.as_chunks_mut());
    for (vector, target) in whole.iter().zip(targets) {
        function(Lanes::load_array_ref(simd, vector)).store_array(target);
    }
    if !rest.is_empty() {
        store(function(load(simd, rest)), last);
    }
}

/// Loads four adjacent columns of 16 rows, each as a vector with a lane for each row.
///
/// # Safety
///
/// Four elements must be readable at `start` and at each of the next 15 multiples of `stride`.
#[inline(always)]
pub unsafe fn load_columns<S: Hardware>(
    simd: S,
    start: *const f32,
    stride: usize,
) -> [Lanes<S>; 4] {
    // Shuffles are cheap only within 128-bit blocks, so the loads do the part that crosses blocks.
    let mut rows = [splat(simd, 0.0); 4];
    for (i, rows) in rows.iter_mut().enumerate() {
        let mut blocks = [f32x4::splat(simd, 0.0); 4];
        for (j, block) in blocks.iter_mut().enumerate() {
            // SAFETY: the caller vouches for each row.
            *block =
                f32x4::load_array_ref(simd, unsafe { &*start.add((4 * j + i) * stride).cast() });
        }
        *rows = blocks[0].combine(blocks[1]).combine(blocks[2].combine(blocks[3]));
    }
    let ([a, b], [c, d]) = (S::zip_blocks(rows[0], rows[2]), S::zip_blocks(rows[1], rows[3]));
    let ([first, second], [third, fourth]) = (S::zip_blocks(a, c), S::zip_blocks(b, d));
    [first, second, third, fourth]
}

/// Combines the lanes in the one order that all reductions use: lane `i` with lane `i + 8`, then
/// `i + 4`, `i + 2` and `i + 1`.
#[inline(always)]
pub fn fold<S: Hardware>(x: Lanes<S>, combine: impl Fn(Lanes<S>, Lanes<S>) -> Lanes<S>) -> f32 {
    shared_in_scalar_code!(S, {
        let x = combine(x, x.slide::<8>(x));
        let x = combine(x, x.slide::<4>(x));
        let x = combine(x, x.slide_within_blocks::<2>(x));
        combine(x, x.slide_within_blocks::<1>(x))[0]
    })
}
