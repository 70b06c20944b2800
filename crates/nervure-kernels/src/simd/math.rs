//! Elementary functions from exact operations alone, so that every CPU agrees on them.
//!
//! The polynomials are minimax fits. The stated bounds are in units in the last place (ULP), and
//! the kernel tests hold each function to its bound. A NaN always gives a NaN.

mod circular;
mod hyperbolic;
mod power;

use std::f32::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E, PI};

use fearless_simd::prelude::*;

pub use self::circular::{acos, asin, atan, cos, sin, tan};
pub use self::hyperbolic::{acosh, asinh, atanh, cosh, exp_m1, ln_1p, sinh};
pub use self::power::{WIDE_ROUNDER, pow, root};
use crate::simd::{Hardware, Lanes, fma, splat};

/// The error of rounding ln 2 to `f32`.
const LN_2_REST: f32 = (std::f64::consts::LN_2 - LN_2 as f64) as f32;

/// Adding this to a small number rounds it to an integer, which lands in the low bits.
pub(crate) const ROUNDER: f32 = 12_582_912.0;

/// Horner's rule, highest power first.
#[inline(always)]
fn polynomial<S: Hardware, const N: usize>(x: Lanes<S>, coefficients: [f32; N]) -> Lanes<S> {
    let mut sum = splat(x.simd, coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = fma(sum, x, coefficient);
    }
    sum
}

/// The larger, or `a` on a tie or a NaN.
#[inline(always)]
pub fn max_or_first<S: Hardware>(a: Lanes<S>, b: Lanes<S>) -> Lanes<S> {
    shared_in_scalar_code!(
        S,
        primitive!(a.simd, if S::PREFERS_SECOND { b.max(a) } else { a.simd_lt(b).select(b, a) })
    )
}

/// The smaller, or `a` on a tie or a NaN.
#[inline(always)]
pub fn min_or_first<S: Hardware>(a: Lanes<S>, b: Lanes<S>) -> Lanes<S> {
    shared_in_scalar_code!(
        S,
        primitive!(a.simd, if S::PREFERS_SECOND { b.min(a) } else { a.simd_gt(b).select(b, a) })
    )
}

/// The larger of `x` and `bound`. A NaN in `x` is kept.
#[inline(always)]
pub fn at_least<S: Hardware>(x: Lanes<S>, bound: f32) -> Lanes<S> {
    max_or_first(x, splat(x.simd, bound))
}

/// The smaller of `x` and `bound`. A NaN in `x` is kept.
#[inline(always)]
pub fn at_most<S: Hardware>(x: Lanes<S>, bound: f32) -> Lanes<S> {
    min_or_first(x, splat(x.simd, bound))
}

/// The larger, `a` on a tie, and NaN if either is.
#[inline(always)]
pub fn max<S: Hardware>(a: Lanes<S>, b: Lanes<S>) -> Lanes<S> {
    shared_in_scalar_code!(S, b.is_nan().select(b, max_or_first(a, b)))
}

/// The smaller, `a` on a tie, and NaN if either is.
#[inline(always)]
pub fn min<S: Hardware>(a: Lanes<S>, b: Lanes<S>) -> Lanes<S> {
    shared_in_scalar_code!(S, b.is_nan().select(b, min_or_first(a, b)))
}

/// `copysign` for a magnitude whose sign bit is clear, which saves an instruction.
#[inline(always)]
fn with_sign_of<S: Hardware>(x: Lanes<S>, magnitude: Lanes<S>) -> Lanes<S> {
    Lanes::from_bits(magnitude.to_bits() | (x.to_bits() & (1 << 31)))
}

/// `exp(r) - 1` for `|r| ≤ ln 2 / 2`.
#[inline(always)]
fn exp_m1_near_zero<S: Hardware>(r: Lanes<S>) -> Lanes<S> {
    let series = polynomial(r, [0.001_394_655_4, 0.008_366_644, 0.041_666_28, 0.166_665_42, 0.5]);
    fma(series, r * r, r)
}

/// Splits `exp(rate * x)` into `scale * exp(rate * rest)`, with `|rate * rest| ≤ ln 2 / 2`. The rate
/// is a power of two or its negative. At an exponent of 89, the highest, the scale is infinite.
#[inline(always)]
fn exp_parts<S: Hardware>(rate: f32, x: Lanes<S>) -> (Lanes<S>, Lanes<S>) {
    const BIASED_ROUNDER: f32 = ROUNDER + 127.0;
    // With two scalar operands, LLVM may rebuild this constant in each trip of a loop.
    let biased = fma(x, rate * LOG2_E, splat(x.simd, BIASED_ROUNDER));
    (Lanes::from_bits(biased.to_bits() << 23), fma(biased - BIASED_ROUNDER, -LN_2 / rate, x))
}

