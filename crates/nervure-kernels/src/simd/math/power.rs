//! Powers. The logarithm and the exponential are in `f64`, so that large exponents lose nothing.
//!
//! Nothing here is a fused multiply-add, since emulating one in `f64` is very slow.

use std::f64::consts::FRAC_1_SQRT_2;

use fearless_simd::{f64x8, prelude::*};

use crate::simd::{Hardware, Lanes, splat};

/// Adding this to a small `f64` rounds it to an integer, which lands in the low bits.
pub const WIDE_ROUNDER: f64 = (3u64 << 51) as f64;

/// `2^(y log2 x)` for a positive, normal `x`, with a relative error below 2e-10.
#[inline(always)]
fn wide_power<S: Hardware>(x: f64x8<S>, y: f64x8<S>) -> f64x8<S> {
    /// `2 atanh(s) / (s ln 2)` in powers of `s²`, lowest first.
    const LOG: [f64; 6] = [
        2.885_390_081_777_850_4,
        0.961_796_694_112_353_1,
        0.577_077_942_632_254_8,
        0.412_209_227_113_652_9,
        0.319_906_670_368_924_5,
        0.282_887_039_415_608_3,
    ];
    /// `2^r` in powers of `r`, lowest first.
    const EXP: [f64; 8] = [
        1.0,
        std::f64::consts::LN_2,
        0.240_226_509_222_887_57,
        0.055_504_108_839_096_185,
        9.618_056_678_524_637e-3,
        1.333_350_238_616_277e-3,
        1.546_144_469_856_913e-4,
        1.529_732_376_070_107_5e-5,
    ];
    shared_in_scalar_code!(S, {
        // x = 2^power * mantissa, with the mantissa between √½ and √2.
        let shifted = x.to_bits() + (1f64.to_bits() - FRAC_1_SQRT_2.to_bits());
        let power =
            f64x8::from_bits((shifted >> 52) | WIDE_ROUNDER.to_bits()) - (WIDE_ROUNDER + 1023.0);
        let mantissa = f64x8::from_bits((shifted & ((1 << 52) - 1)) + FRAC_1_SQRT_2.to_bits());
        let s = (mantissa - 1.0) / (mantissa + 1.0);

        // Both polynomials use Estrin's scheme, whose chains of dependent steps are short.
        let pair = inlined!(|x: f64x8<S>, terms: &[f64]| x * terms[1] + terms[0]);
        let s2 = s * s;
        let s4 = s2 * s2;
        let series = (pair(s2, &LOG) + pair(s2, &LOG[2..]) * s4) + pair(s2, &LOG[4..]) * (s4 * s4);
        let exponent = ((power + series * s) * y).max(-200.0).min(200.0);

        let rounded = exponent + WIDE_ROUNDER;
        let r = exponent - (rounded - WIDE_ROUNDER);
        let r2 = r * r;
        let low = pair(r, &EXP) + pair(r, &EXP[2..]) * r2;
        let high = pair(r, &EXP[4..]) + pair(r, &EXP[6..]) * r2;
        f64x8::from_bits((low + high * (r2 * r2)).to_bits() + (rounded.to_bits() << 52))
    })
}

/// `x` to the power of ½, which differs from a square root at -0 and -∞.
#[inline(always)]
pub fn root<S: Hardware>(x: Lanes<S>) -> Lanes<S> {
    shared_in_scalar_code!(S, x.simd_eq(f32::NEG_INFINITY).select(-x, x.sqrt() + 0.0))
}

/// `x` to the power of `y`, as [`Binary::Pow`](crate::pointwise::Binary::Pow) defines it.
#[inline(always)]
pub fn pow<S: Hardware>(x: Lanes<S>, y: Lanes<S>) -> Lanes<S> {
    shared_in_scalar_code!(S, {
        let ((x_low, x_high), (y_low, y_high)) = (x.abs().widen(), y.widen());
        let mut result = wide_power(x_low, y_low).narrow(wide_power(x_high, y_high));
        let is_ordinary =
            x.simd_gt(0.0) & x.simd_lt(f32::INFINITY) & y.abs().simd_lt(f32::INFINITY);
        if !is_ordinary.all_true() {
            result = with_special_cases(x, y, result);
        }
        let is_whole = y.floor().simd_eq(y);
        if (is_whole | y.simd_eq(0.5)).any_true() {
            let square = x * x;
            result = y.simd_eq(-1.0).select(splat(x.simd, 1.0) / x, result);
            result = y.simd_eq(0.5).select(root(x), result);
            result = y.simd_eq(2.0).select(square, result);
            result = y.simd_eq(3.0).select(square * x, result);
            result = y.simd_eq(4.0).select(square * square, result);
        }
        result
    })
}

/// Corrects `|x|^y` for signs, zeros, infinities and NaNs, by the rules of IEEE 754.
#[inline(always)]
fn with_special_cases<S: Hardware>(x: Lanes<S>, y: Lanes<S>, plain: Lanes<S>) -> Lanes<S> {
    let (simd, magnitude, half) = (x.simd, x.abs(), y * 0.5);
    let (is_infinite, is_whole) = (magnitude.simd_eq(f32::INFINITY), y.floor().simd_eq(y));
    let limit = (is_infinite ^ y.simd_lt(0.0)).select(splat(simd, f32::INFINITY), splat(simd, 0.0));
    let result = (is_infinite | x.simd_eq(0.0)).select(limit, plain);
    let result = magnitude.simd_eq(1.0).select(magnitude, result);
    let result = (is_whole & half.floor().simd_lt(half)).select(result.copysign(x), result);
    let is_undefined = (x.simd_lt(0.0) & !is_infinite & !is_whole) | x.is_nan() | y.is_nan();
    let result = is_undefined.select(splat(simd, f32::NAN), result);
    (x.simd_eq(1.0) | y.simd_eq(0.0)).select(splat(simd, 1.0), result)
}
