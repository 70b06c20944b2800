//! Elementary functions from exact operations alone, so that every CPU agrees on them.
//!
//! The polynomials are minimax fits. The stated bounds are in units in the last place (ULP), and
//! the kernel tests hold each function to its bound. A NaN always gives a NaN.

use std::f32::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E, PI};

use fearless_simd::prelude::*;

use crate::lanes::{Hardware, Lanes, fma, splat};

/// What rounding ln 2 to `f32` loses.
const LN_2_REST: f32 = (std::f64::consts::LN_2 - LN_2 as f64) as f32;

/// Adding this to a small number rounds it to an integer, which lands in the low bits.
const ROUNDER: f32 = 12_582_912.0;

/// Horner's rule, highest power first.
#[inline(always)]
fn polynomial<S: Hardware, const N: usize>(x: Lanes<S>, coefficients: [f32; N]) -> Lanes<S> {
    let mut sum = splat(x.simd, coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = fma(sum, x, coefficient);
    }
    sum
}

/// `x`, raised to `bound`. A NaN in `x` stays.
#[inline(always)]
pub fn at_least<S: Hardware>(x: Lanes<S>, bound: f32) -> Lanes<S> {
    x.simd_lt(bound).select(splat(x.simd, bound), x)
}

/// `x`, lowered to `bound`. A NaN in `x` stays.
#[inline(always)]
pub fn at_most<S: Hardware>(x: Lanes<S>, bound: f32) -> Lanes<S> {
    x.simd_gt(bound).select(splat(x.simd, bound), x)
}

/// The larger, `a` on a tie, and NaN if either is.
#[inline(always)]
pub fn max<S: Hardware>(a: Lanes<S>, b: Lanes<S>) -> Lanes<S> {
    (a.simd_lt(b) | b.is_nan()).select(b, a)
}

/// The smaller, `a` on a tie, and NaN if either is.
#[inline(always)]
pub fn min<S: Hardware>(a: Lanes<S>, b: Lanes<S>) -> Lanes<S> {
    (a.simd_gt(b) | b.is_nan()).select(b, a)
}

/// `exp(r) - 1` for `|r| ≤ ln 2 / 2`.
#[inline(always)]
fn exp_m1_near_zero<S: Hardware>(r: Lanes<S>) -> Lanes<S> {
    let series = polynomial(r, [0.001_394_655_4, 0.008_366_644, 0.041_666_28, 0.166_665_42, 0.5]);
    fma(series, r * r, r)
}

/// Splits `exp(x)` into `scale * (1 + excess)`, for `x` in `[-88, 89]`. At those ends the scale is
/// exactly 0 and infinity.
#[inline(always)]
fn exp_parts<S: Hardware>(x: Lanes<S>) -> (Lanes<S>, Lanes<S>) {
    const BIASED_ROUNDER: f32 = ROUNDER + 127.0;
    let biased = fma(x, LOG2_E, BIASED_ROUNDER);
    let remainder = fma(biased - BIASED_ROUNDER, -LN_2, x);
    (Lanes::from_bits(biased.to_bits() << 23), exp_m1_near_zero(remainder))
}

/// Within 1.5 ULP, subnormal results included.
#[inline(always)]
pub fn exp<S: Hardware>(x: Lanes<S>) -> Lanes<S> {
    // Masked logits are common, and some CPUs take a hundred cycles to underflow.
    let vanishes = x.simd_lt(-104.0);
    let zero = splat(x.simd, 0.0);
    let x = vanishes.select(zero, at_most(x, 89.0));

    let rounded = fma(x, LOG2_E, ROUNDER);
    let power = rounded - ROUNDER;
    let remainder = fma(power, -LN_2_REST, fma(power, -LN_2, x));
    // Two factors, since 2^power itself may be out of range.
    let exponents = rounded.to_bits() - (ROUNDER.to_bits() - 2 * 127);
    let half = exponents >> 1;
    let (first, second) =
        (Lanes::from_bits(half << 23), Lanes::from_bits((exponents - half) << 23));
    vanishes.select(zero, fma(exp_m1_near_zero(remainder), first, first) * second)
}

/// `exp(x) - 1` for `x ≤ 0`, within 2 ULP, and never below -1.
#[inline(always)]
pub fn exp_m1_of_negative<S: Hardware>(x: Lanes<S>) -> Lanes<S> {
    let (scale, excess) = exp_parts(at_least(x, -20.0));
    fma(excess, scale, scale - 1.0)
}