/// Two numbers whose ratio is `exp(rate * x)`, for `|rate * x| ≤ ln 2 / 2`, and whose difference is
/// `2x`. For a function that divides anyway, this is half the work of a polynomial.
#[inline(always)]
fn exp_ratio<S: Hardware>(rate: f32, x: Lanes<S>) -> (Lanes<S>, Lanes<S>) {
    // exp(2h) = (h coth h + h) / (h coth h - h), and h coth h is even and nearly flat.
    let half = rate / 2.0;
    let even =
        polynomial(x * x, [-0.022_133_9 * half * half * half, 0.333_332_5 * half, 1.0 / half]);
    (even + x, even - x)
}

/// Splits `x` into `n ln 2` and a rest. The first result is `n` plus [`ROUNDER`].
#[inline(always)]
fn exp_reduced<S: Hardware>(x: Lanes<S>) -> (Lanes<S>, Lanes<S>) {
    // Given as two plain numbers, these get rebuilt in each pass of a loop that branches.
    let rounded = fma(x, splat(x.simd, LOG2_E), splat(x.simd, ROUNDER));
    let power = rounded - ROUNDER;
    (rounded, fma(power, -LN_2_REST, fma(power, -LN_2, x)))
}

/// Within 1.5 ULP, subnormal results included.
#[inline(always)]
pub fn exp<S: Hardware>(x: Lanes<S>) -> Lanes<S> {
    shared_in_scalar_code!(S, {
        // Masked logits are common, and some CPUs take a hundred cycles to underflow.
        let vanishes = x.simd_lt(-104.0);
        let zero = splat(x.simd, 0.0);
        if (vanishes | x.abs().simd_lt(86.0)).all_true() {
            return vanishes.select(zero, exp_of_moderate(x));
        }
        std::hint::cold_path();
        let (rounded, remainder) = exp_reduced(vanishes.select(zero, at_most(x, 89.0)));
        // Two factors, since 2^power itself may be out of range.
        let exponents = rounded.to_bits() - (ROUNDER.to_bits() - 2 * 127);
        let half = exponents >> 1;
        let (first, second) =
            (Lanes::from_bits(half << 23), Lanes::from_bits((exponents - half) << 23));
        vanishes.select(zero, fma(exp_m1_near_zero(remainder), first, first) * second)
    })
}

/// The bits of [`exp`] for `x` from -86 to 86, with no checks of the range.
#[inline(always)]
pub fn exp_of_moderate<S: Hardware>(x: Lanes<S>) -> Lanes<S> {
    shared_in_scalar_code!(S, {
        let (rounded, remainder) = exp_reduced(x);
        let scale = Lanes::from_bits((rounded.to_bits() + 127) << 23);
        fma(exp_m1_near_zero(remainder), scale, scale)
    })
}

/// `exp(x) - 1` for `x ≤ 0`, within 2 ULP, and never below -1.
#[inline(always)]
pub fn exp_m1_of_negative<S: Hardware>(x: Lanes<S>) -> Lanes<S> {
    shared_in_scalar_code!(S, {
        let (scale, rest) = exp_parts(1.0, at_least(x, -20.0));
        fma(exp_m1_near_zero(rest), scale, scale - 1.0)
    })
}

/// `exp(x) - 1` for a negative `x`, or else `x`.
#[inline(always)]
pub fn elu<S: Hardware>(x: Lanes<S>) -> Lanes<S> {
    // The curve lies above a negative x and below any other, so no select is needed.
    max_or_first(x, exp_m1_of_negative(-x.abs()))
}

/// In `[0, 1]`. Within 3 ULP above -16 and 7 ULP above -87.3. Below that it soon reaches 0.
#[inline(always)]
pub fn sigmoid<S: Hardware>(x: Lanes<S>) -> Lanes<S> {
    shared_in_scalar_code!(S, {
        let (scale, rest) = exp_parts(-1.0, at_most(at_least(x, -89.0), 20.0));
        let (above, below) = exp_ratio(1.0, rest);
        above / fma(scale, below, above)
    })
}

/// In `[-1, 1]`, odd, and within 3 ULP.
#[inline(always)]
pub fn tanh<S: Hardware>(x: Lanes<S>) -> Lanes<S> {
    shared_in_scalar_code!(S, {
        let (scale, rest) = exp_parts(2.0, at_most(x.abs(), 10.0));
        let (above, below) = exp_ratio(2.0, rest);
        // This is scale * above - below, without the cancellation near zero.
        let difference = fma(scale - 1.0, above, rest + rest);
        with_sign_of(x, difference / fma(scale, above, below))
    })
}

