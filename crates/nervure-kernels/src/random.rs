//! Counter-based random numbers.
//!
//! A draw is a pure function of a [`Key`] and a position, so it doesn't matter which thread, tile
//! or frame makes it. The generator is SplitMix64, started from a hash of the key's parts.

use fearless_simd::prelude::*;

use crate::isa::{Isa, dispatch};
use crate::lanes::LANES;
use crate::lanes::{load, store};
use crate::math::{ln, sin_pi};

/// The odd number nearest to 2⁶⁴ over the golden ratio.
const GAMMA: u64 = 0x9e37_79b9_7f4a_7c15;

/// Names an endless sequence of draws.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key(u64);

impl Key {
    /// The key of a seed.
    #[inline]
    pub fn new(seed: u64) -> Self {
        Self(Self(seed).bits(0))
    }

    /// An unrelated key for each `part`.
    #[inline]
    pub fn with(self, part: u64) -> Self {
        Self(self.bits(part))
    }

    #[inline(always)]
    fn bits(self, position: u64) -> u64 {
        let z = self.0.wrapping_add(position.wrapping_add(1).wrapping_mul(GAMMA));
        let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ (z >> 31)
    }

    /// The draw at `position`, uniform in `[0, 1)`.
    #[inline]
    pub fn uniform(self, position: usize) -> f32 {
        unit((self.bits(position as u64) >> 40) as u32)
    }
}

/// 24 bits as a fraction.
#[inline(always)]
fn unit(bits: u32) -> f32 {
    bits as i32 as f32 / (1 << 24) as f32
}

/// Draws that lie side by side in memory and in their sequence.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    /// The sequence.
    pub key: Key,
    /// The position of the first draw.
    pub position: usize,
}

/// Fills each run of `len` elements with uniform draws in `[0, 1)`.
pub fn uniform(len: usize, run: &dyn Fn(usize) -> Run, target: &mut [f32]) {
    for (number, target) in target.chunks_mut(len.max(1)).enumerate() {
        let Run { key, position } = run(number);
        for (i, draw) in target.iter_mut().enumerate() {
            *draw = key.uniform(position + i);
        }
    }
}

/// Fills each run of `len` elements with standard normal draws, by the Box-Muller transform.
/// `scratch` is as long as `target`.
pub fn normal(
    isa: Isa,
    len: usize,
    run: &dyn Fn(usize) -> Run,
    target: &mut [f32],
    scratch: &mut [f32],
) {
    assert_eq!(target.len(), scratch.len());
    dispatch!(isa, simd => {
        for (number, (radii, angles)) in target.chunks_mut(len.max(1)).zip(scratch.chunks_mut(len.max(1))).enumerate() {
            let Run { key, position } = run(number);
            for (i, (radius, angle)) in radii.iter_mut().zip(angles).enumerate() {
                let bits = key.bits((position + i) as u64);
                // Never zero, and fine enough near it to reach 6.6 standard deviations.
                *radius = (((bits >> 33) as i32) as f32 + 0.5) / (1u32 << 31) as f32;
                *angle = unit(bits as u32 >> 8) - 0.5;
            }
        }
        for (radii, angles) in target.chunks_mut(LANES).zip(scratch.chunks(LANES)) {
            store((ln(load(simd, radii)) * -2.0).sqrt() * sin_pi(load(simd, angles)), radii);
        }
    });
}

/// The class that a uniform `draw` lands on. A class of zero weight is never chosen, unless no
/// weight is positive: then the answer is class 0.
pub fn choose(weights: &[f32], draw: f32) -> usize {
    // In f64 a draw below 1 stays below the total, however many classes there are.
    let threshold = f64::from(draw) * weights.iter().map(|&weight| f64::from(weight)).sum::<f64>();
    let mut reached = 0.0;
    // Counting avoids a branch that would be mispredicted once a draw.
    let passed = weights.iter().filter(|&&weight| {
        reached += f64::from(weight);
        reached <= threshold
    });
    let class = passed.count();
    match weights.get(class) {
        Some(&weight) if weight > 0.0 => class,
        // The total is zero, infinite or NaN.
        _ => weights.iter().position(|&weight| weight > 0.0).unwrap_or(0),
    }
}
