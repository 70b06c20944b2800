//! The `f32` functions of one and two elements.

use fearless_simd::prelude::*;

use crate::elementwise::sweep::Sweep;
use crate::simd::isa::{Isa, dispatch};
use crate::simd::lanes::{LANES, Lanes, splat};
use crate::simd::math;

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

/// Applies an expression of two vectors, compiled as a loop of its own for each instruction set.
macro_rules! map {
    ($isa:expr, $sweep:expr, |$a:tt, $b:tt| $body:expr) => {
        dispatch!($isa, simd => $sweep.map(simd, #[inline(always)] |$a, $b| $body))
    };
}

impl Unary {
    /// Replaces each element by its image.
    pub fn apply_in_place(self, isa: Isa, values: &mut [f32]) {
        self.apply(isa, &Sweep::in_place(values));
    }

    pub(crate) fn apply(self, isa: Isa, sweep: &Sweep<'_>) {
        match self {
            Self::Abs => map!(isa, sweep, |x, _| x.abs()),
            Self::Neg => map!(isa, sweep, |x, _| -x),
            Self::Sign => map!(isa, sweep, |x, _| x
                .abs()
                .simd_gt(0.0)
                .select(splat(x.simd, 1.0).copysign(x), x)),
            Self::Floor => map!(isa, sweep, |x, _| x.floor()),
            Self::Ceil => map!(isa, sweep, |x, _| x.ceil()),
            Self::Round => map!(isa, sweep, |x, _| x.round_ties_even()),
            Self::Reciprocal => map!(isa, sweep, |x, _| splat(x.simd, 1.0) / x),
            Self::Sqrt => map!(isa, sweep, |x, _| x.sqrt()),
            Self::Exp => map!(isa, sweep, |x, _| math::exp(x)),
            Self::Log => map!(isa, sweep, |x, _| math::ln(x)),
            Self::Sin => map!(isa, sweep, |x, _| Lanes::load_array(x.simd, x.map(libm::sinf))),
            Self::Cos => map!(isa, sweep, |x, _| Lanes::load_array(x.simd, x.map(libm::cosf))),
            Self::Erf => map!(isa, sweep, |x, _| math::erf(x)),
            Self::Tanh => map!(isa, sweep, |x, _| math::tanh(x)),
            Self::Sigmoid => map!(isa, sweep, |x, _| math::sigmoid(x)),
            Self::Silu => map!(isa, sweep, |x, _| x * math::sigmoid(x)),
            Self::Gelu => map!(isa, sweep, |x, _| math::gelu(x)),
            Self::Softplus => map!(isa, sweep, |x, _| math::softplus(x)),
            Self::Relu => map!(isa, sweep, |x, _| math::at_least(x, 0.0)),
            Self::LeakyRelu { alpha } => {
                map!(isa, sweep, |x, _| x.simd_lt(0.0).select(x * alpha, x))
            }
            Self::ThresholdedRelu { alpha } => {
                map!(isa, sweep, |x, _| x.simd_gt(alpha).select(x, splat(x.simd, 0.0)))
            }
            Self::Shrink { limit, bias } => map!(isa, sweep, |x, _| {
                let upper = x.simd_gt(limit).select(x - bias, splat(x.simd, 0.0));
                x.simd_lt(-limit).select(x + bias, upper)
            }),
            Self::Above { threshold } => map!(isa, sweep, |x, _| {
                x.simd_gt(threshold).select(splat(x.simd, 1.0), splat(x.simd, 0.0))
            }),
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
            | Self::Atanh => {
                map!(isa, sweep, |x, _| Lanes::load_array(x.simd, by_way_of_f64(self, *x)))
            }
            Self::Elu { alpha: 1.0 } => map!(isa, sweep, |x, _| math::elu(x)),
            Self::Elu { alpha } => {
                map!(isa, sweep, |x, _| x
                    .simd_lt(0.0)
                    .select(math::exp_m1_of_negative(x) * alpha, x));
            }
        }
    }
}

impl Binary {
    pub(crate) fn apply(self, isa: Isa, sweep: &Sweep<'_>) {
        match self {
            Self::Add => map!(isa, sweep, |a, b| a + b),
            Self::Sub => map!(isa, sweep, |a, b| a - b),
            Self::Mul => map!(isa, sweep, |a, b| a * b),
            Self::Div => map!(isa, sweep, |a, b| a / b),
            Self::Pow => map!(isa, sweep, |a, b| Lanes::load_array(a.simd, powers(*a, *b))),
            Self::Min => map!(isa, sweep, |a, b| math::min(a, b)),
            Self::Max => map!(isa, sweep, |a, b| math::max(a, b)),
            Self::PRelu => map!(isa, sweep, |a, b| a.simd_lt(0.0).select(a * b, a)),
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

/// For functions too rare in models to have a polynomial of their own. It is within 1 ULP.
#[inline(never)]
fn by_way_of_f64(function: Unary, values: [f32; LANES]) -> [f32; LANES] {
    values.map(|x| function.of_f64(x.into()) as f32)
}
