//! Arithmetic on single elements.

use bytemuck::Pod;
use nervure_kernels::pointwise::{Binary, Unary};
use nervure_tensor::{Result, ensure};

/// An element type with arithmetic. Integers wrap, and divide toward zero.
pub trait Number: Pod + PartialOrd + Send + Sync {
    const ZERO: Self;
    const ONE: Self;
    const LOWEST: Self;
    const HIGHEST: Self;

    fn apply(op: Binary, a: Self, b: Self) -> Result<Self>;

    /// A function that has no meaning for integers is worked out in `f64`, and truncated.
    fn map(op: Unary, x: Self) -> Self;

    /// The remainder of a quotient that is truncated, or else floored.
    fn remainder(a: Self, b: Self, truncates: bool) -> Result<Self>;

    /// The mean of `first` and some others, summed in order. For integers it is rounded down.
    fn mean(first: Self, others: impl ExactSizeIterator<Item = Self>) -> Self;

    /// As [`Self::apply`], for anything but a division or a power.
    #[inline]
    fn combine(op: Binary, a: Self, b: Self) -> Self {
        Self::apply(op, a, b).expect("only division and powers fail")
    }
}

/// Evaluates an expression with a type alias bound to the [`Number`] of an element type, or returns
/// an error if it has none.
macro_rules! with_number {
    ($dtype:expr, $T:ident => $body:expr) => {
        nervure_tensor::with_element!($dtype, $T in [
            F32: f32, F64: f64,
            I8: i8, I16: i16, I32: i32, I64: i64, U8: u8, U16: u16, U32: u32, U64: u64
        ] => $body, else return Err($crate::rules::unsupported($dtype)))
    };
}

pub(crate) use with_number;

/// As [`with_number`], for code that only adds, subtracts and multiplies. Signed integers then give
/// the same bits as unsigned ones, so they share their code.
macro_rules! with_wrapping {
    ($dtype:expr, $T:ident => $body:expr) => {
        nervure_tensor::with_element!($dtype, $T in [
            F32: f32, F64: f64,
            I8: u8, I16: u16, I32: u32, I64: u64, U8: u8, U16: u16, U32: u32, U64: u64
        ] => $body, else return Err($crate::rules::unsupported($dtype)))
    };
}
pub(crate) use with_wrapping;

macro_rules! integers {
    ($($type:ty),+) => {$(
        impl Number for $type {
            const ZERO: Self = 0;
            const ONE: Self = 1;
            const LOWEST: Self = Self::MIN;
            const HIGHEST: Self = Self::MAX;

            #[inline(always)]
            fn apply(op: Binary, a: Self, b: Self) -> Result<Self> {
                Ok(match op {
                    Binary::Add => a.wrapping_add(b),
                    Binary::Sub => a.wrapping_sub(b),
                    Binary::Mul => a.wrapping_mul(b),
                    Binary::Div => {
                        ensure!(b != 0, InvalidInput, "an integer is divided by zero");
                        a.wrapping_div(b)
                    }
                    Binary::Pow => power(a.into(), b.into())? as Self,
                    Binary::Min => a.min(b),
                    Binary::Max => a.max(b),
                    Binary::PRelu => if a < Self::ZERO { a.wrapping_mul(b) } else { a },
                })
            }

            #[inline(always)]
            fn map(op: Unary, x: Self) -> Self {
                match op {
                    Unary::Abs if x >= Self::ZERO => x,
                    Unary::Abs | Unary::Neg => x.wrapping_neg(),
                    Unary::Sign => Self::from(x > Self::ZERO) - Self::from(x < Self::ZERO),
                    Unary::Relu => x.max(Self::ZERO),
                    Unary::Floor | Unary::Ceil | Unary::Round => x,
                    _ => op.of_f64(x as f64) as Self,
                }
            }

            #[inline]
            fn remainder(a: Self, b: Self, truncates: bool) -> Result<Self> {
                ensure!(b != 0, InvalidInput, "an integer is divided by zero");
                let rest = a.wrapping_rem(b);
                let is_done = truncates || rest == 0 || (rest < Self::ZERO) == (b < Self::ZERO);
                Ok(if is_done { rest } else { rest + b })
            }

            fn mean(first: Self, others: impl ExactSizeIterator<Item = Self>) -> Self {
                let count = others.len() as i128 + 1;
                others.fold(i128::from(first), |sum, term| sum + i128::from(term)).div_euclid(count) as Self
            }
        }
    )+};
}

integers!(i8, i16, i32, i64, u8, u16, u32, u64);

/// A power that is correct in its low 64 bits. A negative exponent divides, rounding toward zero.
fn power(base: i128, exponent: i128) -> Result<i128> {
    ensure!(base != 0 || exponent >= 0, InvalidInput, "an integer is divided by zero");
    if exponent < 0 && base.abs() > 1 {
        return Ok(0);
    }
    let (mut result, mut square, mut left) = (1i64, base as i64, exponent.unsigned_abs());
    while left > 0 {
        result = result.wrapping_mul(if left & 1 == 1 { square } else { 1 });
        (square, left) = (square.wrapping_mul(square), left >> 1);
    }
    Ok(result.into())
}

macro_rules! floats {
    ($($type:ty),+) => {$(
        impl Number for $type {
            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;
            const LOWEST: Self = Self::NEG_INFINITY;
            const HIGHEST: Self = Self::INFINITY;

            #[inline(always)]
            fn apply(op: Binary, a: Self, b: Self) -> Result<Self> {
                Ok(match op {
                    Binary::Add => a + b,
                    Binary::Sub => a - b,
                    Binary::Mul => a * b,
                    Binary::Div => a / b,
                    Binary::Pow => libm::Libm::<Self>::pow(a, b),
                    Binary::Min if b < a || b.is_nan() => b,
                    Binary::Max if b > a || b.is_nan() => b,
                    Binary::PRelu if a < 0.0 => a * b,
                    Binary::Min | Binary::Max | Binary::PRelu => a,
                })
            }

            #[inline]
            fn map(op: Unary, x: Self) -> Self {
                op.of_f64(x.into()) as Self
            }

            #[inline]
            fn remainder(a: Self, b: Self, truncates: bool) -> Result<Self> {
                Ok(match libm::Libm::<Self>::fmod(a, b) {
                    rest if truncates => rest,
                    0.0 => Self::ZERO.copysign(b),
                    rest if (rest < 0.0) == (b < 0.0) => rest,
                    rest => rest + b,
                })
            }

            fn mean(first: Self, others: impl ExactSizeIterator<Item = Self>) -> Self {
                let count = (others.len() + 1) as Self;
                others.fold(first, |sum, term| sum + term) / count
            }
        }
    )+};
}

floats!(f32, f64);
