//! The `f32` functions of one and two elements.

use fearless_simd::prelude::*;

use crate::elementwise::map_loop::MapLoop;
use crate::simd::{Isa, LANES, Lanes, math, splat};

/// A function of one element.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Unary {
    Abs,
    Neg,
    Sign,
    Floor,
    Ceil,
    /// To the nearest integer, and to the even one on a tie.
    Round,
    Reciprocal,
    Sqrt,
    Exp,
    Log,
    Sin,
    Cos,
    Erf,
    Tanh,
    Sigmoid,
    /// `x * sigmoid(x)`, with the bits that the two steps would give.
    Silu,
    Gelu,
    Softplus,
    Relu,
    LeakyRelu {
        alpha: f32,
    },
    Elu {
        alpha: f32,
    },
    /// `x` above `alpha`, or else 0.
    ThresholdedRelu {
        alpha: f32,
    },
    /// `x` moved toward 0 by `bias` where it is beyond `±limit`, or else 0.
    Shrink {
        limit: f32,
        bias: f32,
    },
    /// 1 above `threshold`, or else 0.
    Above {
        threshold: f32,
    },
    Expm1,
    Log1p,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Asinh,
    Acosh,
    Atanh,
}

/// A function of two elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    Pow,
    /// NaN if either is.
    Min,
    /// NaN if either is.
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
            Self::Sin => map!(|x| Lanes::load_array(x.simd, x.map(libm::sinf))),
            Self::Cos => map!(|x| Lanes::load_array(x.simd, x.map(libm::cosf))),
            Self::Erf => map!(|x| math::erf(x)),
            Self::Tanh => map!(|x| math::tanh(x)),
            Self::Sigmoid => map!(|x| math::sigmoid(x)),
            Self::Silu => map!(|x| x * math::sigmoid(x)),
            Self::Gelu => map!(|x| math::gelu(x)),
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
            Self::Expm1
            | Self::Log1p
            | Self::Tan
            | Self::Asin
            | Self::Acos
            | Self::Atan
            | Self::Sinh
            | Self::Cosh
            | Self::Asinh
            | Self::Acosh
            | Self::Atanh => map!(|x| Lanes::load_array(x.simd, by_way_of_f64(self, *x))),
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
            Self::Pow => map!(|a, b| Lanes::load_array(a.simd, powers(*a, *b))),
            Self::Min => map!(|a, b| math::min(a, b)),
            Self::Max => map!(|a, b| math::max(a, b)),
            Self::PRelu => map!(|a, b| a.simd_lt(0.0).select(a * b, a)),
        }
    }
}

/// A square is defined as a product, so that a chain can use one for a constant exponent of 2.
fn powers(bases: [f32; LANES], exponents: [f32; LANES]) -> [f32; LANES] {
    std::array::from_fn(|lane| match (bases[lane], exponents[lane]) {
        (base, 2.0) => base * base,
        (base, exponent) => libm::powf(base, exponent),
    })
}

/// Computes in `f64`, within 1 ULP, the functions that are too rare to have a polynomial.
#[inline(never)]
fn by_way_of_f64(function: Unary, values: [f32; LANES]) -> [f32; LANES] {
    values.map(|x| function.of_f64(x.into()) as f32)
}
