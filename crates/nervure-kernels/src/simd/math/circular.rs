//! The circular functions and their inverses.

use std::f32::consts::{FRAC_2_PI, FRAC_PI_2, PI};

use fearless_simd::{prelude::*, u32x16};

use super::{ROUNDER, polynomial, with_sign_of};
use crate::simd::{Hardware, LANES, Lanes, emulated, fma, splat};

/// Three numbers whose sum is π/2 to 72 bits.
const QUARTER_TURN: [f32; 3] = [FRAC_PI_2, -4.371_139e-8, -1.715_124_5e-15];

/// From this angle on, those bits are too few.
const LARGE: f32 = 1_048_576.0;

/// The biased exponent of [`LARGE`].
const LARGE_EXPONENT: usize = (LARGE.to_bits() >> 23) as usize;

/// For each exponent from that one on, the quarter turns in an angle's last place. They are modulo
/// 4, with 126 bits after the point.
static QUARTERS: [u128; 255 - LARGE_EXPONENT] = {
    // These are the first 256 bits of 2/π.
    let (high, low): (u128, u128) =
        (0xa2f9_836e_4e44_1529_fc27_57d1_f534_ddc0, 0xdb62_9599_3c43_9041_fe51_63ab_debb_c561);
    let (mut table, mut row) = ([0; 255 - LARGE_EXPONENT], 0);
    while row < table.len() {
        table[row] = match 280 - LARGE_EXPONENT - row {
            shift @ 128.. => high >> (shift - 128),
            shift => high << (128 - shift) | low >> shift,
        };
        row += 1;
    }
    table
};

/// Reduces the finite angles from [`LARGE`] on by Payne and Hanek's method, and leaves the others.
#[inline(never)]
fn reduce_large(angles: &[f32; LANES], quadrants: &mut [u32; LANES], rests: &mut [f32; LANES]) {
    const UNIT: f64 = std::f64::consts::FRAC_PI_2 / (1u128 << 64) as f64;
    for (lane, angle) in angles.iter().enumerate() {
        let (exponent, mantissa) = (angle.to_bits() >> 23, angle.to_bits() & 0x7f_ffff | 1 << 23);
        if let Some(each) = QUARTERS.get((exponent as usize).wrapping_sub(LARGE_EXPONENT)) {
            let quarters = (each.wrapping_mul(mantissa.into()) >> 64) as u64;
            quadrants[lane] = (quarters.wrapping_add(1 << 61) >> 62) as u32;
            rests[lane] = ((quarters << 2).cast_signed() as f64 * UNIT) as f32;
        }
    }
}

/// The magnitude of an angle, as whole quarter turns and a rest of about π/4 at most.
struct Reduced<S: Hardware> {
    /// The lowest two bits count the quarter turns.
    quadrant: u32x16<S>,
    /// The sine of the rest.
    sine: Lanes<S>,
    /// The cosine of the rest.
    cosine: Lanes<S>,
}

impl<S: Hardware> Reduced<S> {
    #[inline(always)]
    fn new(x: Lanes<S>) -> Self {
        shared_in_scalar_code!(S, {
            let angle = x.abs();
            let rounded = fma(angle, splat(x.simd, FRAC_2_PI), splat(x.simd, ROUNDER));
            let (mut quadrant, mut rest) = (rounded.to_bits(), angle);
            for part in QUARTER_TURN {
                // The sum cancels nearly all of the product, so that mustn't be rounded first.
                rest = match const { S::ROUNDS_TWICE } {
                    true => emulated::fma(rounded - ROUNDER, splat(x.simd, -part), rest),
                    false => fma(rounded - ROUNDER, -part, rest),
                };
            }
            // Bits are compared, since LLVM makes a maximum of floats, which a signalling NaN hides on ARM.
            if angle.to_bits().simd_ge(LARGE.to_bits()).any_true() {
                std::hint::cold_path();
                let (mut quadrants, mut rests) = (quadrant.to_array(), rest.to_array());
                reduce_large(&angle.to_array(), &mut quadrants, &mut rests);
                quadrant = u32x16::load_array(x.simd, quadrants);
                rest = Lanes::load_array(x.simd, rests);
            }
            let square = rest * rest;
            let odd = polynomial(square, [-1.948_133_4e-4, 8.331_911e-3, -0.166_666_51]);
            let even = [2.439_222_8e-5, -1.388_695_1e-3, 0.041_666_638, -0.5, 1.0];
            Self { quadrant, sine: fma(odd, square * rest, rest), cosine: polynomial(square, even) }
        })
    }

