//! The `f32` functions of one and two elements.

use fearless_simd::prelude::*;

use crate::elementwise::map_loop::MapLoop;
use crate::simd::{Isa, math, splat};

/// A function of one element.
///
/// The bounds are for `f32`, in units in the last place (ULP) of the exact result. A function with
/// no bound is rounded correctly.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unary {
    /// The magnitude.
    Abs,
    /// `-x`.
    Neg,
    /// 1 or -1. A zero or a NaN stays as it is.
    Sign,
    /// Rounds down to an integer.
    Floor,
    /// Rounds up to an integer.
    Ceil,
    /// Rounds to the nearest integer, and to the even one on a tie.
    Round,
    /// `1 / x`.
    Reciprocal,
    /// The square root.
    Sqrt,
    /// The exponential, within 1.5 ULP.
    Exp,
    /// The natural logarithm, within 1.5 ULP.
    Log,
    /// The sine of any angle in radians, within 2.5 ULP.
    Sin,
    /// The cosine of any angle in radians, within 2.5 ULP.
    Cos,
    /// The error function, within 2 ULP.
    Erf,
    /// The hyperbolic tangent, within 3 ULP.
    Tanh,
    /// `1 / (1 + exp(-x))`, within 3 ULP above -16, and 7 ULP above -87.3.
    Sigmoid,
    /// `x * sigmoid(x)`, with the bits that the two steps would give.
    Silu,
    /// `x Φ(x)`, where `Φ` is the normal distribution, within 1.5e-7 times the larger of `x` and 1.
    Gelu,
    /// `x (1 + tanh(√(2/π) (x + 0.044715 x³))) / 2`, within 2e-7 times the larger of `x` and 1.
    GeluByTanh,
    /// `ln(1 + exp(x))`, within 3 ULP.
    Softplus,
    /// 0 for a negative `x`, or else `x`.
    Relu,
    /// `alpha * x` for a negative `x`, or else `x`.
    LeakyRelu {
        /// The slope below 0.
        alpha: f32,
    },
    /// `alpha * (exp(x) - 1)` for a negative `x`, or else `x`. The difference is within 2 ULP.
    Elu {
        /// How far below 0 the curve levels off.
        alpha: f32,
    },
    /// `x` above `alpha`, or else 0.
    ThresholdedRelu {
        /// The largest `x` that gives 0.
        alpha: f32,
    },
    /// `x` moved toward 0 by `bias` where it is beyond `±limit`, or else 0.
    Shrink {
        /// The largest magnitude that gives 0.
        limit: f32,
        /// How far the other values move.
        bias: f32,
    },
    /// 1 above `threshold`, or else 0.
    Above {
        /// The largest `x` that gives 0.
        threshold: f32,
    },
    /// `exp(x) - 1`, within 2.5 ULP.
    Expm1,
    /// `ln(1 + x)`, within 2 ULP.
    Log1p,
    /// The tangent of any angle in radians, within 4.5 ULP.
    Tan,
    /// The inverse sine, within 2.5 ULP.
    Asin,
    /// The inverse cosine, within 1.5 ULP.
    Acos,
    /// The inverse tangent, within 2.5 ULP.
    Atan,
    /// The hyperbolic sine, within 3 ULP.
    Sinh,
    /// The hyperbolic cosine, within 2.5 ULP.
    Cosh,
    /// The inverse hyperbolic sine, within 3 ULP.
    Asinh,
    /// The inverse hyperbolic cosine, within 3 ULP.
    Acosh,
    /// The inverse hyperbolic tangent, within 3 ULP.
    Atanh,
}

/// A function of two elements, `a` and `b`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binary {
    /// `a + b`.
    Add,
    /// `a - b`.
    Sub,
    /// `a * b`.
    Mul,
    /// `a / b`.
    Div,
    /// `a` to the power of `b`, with the special cases of IEEE 754.
    ///
    /// In `f32` it is within 0.51 ULP, so a result that the type can hold is exact. Cubes and fourth
    /// powers are two multiplications, which are within 2 ULP.
    Pow,
    /// The smaller, or NaN if either is.
    Min,
    /// The larger, or NaN if either is.
    Max,
    /// `a` if it isn't negative, or else `a * b`.
    PRelu,
}

impl Unary {
    /// Applies the function to each element.
    pub fn apply_in_place(self, isa: Isa, values: &mut [f32]) {
        self.apply(isa, &MapLoop::in_place(values));
    }

