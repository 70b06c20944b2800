//! WebAssembly with relaxed SIMD's multiply-add, which an engine may or may not fuse.
//!
//! The feature is enabled for each kernel rather than for the build. Otherwise `fearless_simd` would
//! use the other relaxed instructions too, whose results differ between CPUs.

use std::arch::wasm32::*;
use std::hint::black_box;

use fearless_simd::{WasmSimd128, f32x4, prelude::*};

use crate::simd::{Hardware, Lanes};

impl Hardware for WasmSimd128 {
    const ACCUMULATORS: usize = 6;

    #[inline(always)]
    fn fma(a: Lanes<Self>, b: Lanes<Self>, c: Lanes<Self>) -> Lanes<Self> {
        let (simd, a, b, c) = (a.simd, quarters(a), quarters(b), quarters(c));
        let sum = inlined!(|i: usize| f32x4::simd_from(simd, f32x4_relaxed_madd(a[i], b[i], c[i])));
        sum(0).combine(sum(1)).combine(sum(2).combine(sum(3)))
    }
}

#[inline(always)]
fn quarters(lanes: Lanes<WasmSimd128>) -> [v128; 4] {
    let (low, high) = lanes.split();
    let ((a, b), (c, d)) = (low.split(), high.split());
    [a.into(), b.into(), c.into(), d.into()]
}

/// Compiles `body` with the instruction enabled, so that it is inlined there.
#[inline]
#[target_feature(enable = "relaxed-simd")]
pub fn enabled<T>(body: impl FnOnce() -> T) -> T {
    body()
}

/// Whether this engine rounds once. The specification has it make the same choice throughout.
pub fn is_fused() -> bool {
    // The product is 1 - 2⁻⁴⁶, which would round to 1.
    let [a, b, c] =
        black_box([1.0 + f32::EPSILON, 1.0 - f32::EPSILON, -1.0].map(|x| f32x4_splat(x)));
    f32x4_extract_lane::<0>(f32x4_relaxed_madd(a, b, c)) == -f32::EPSILON * f32::EPSILON
}