/// `ln(x * 2^exponent)` for a positive, normal `x`.
#[inline(always)]
pub fn ln_of_normal<S: Hardware>(x: Lanes<S>, exponent: Lanes<S>) -> Lanes<S> {
    shared_in_scalar_code!(S, {
        // x = 2^power * (1 + f), with 1 + f between √½ and √2.
        let power = (x.to_bits() - FRAC_1_SQRT_2.to_bits()).cast_signed() >> 23;
        let f = Lanes::from_bits(x.to_bits() - (power.cast_unsigned() << 23)) - 1.0;
        let power = Lanes::float_from(power) + exponent;

        // ln(1 + f) = 2 atanh(s) = f - s * (f - tail), which keeps the leading term exact.
        let s = f / (f + 2.0);
        let tail = polynomial(s * s, [0.298_745_96, 0.399_774_43, 0.666_667_76]) * (s * s);
        let near_one = fma(s, tail - f, f);
        fma(power, LN_2, fma(power, LN_2_REST, near_one))
    })
}

/// Within 1.5 ULP.
#[inline(always)]
pub fn ln<S: Hardware>(x: Lanes<S>) -> Lanes<S> {
    let simd = x.simd;
    let subnormal = x.simd_lt(f32::MIN_POSITIVE);
    let exponent = subnormal.select(splat(simd, -23.0), splat(simd, 0.0));
    let result = ln_of_normal(subnormal.select(x * 8_388_608.0, x), exponent);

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
    at_least(x, 0.0) + (ln_of_normal(sum, splat(x.simd, 0.0)) + lost / sum)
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
    with_sign_of(x, magnitude.simd_lt(1.0).select(near, far))
}

/// `x Φ(x)`, where `Φ` is the normal distribution. It is within 1.5e-7 times the larger of `x` and 1.
#[inline(always)]
pub fn gelu<S: Hardware>(x: Lanes<S>) -> Lanes<S> {
    /// `log2 Φ(-a)`.
    const TAIL: [f32; 9] = [
        -1.243_930_3e-6,
        2.068_324_7e-5,
        -1.003_027_65e-4,
        -3.338_358_4e-4,
        7.301_576_4e-3,
        -0.052_643_39,
        -0.459_167_2,
        -1.151_108_9,
        -1.0,
    ];
    #[expect(clippy::approx_constant, reason = "it is fitted, and a little under ln 2")]
    const POWER_OF_TWO: [f32; 6] =
        [1.326_473e-3, 9.671_517e-3, 0.055_507_34, 0.240_222_42, 0.693_147, 1.0];
    let magnitude = at_most(x.abs(), 6.0);
    let exponent = polynomial(magnitude, TAIL);
    let rounded = exponent + ROUNDER;
    let fraction = polynomial(exponent - (rounded - ROUNDER), POWER_OF_TWO);
    let tail = Lanes::from_bits(fraction.to_bits() + (rounded.to_bits() << 23));
    fma(-magnitude, tail, at_least(x, 0.0))
}

/// The factor of `x³` in the tanh form of GELU.
pub const GELU_CUBIC: f64 = 0.044_715;

/// Twice the `√(2/π)` of that form.
pub const GELU_SCALE: f64 = std::f64::consts::FRAC_2_SQRT_PI * std::f64::consts::SQRT_2;

/// GELU's approximation by tanh, within 2e-7 times the larger of `x` and 1.
#[inline(always)]
pub fn gelu_by_tanh<S: Hardware>(x: Lanes<S>) -> Lanes<S> {
    // (tanh(c) + 1) / 2 is sigmoid(2c), which doesn't cancel when c is negative.
    x * sigmoid((x * x * GELU_CUBIC as f32 + 1.0) * x * GELU_SCALE as f32)
}

/// `sin(πx)` for `|x| ≤ ½`, within 2e-7.
#[inline(always)]
pub fn sin_pi<S: Hardware>(x: Lanes<S>) -> Lanes<S> {
    polynomial(x * x, [0.077_659_406, -0.598_292_2, 2.550_077_7, -5.167_710_3, PI]) * x
}

#[cfg(test)]
mod tests {
    use fearless_simd::Fallback;

    use super::*;

    // The other functions are public through `Unary`, and tested there.
    #[test]
    fn sin_pi_keeps_its_bound() {
        for x in (-50_000..=50_000).map(|i| i as f32 / 100_000.0) {
            let exact = (f64::from(x) * std::f64::consts::PI).sin();
            let error = f64::from(sin_pi(splat(Fallback::new(), x))[0]) - exact;
            assert!(error.abs() <= 2e-7, "{error:e} at {x}");
        }
    }
}
