//! The fixed-point arithmetic by which integer LSTMs are defined.
//!
//! A number has 16 bits, of which some are integer bits. Products round halves upward, and shifts
//! round them away from zero. The result of a sigmoid or a tanh has no integer bits.

use std::sync::OnceLock;

use nervure_graph::Constant;
use nervure_tensor::{Result, ensure};

/// With a larger factor, even a sum of 1 would overflow a gate.
const MAX_FACTOR: f32 = 65536.0;

/// A real factor, as `mantissa / 2³¹ / divisor`. Each division rounds.
pub struct Multiplier {
    pub mantissa: i64,
    pub divisor: i64,
}

impl Multiplier {
    pub fn new(factor: f32) -> Result<Self> {
        ensure!(
            (0.0..MAX_FACTOR).contains(&factor),
            Unsupported,
            "on i8, with scales in a ratio of {factor}"
        );
        let (fraction, exponent) = libm::frexp(factor.into());
        let mantissa = (fraction * (1u64 << 31) as f64) as i64;
        Ok(match exponent {
            ..-31 => Self { mantissa: 0, divisor: 1 },
            0.. => Self { mantissa: mantissa << exponent, divisor: 1 },
            _ => Self { mantissa, divisor: 1 << -exponent },
        })
    }
}

#[derive(Clone, Copy)]
pub enum Function {
    Sigmoid,
    Tanh,
}

/// A lookup table of a function, for inputs with `bits` integer bits, at most 6. Negative inputs
/// come last, which is where `Gather` finds a negative index.
pub fn table(function: Function, bits: u32) -> Constant {
    static TABLES: [[OnceLock<Constant>; 7]; 2] = [const { [const { OnceLock::new() }; 7] }; 2];
    let fill = move |values: &mut [i16]| {
        for (input, value) in values.iter_mut().enumerate() {
            *value = function.at((input as i16).into(), bits) as i16;
        }
        Ok(())
    };
    let make = || Constant::deferred_fill(&[1 << 16], fill).expect("the shape is within limits");
    TABLES[function as usize][bits as usize].get_or_init(make).clone()
}

/// The nearest value to 1 with no integer bits.
const ONE: i32 = i16::MAX as i32;

/// 1, with two integer bits.
const QUARTER_SCALE_ONE: i32 = 1 << 13;

impl Function {
    fn at(self, x: i32, bits: u32) -> i32 {
        match self {
            Self::Sigmoid if x == 0 => 1 << 14,
            Self::Sigmoid => {
                let upper = saturate(2 * two_over_one_plus(exp(-x.abs(), bits)));
                if x > 0 { upper } else { ONE - upper }
            }
            // With one more integer bit, the same bits mean twice the number.
            Self::Tanh => {
                x.signum()
                    * saturate(4 * (two_over_one_plus(exp(-x.abs(), bits + 1)) - QUARTER_SCALE_ONE))
            }
        }
    }
}

fn saturate(x: i32) -> i32 {
    x.clamp(i16::MIN.into(), ONE)
}

fn fixed(value: f64, bits: u32) -> i32 {
    libm::round(value * f64::from(1 << (15 - bits))) as i32
}

/// The product has as many integer bits as both factors together.
fn times(a: i32, b: i32) -> i32 {
    saturate((a * b + (1 << 14)) >> 15)
}

fn rounding_shift(x: i32, count: u32) -> i32 {
    x.signum() * ((x.abs() + (1 << (count - 1))) >> count)
}

/// `e^x` for a negative `x`: a series for `x` modulo 1/4, times a factor for each higher bit.
fn exp(x: i32, bits: u32) -> i32 {
    static FACTORS: OnceLock<[i32; 8]> = OnceLock::new();
    let factors = FACTORS
        .get_or_init(|| std::array::from_fn(|at| fixed(libm::exp(-f64::from(1 << at) / 8.0), 0)));
    let quarter = 1 << (13 - bits);
    let rest = (x & (quarter - 1)) - quarter;
    let quarters = (rest - x) / quarter;
    if quarters >= 128 {
        return 0;
    }
    let near = (rest << bits) + (1 << 12);
    let square = times(near, near);
    let higher =
        times(rounding_shift(times(square, square), 2) + times(square, near), fixed(1.0 / 3.0, 0));
    let series =
        saturate(factors[0] + times(factors[0], near + rounding_shift(higher + square, 1)));
    let set = (0..7).filter(|bit| quarters >> bit & 1 == 1);
    set.fold(series, |value, bit| times(value, factors[bit + 1]))
}

/// `2 / (1 + x)` with two integer bits, by three steps of Newton's method.
fn two_over_one_plus(x: i32) -> i32 {
    let half = rounding_shift(x + ONE, 1);
    let start = fixed(48.0 / 17.0, 2) + times(half, fixed(-32.0 / 17.0, 2));
    (0..3).fold(start, |guess, _| {
        guess + saturate(4 * times(guess, QUARTER_SCALE_ONE - times(half, guess)))
    })
}
