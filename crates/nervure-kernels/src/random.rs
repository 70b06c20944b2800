//! Counter-based random numbers.
//!
//! A draw is a pure function of a [`Key`] and a position, so it doesn't matter which thread, tile
//! or frame makes it. The generator is SplitMix64, started from a hash of the key's parts.

use fearless_simd::prelude::*;

use crate::simd::isa::{Isa, dispatch};
use crate::simd::lanes::{Hardware, LANES, Lanes, fma, load, splat, store};
use crate::simd::math::{ln_of_normal, sin_pi};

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

    /// The key that `u64::from` made these bits of.
    pub fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    /// An unrelated key for each `part`.
    #[inline]
    pub fn with(self, part: u64) -> Self {
        Self(self.bits(part))
    }

    #[inline(always)]
    fn state(self, position: u64) -> u64 {
        self.0.wrapping_add(position.wrapping_add(1).wrapping_mul(GAMMA))
    }

    #[inline(always)]
    fn bits(self, position: u64) -> u64 {
        mix(self.state(position))
    }

    /// The draw at `position`, uniform in `[0, 1)`.
    #[inline]
    pub fn uniform(self, position: usize) -> f32 {
        (self.bits(position as u64) >> 40) as i32 as f32 / 16_777_216.0
    }
}

impl From<Key> for u64 {
    fn from(key: Key) -> Self {
        key.0
    }
}

#[inline(always)]
fn mix(z: u64) -> u64 {
    let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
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
    // Few instruction sets multiply 64-bit lanes, so the bits are made one by one and parked as
    // they are. All else happens in one pass that fills every lane, however short the runs are.
    for (number, (high, low)) in
        target.chunks_mut(len.max(1)).zip(scratch.chunks_mut(len.max(1))).enumerate()
    {
        let Run { key, position } = run(number);
        let mut state = key.state(position as u64);
        for (high, low) in high.iter_mut().zip(low) {
            let bits = mix(state);
            (*high, *low) = (f32::from_bits((bits >> 32) as u32), f32::from_bits(bits as u32));
            state = state.wrapping_add(GAMMA);
        }
    }
    dispatch!(isa, simd => {
        for (target, low) in target.chunks_mut(LANES).zip(scratch.chunks(LANES)) {
            store(box_muller(load(simd, target), load(simd, low)), target);
        }
    });
}

/// A normal draw from the random bits in each pair of lanes.
#[inline(always)]
fn box_muller<S: Hardware>(high: Lanes<S>, low: Lanes<S>) -> Lanes<S> {
    // Over 2³¹ this is never zero, and fine enough near it to reach 6.6 standard deviations.
    let uniform = Lanes::float_from((high.to_bits() >> 1).cast_signed()) + 0.5;
    let radius = (ln_of_normal(uniform, splat(high.simd, -31.0)) * -2.0).sqrt();
    radius
        * sin_pi(fma(
            Lanes::float_from((low.to_bits() >> 8).cast_signed()),
            1.0 / 16_777_216.0,
            -0.5,
        ))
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
