//! The point-wise functions in `f64`.
//!
//! The common ones have no branches, so that their loops vectorise, and no fused multiply-adds,
//! which are very slow to emulate.

use std::f64::consts::LOG2_E;

use crate::pointwise::Unary;
use crate::simd::Isa;
use crate::simd::math::{GELU_CUBIC, GELU_SCALE, WIDE_ROUNDER};

impl Unary {
    /// Applies the function to each `f64`, with the bits of [`Self::of_f64`].
    #[doc(hidden)]
    pub fn apply_to_f64(self, isa: Isa, source: &[f64], target: &mut [f64]) {
        let pairs = target.iter_mut().zip(source);
        macro_rules! map {
            ($function:path) => {
                dispatch!(isa, _simd => for (y, &x) in pairs { *y = $function(x) })
            };
        }
        match self {
            Self::Sqrt => map!(f64::sqrt),
            Self::Exp => map!(exp),
            Self::Tanh => map!(tanh),
            Self::Sigmoid => map!(sigmoid),
            Self::Relu => map!(relu),
            _ => pairs.for_each(|(y, &x)| *y = self.of_f64(x)),
        }
    }

    /// Applies the function to an `f64`.
    pub fn of_f64(self, x: f64) -> f64 {
        match self {
            Self::Abs => x.abs(),
            Self::Neg => -x,
            Self::Sign if x.abs() > 0.0 => x.signum(),
            Self::Floor => libm::floor(x),
            Self::Ceil => libm::ceil(x),
            Self::Round => libm::rint(x),
            Self::Reciprocal => 1.0 / x,
            Self::Sqrt => x.sqrt(),
            Self::Exp => exp(x),
            Self::Expm1 => libm::expm1(x),
            Self::Log => libm::log(x),
            Self::Log1p => libm::log1p(x),
            Self::Sin => libm::sin(x),
            Self::Cos => libm::cos(x),
            Self::Tan => libm::tan(x),
            Self::Asin => libm::asin(x),
            Self::Acos => libm::acos(x),
            Self::Atan => libm::atan(x),
            Self::Sinh => libm::sinh(x),
            Self::Cosh => libm::cosh(x),
            Self::Tanh => tanh(x),
            Self::Asinh => libm::asinh(x),
            // For large negative inputs, libm's formula returns numbers instead of NaN.
            Self::Acosh if x < 1.0 => f64::NAN,
            Self::Acosh => libm::acosh(x),
            Self::Atanh => libm::atanh(x),
            Self::Erf => libm::erf(x),
            Self::Sigmoid => sigmoid(x),
            Self::Silu => x * sigmoid(x),
            Self::GeluByTanh => x * sigmoid((x * x * GELU_CUBIC + 1.0) * x * GELU_SCALE),
            Self::Gelu => 0.5 * x * libm::erfc(-x * std::f64::consts::FRAC_1_SQRT_2),
            Self::Softplus => relu(x) + libm::log1p(libm::exp(-x.abs())),
            Self::Relu => relu(x),
            Self::LeakyRelu { alpha } if x < 0.0 => x * f64::from(alpha),
            Self::Elu { alpha } if x < 0.0 => libm::expm1(x) * f64::from(alpha),
            Self::Sign | Self::LeakyRelu { .. } | Self::Elu { .. } => x,
            Self::ThresholdedRelu { alpha } if x > alpha.into() => x,
            Self::Shrink { limit, bias } if x < (-limit).into() => x + f64::from(bias),
            Self::Shrink { limit, bias } if x > limit.into() => x - f64::from(bias),
            Self::Above { threshold } if x > threshold.into() => 1.0,
            Self::ThresholdedRelu { .. } | Self::Shrink { .. } | Self::Above { .. } => 0.0,
        }
    }
}

#[inline(always)]
fn relu(x: f64) -> f64 {
    if x < 0.0 { 0.0 } else { x }
}

/// Splits `exp(x)` into `2^n (1 + excess)`. It gives `n` in the low bits of an integer, and the excess.
#[inline(always)]
fn exp_parts(x: f64) -> (u64, f64) {
    /// The first part is short, so that its products are exact.
    const LN_2: [f64; 2] = [0.693_147_180_369_123_8, 1.908_214_929_270_587_7e-10];
    /// `(exp(r) - 1 - r) / r²`, lowest power first.
    const SERIES: [f64; 11] = [
        0.5,
        0.166_666_666_666_666_7,
        0.041_666_666_666_666_67,
        8.333_333_333_326_136e-3,
        1.388_888_888_888_375e-3,
        1.984_126_987_481_583_4e-4,
        2.480_158_732_554_432e-5,
        2.755_725_540_628_504_4e-6,
        2.755_727_364_745_108_7e-7,
        2.510_521_447_475_141_3e-8,
        2.091_468_516_141_806_7e-9,
    ];
    let rounded = x * LOG2_E + WIDE_ROUNDER;
    let n = rounded - WIDE_ROUNDER;
    let r = (x - n * LN_2[0]) - n * LN_2[1];
    // Estrin's scheme keeps the chains of dependent steps short.
    let (r2, pair) = (r * r, |at: usize| SERIES[at] + SERIES[at + 1] * r);
    let r4 = r2 * r2;
    let high = (pair(4) + pair(6) * r2) + (pair(8) + SERIES[10] * r2) * r4;
    (rounded.to_bits(), r + (pair(0) + (pair(2) * r2 + high * r4)) * r2)
}

/// Within 1.5 ULP.
#[inline(always)]
fn exp(x: f64) -> f64 {
    // Masked logits are common, and some CPUs take a hundred cycles to underflow.
    let vanishes = x < -746.0;
    let (n, excess) = exp_parts(if vanishes { 0.0 } else { x.clamp(-746.0, 710.0) });
    // Two factors, since 2^n itself may be out of range.
    let exponents = n.wrapping_add(2 * 1023);
    let first = f64::from_bits(exponents >> 1 << 52);
    let second = f64::from_bits(exponents.wrapping_sub(exponents >> 1) << 52);
    (excess + 1.0) * first * if vanishes { 0.0 } else { second }
}

/// Within 4 ULP.
#[inline(always)]
fn tanh(x: f64) -> f64 {
    let (n, excess) = exp_parts((-2.0 * x.abs()).clamp(-40.0, 0.0));
    let scale = f64::from_bits(n.wrapping_add(1023) << 52);
    let exp_m1 = excess * scale + (scale - 1.0);
    (exp_m1 / (exp_m1 + 2.0)).copysign(x)
}

#[inline(always)]
fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + exp(-x))
}