    /// The sine of the angle plus some more quarter turns.
    #[inline(always)]
    fn sine_after(self, quarters: u32) -> Lanes<S> {
        let quadrant = self.quadrant + quarters;
        negated_by(quadrant << 30, (quadrant & 1).simd_eq(0).select(self.sine, self.cosine))
    }
}

/// Negates the lanes where the highest bit of `signs` is set.
#[inline(always)]
fn negated_by<S: Hardware>(signs: u32x16<S>, x: Lanes<S>) -> Lanes<S> {
    Lanes::from_bits(x.to_bits() ^ (signs & (1 << 31)))
}

/// In `[-1, 1]`, odd, and within 2.5 ULP for any angle.
#[inline(always)]
pub fn sin<S: Hardware>(x: Lanes<S>) -> Lanes<S> {
    shared_in_scalar_code!(S, negated_by(x.to_bits(), Reduced::new(x).sine_after(0)))
}

/// In `[-1, 1]`, even, and within 2.5 ULP for any angle.
#[inline(always)]
pub fn cos<S: Hardware>(x: Lanes<S>) -> Lanes<S> {
    shared_in_scalar_code!(S, Reduced::new(x).sine_after(1))
}

/// Odd, and within 4.5 ULP for any angle.
#[inline(always)]
pub fn tan<S: Hardware>(x: Lanes<S>) -> Lanes<S> {
    shared_in_scalar_code!(S, {
        let Reduced { quadrant, sine, cosine } = Reduced::new(x);
        let is_even = (quadrant & 1).simd_eq(0);
        negated_by(x.to_bits(), is_even.select(sine, -cosine) / is_even.select(cosine, sine))
    })
}

/// `asin(a)` for a magnitude `a` up to ½, and `acos(a) / 2` above that.
#[inline(always)]
fn small_arc<S: Hardware>(a: Lanes<S>) -> Lanes<S> {
    const SERIES: [f32; 5] =
        [0.042_211_797, 0.024_152_093, 0.045_476_04, 0.074_952_52, 0.166_667_54];
    shared_in_scalar_code!(S, {
        let is_steep = a.simd_gt(0.5);
        let square = is_steep.select(fma(a, -0.5, 0.5), a * a);
        let sine = is_steep.select(square.sqrt(), a);
        fma(polynomial(square, SERIES), square * sine, sine)
    })
}

/// Odd, and within 2.5 ULP.
#[inline(always)]
pub fn asin<S: Hardware>(x: Lanes<S>) -> Lanes<S> {
    shared_in_scalar_code!(S, {
        let arc = small_arc(x.abs());
        with_sign_of(x, x.abs().simd_gt(0.5).select(fma(arc, -2.0, FRAC_PI_2), arc))
    })
}

/// Within 1.5 ULP.
#[inline(always)]
pub fn acos<S: Hardware>(x: Lanes<S>) -> Lanes<S> {
    shared_in_scalar_code!(S, {
        let arc = with_sign_of(x, small_arc(x.abs()));
        let end = x.simd_lt(0.0).select(splat(x.simd, PI), splat(x.simd, 0.0));
        x.abs().simd_gt(0.5).select(fma(arc, 2.0, end), splat(x.simd, FRAC_PI_2) - arc)
    })
}

/// Odd, and within 2.5 ULP.
#[inline(always)]
pub fn atan<S: Hardware>(x: Lanes<S>) -> Lanes<S> {
    const SERIES: [f32; 8] = [
        2.920_359_8e-3,
        -0.016_366_52,
        0.043_209_426,
        -0.075_519_934,
        0.106_658_93,
        -0.142_110_24,
        0.199_937_69,
        -0.333_331_53,
    ];
    shared_in_scalar_code!(S, {
        let (magnitude, is_steep) = (x.abs(), x.abs().simd_gt(1.0));
        let slope = is_steep.select(splat(x.simd, 1.0) / magnitude, magnitude);
        let square = slope * slope;
        let arc = fma(polynomial(square, SERIES), square * slope, slope);
        with_sign_of(x, is_steep.select(splat(x.simd, FRAC_PI_2) - arc, arc))
    })
}
