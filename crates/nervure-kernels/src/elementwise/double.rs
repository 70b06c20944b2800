//! The point-wise functions in `f64`, one element at a time.

use crate::pointwise::Unary;

impl Unary {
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
            Self::Exp => libm::exp(x),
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
            Self::Tanh => libm::tanh(x),
            Self::Asinh => libm::asinh(x),
            // For large negative inputs, libm's formula returns numbers instead of NaN.
            Self::Acosh if x < 1.0 => f64::NAN,
            Self::Acosh => libm::acosh(x),
            Self::Atanh => libm::atanh(x),
            Self::Erf => libm::erf(x),
            Self::Sigmoid => 1.0 / (1.0 + libm::exp(-x)),
            Self::Silu => x * Self::Sigmoid.of_f64(x),
            Self::Gelu => 0.5 * x * libm::erfc(-x * std::f64::consts::FRAC_1_SQRT_2),
            Self::Softplus => Self::Relu.of_f64(x) + libm::log1p(libm::exp(-x.abs())),
            Self::Relu if x < 0.0 => 0.0,
            Self::LeakyRelu { alpha } if x < 0.0 => x * f64::from(alpha),
            Self::Elu { alpha } if x < 0.0 => libm::expm1(x) * f64::from(alpha),
            Self::Sign | Self::Relu | Self::LeakyRelu { .. } | Self::Elu { .. } => x,
            Self::ThresholdedRelu { alpha } if x > alpha.into() => x,
            Self::Shrink { limit, bias } if x < (-limit).into() => x + f64::from(bias),
            Self::Shrink { limit, bias } if x > limit.into() => x - f64::from(bias),
            Self::Above { threshold } if x > threshold.into() => 1.0,
            Self::ThresholdedRelu { .. } | Self::Shrink { .. } | Self::Above { .. } => 0.0,
        }
    }
}