    pub(crate) fn apply(self, isa: Isa, map_loop: &MapLoop<'_>) {
        // Each function is compiled as a separate loop for each instruction set.
        macro_rules! map {
            (|$x:ident| $body:expr) => {
                dispatch!(isa, simd => map_loop.map(simd, inlined!(|$x, _| $body)))
            };
        }
        match self {
            Self::Abs => map!(|x| x.abs()),
            Self::Neg => map!(|x| -x),
            Self::Sign => map!(|x| x.abs().simd_gt(0.0).select(splat(x.simd, 1.0).copysign(x), x)),
            Self::Floor => map!(|x| x.floor()),
            Self::Ceil => map!(|x| x.ceil()),
            Self::Round => map!(|x| x.round_ties_even()),
            Self::Reciprocal => map!(|x| splat(x.simd, 1.0) / x),
            Self::Sqrt => map!(|x| x.sqrt()),
            Self::Exp => map!(|x| math::exp(x)),
            Self::Log => map!(|x| math::ln(x)),
            Self::Sin => map!(|x| math::sin(x)),
            Self::Cos => map!(|x| math::cos(x)),
            Self::Erf => map!(|x| math::erf(x)),
            Self::Tanh => map!(|x| math::tanh(x)),
            Self::Sigmoid => map!(|x| math::sigmoid(x)),
            Self::Silu => map!(|x| x * math::sigmoid(x)),
            Self::Gelu => map!(|x| math::gelu(x)),
            Self::GeluByTanh => map!(|x| math::gelu_by_tanh(x)),
            Self::Softplus => map!(|x| math::softplus(x)),
            Self::Relu => map!(|x| math::at_least(x, 0.0)),
            Self::LeakyRelu { alpha } => map!(|x| x.simd_lt(0.0).select(x * alpha, x)),
            Self::ThresholdedRelu { alpha } => {
                map!(|x| x.simd_gt(alpha).select(x, splat(x.simd, 0.0)))
            }
            Self::Shrink { limit, bias } => map!(|x| {
                let upper = x.simd_gt(limit).select(x - bias, splat(x.simd, 0.0));
                x.simd_lt(-limit).select(x + bias, upper)
            }),
            Self::Above { threshold } => {
                map!(|x| x.simd_gt(threshold).select(splat(x.simd, 1.0), splat(x.simd, 0.0)))
            }
            Self::Expm1 => map!(|x| math::exp_m1(x)),
            Self::Log1p => map!(|x| math::ln_1p(x)),
            Self::Tan => map!(|x| math::tan(x)),
            Self::Asin => map!(|x| math::asin(x)),
            Self::Acos => map!(|x| math::acos(x)),
            Self::Atan => map!(|x| math::atan(x)),
            Self::Sinh => map!(|x| math::sinh(x)),
            Self::Cosh => map!(|x| math::cosh(x)),
            Self::Asinh => map!(|x| math::asinh(x)),
            Self::Acosh => map!(|x| math::acosh(x)),
            Self::Atanh => map!(|x| math::atanh(x)),
            Self::Elu { alpha: 1.0 } => map!(|x| math::elu(x)),
            Self::Elu { alpha } => {
                map!(|x| x.simd_lt(0.0).select(math::exp_m1_of_negative(x) * alpha, x))
            }
        }
    }
}

impl Binary {
    pub(crate) fn apply(self, isa: Isa, map_loop: &MapLoop<'_>) {
        macro_rules! map {
            (|$a:ident, $b:ident| $body:expr) => {
                dispatch!(isa, simd => map_loop.map(simd, inlined!(|$a, $b| $body)))
            };
        }
        match self {
            Self::Add => map!(|a, b| a + b),
            Self::Sub => map!(|a, b| a - b),
            Self::Mul => map!(|a, b| a * b),
            Self::Div => map!(|a, b| a / b),
            // These exponents give the bits that `pow` does, for far less work.
            Self::Pow => match map_loop.constant_operand() {
                Some(-1.0) => Unary::Reciprocal.apply(isa, map_loop),
                Some(0.5) => map!(|a, _b| math::root(a)),
                Some(2.0) => map!(|a, _b| a * a),
                Some(3.0) => map!(|a, _b| a * a * a),
                Some(4.0) => map!(|a, _b| (a * a) * (a * a)),
                _ => map!(|a, b| math::pow(a, b)),
            },
            Self::Min => map!(|a, b| math::min(a, b)),
            Self::Max => map!(|a, b| math::max(a, b)),
            Self::PRelu => map!(|a, b| a.simd_lt(0.0).select(a * b, a)),
        }
    }
}
