//! The hyperbolic functions and their inverses, and the two functions that they are made of.

use std::f32::consts::LN_2;

use fearless_simd::prelude::*;

use super::{at_least, at_most, exp_m1_near_zero, exp_reduced, ln_of_normal, with_sign_of};
use crate::simd::{Hardware, Lanes, fma, splat};

/// Below this magnitude, a function with a slope of 1 at 0 rounds to its argument.
const TINY: f32 = 1e-8;

/// Above this, adding 1 to a number's square makes no difference.
const HUGE: f32 = 1e9;

/// `(exp(x) - 1) / 2`, which overflows no sooner than `sinh` does.
#[inline(always)]
fn half_exp_m1<S: Hardware>(x: Lanes<S>) -> Lanes<S> {
    shared_in_scalar_code!(S, {
        let (rounded, rest) = exp_reduced(at_most(at_least(x, -20.0), 89.5));
        let quarter = Lanes::from_bits((rounded.to_bits() + 125) << 23);
        fma(exp_m1_near_zero(rest), quarter, quarter - 0.25) * 2.0
    })
}

/// `exp(x) - 1`, within 2.5 ULP.
#[inline(always)]
pub fn exp_m1<S: Hardware>(x: Lanes<S>) -> Lanes<S> {
    shared_in_scalar_code!(S, x.abs().simd_lt(TINY).select(x, half_exp_m1(x) * 2.0))
}

/// Odd, and within 3 ULP.
#[inline(always)]
pub fn sinh<S: Hardware>(x: Lanes<S>) -> Lanes<S> {
    shared_in_scalar_code!(S, {
        let half = half_exp_m1(x.abs());
        let finite = at_most(half, HUGE);
        x.abs().simd_lt(TINY).select(x, with_sign_of(x, fma(finite / (finite + 0.5), 0.5, half)))
    })
}

/// At least 1, even, and within 2.5 ULP.
#[inline(always)]
pub fn cosh<S: Hardware>(x: Lanes<S>) -> Lanes<S> {
    shared_in_scalar_code!(S, {
        let half = half_exp_m1(x.abs()) + 0.5;
        half + splat(x.simd, 0.25) / at_most(half, HUGE)
    })
}

/// `ln(1 + x)`, within 2 ULP.
#[inline(always)]
pub fn ln_1p<S: Hardware>(x: Lanes<S>) -> Lanes<S> {
    shared_in_scalar_code!(S, {
        let (simd, sum) = (x.simd, x + 1.0);
        let result = ln_of_normal(sum, splat(simd, 0.0)) + (x - (sum - 1.0)) / sum;
        let result = (x.abs().simd_ge(TINY) & x.simd_lt(f32::INFINITY)).select(result, x);
        let result = x.simd_lt(-1.0).select(splat(simd, f32::NAN), result);
        x.simd_eq(-1.0).select(splat(simd, f32::NEG_INFINITY), result)
    })
}

/// `ln(1 + excess)`, where `1 + excess` tends to `2x`, and may have overflowed if `x` is huge.
#[inline(always)]
fn area<S: Hardware>(x: Lanes<S>, excess: Lanes<S>) -> Lanes<S> {
    let is_huge = x.simd_gt(HUGE);
    let logarithm = ln_1p(is_huge.select(x, excess));
    is_huge.select(logarithm + LN_2, logarithm)
}

/// Odd, and within 3 ULP.
#[inline(always)]
pub fn asinh<S: Hardware>(x: Lanes<S>) -> Lanes<S> {
    shared_in_scalar_code!(S, {
        let a = x.abs();
        with_sign_of(x, area(a, fma(a, a / (fma(a, a, 1.0).sqrt() + 1.0), a)))
    })
}

/// Within 3 ULP.
#[inline(always)]
pub fn acosh<S: Hardware>(x: Lanes<S>) -> Lanes<S> {
    shared_in_scalar_code!(S, {
        let result = area(x, (x - 1.0) + fma(x, x, -1.0).sqrt());
        x.simd_lt(1.0).select(splat(x.simd, f32::NAN), result)
    })
}

/// Odd, and within 3 ULP.
#[inline(always)]
pub fn atanh<S: Hardware>(x: Lanes<S>) -> Lanes<S> {
    shared_in_scalar_code!(S, {
        let a = x.abs();
        with_sign_of(x, ln_1p((a + a) / (splat(x.simd, 1.0) - a)) * 0.5)
    })
}