/// In `[0, 1]`. Within 3 ULP above -16, 7 ULP above -87, and 0 where it would be subnormal.
#[inline(always)]
pub fn sigmoid<S: Hardware>(x: Lanes<S>) -> Lanes<S> {
    // Past 88.38 the scale is infinite, and up to 88.72 the excess is negative: inf - inf.
    // Jumping to 89 avoids that span.
    let negated = at_least(-x, -20.0);
    let (scale, excess) = exp_parts(negated.simd_gt(87.3).select(splat(x.simd, 89.0), negated));
    splat(x.simd, 1.0) / fma(excess, scale, scale + 1.0)
}

/// In `[-1, 1]`, odd, and within 3 ULP.
#[inline(always)]
pub fn tanh<S: Hardware>(x: Lanes<S>) -> Lanes<S> {
    let magnitude = at_most(x.abs(), 10.0);
    let (scale, excess) = exp_parts(magnitude + magnitude);
    let grown = fma(excess, scale, scale - 1.0);
    (grown / (grown + 2.0)).copysign(x)
}

/// Within 1.5 ULP.
#[inline(always)]
pub fn ln<S: Hardware>(x: Lanes<S>) -> Lanes<S> {
    let simd = x.simd;
    let subnormal = x.simd_lt(f32::MIN_POSITIVE);
    let bits = subnormal.select(x * 8_388_608.0, x).to_bits();

    // x = 2^power * (1 + f), with 1 + f between √½ and √2.
    let power = (bits - FRAC_1_SQRT_2.to_bits()).cast_signed() >> 23;
    let f = Lanes::from_bits(bits - (power.cast_unsigned() << 23)) - 1.0;
    let power = Lanes::float_from(power) - subnormal.select(splat(simd, 23.0), splat(simd, 0.0));

    // ln(1 + f) = 2 atanh(s) = f - s * (f - tail), which keeps the leading term exact.
    let s = f / (f + 2.0);
    let tail = polynomial(s * s, [0.298_745_96, 0.399_774_43, 0.666_667_76]) * (s * s);
    let near_one = fma(s, tail - f, f);
    let result = fma(power, LN_2, fma(power, LN_2_REST, near_one));

    let result = x.simd_lt(f32::INFINITY).select(result, x);
    let result = x.simd_lt(0.0).select(splat(simd, f32::NAN), result);
    x.simd_eq(0.0).select(splat(simd, f32::NEG_INFINITY), result)
}

/// `ln(1 + exp(x))`, within 3 ULP.
#[inline(always)]
pub fn softplus<S: Hardware>(x: Lanes<S>) -> Lanes<S> {
    let small = exp(-x.abs());
    let sum = small + 1.0;
    let lost = small - (sum - 1.0);
    at_least(x, 0.0) + (ln(sum) + lost / sum)
}

/// In `[-1, 1]`, odd, and within 2 ULP.
#[inline(always)]
pub fn erf<S: Hardware>(x: Lanes<S>) -> Lanes<S> {
    const NEAR: [f32; 7] = [
        7.889_123e-5,
        -8.020_842e-4,
        5.189_535_7e-3,
        -0.026_854_444,
        0.112_836,
        -0.376_126_26,
        0.128_379_17,
    ];
    /// `ln(erfc(1 + t))`.
    const FAR: [f32; 7] = [
        1.855_740_7e-4,
        -1.826_163_5e-3,
        9.890_893e-3,
        -0.041_500_688,
        -0.843_118_3,
        -2.638_966_8,
        -1.849_605_6,
    ];
    let magnitude = at_most(x.abs(), 4.0);
    let near = fma(polynomial(magnitude * magnitude, NEAR), magnitude, magnitude);
    let far = -exp_m1_of_negative(polynomial(magnitude - 1.0, FAR));
    magnitude.simd_lt(1.0).select(near, far).copysign(x)
}

/// `sin(πx)` for `|x| ≤ ½`, within 2e-7.
#[inline(always)]
pub fn sin_pi<S: Hardware>(x: Lanes<S>) -> Lanes<S> {
    polynomial(x * x, [0.077_659_406, -0.598_292_2, 2.550_077_7, -5.167_710_3, PI]) * x
}
