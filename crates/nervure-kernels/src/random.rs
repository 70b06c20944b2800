//! Filling buffers with the draws of a [`RandomKey`].

use fearless_simd::prelude::*;
use nervure_tensor::RandomKey;

use crate::simd::math::{ln_of_normal, sin_pi};
use crate::simd::{Hardware, Isa, LANES, Lanes, fma, load, splat, store};

/// Draws that are consecutive both in memory and in their sequence.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    /// The sequence.
    pub key: RandomKey,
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
    // Few instruction sets multiply 64-bit lanes, so scalar code makes the random bits and stores
    // them. A second pass transforms them in full vectors, however short the runs are.
    for (number, (high, low)) in
        target.chunks_mut(len.max(1)).zip(scratch.chunks_mut(len.max(1))).enumerate()
    {
        let Run { key, position } = run(number);
        let mut next_bits = key.bits_from(position as u64);
        for (high, low) in high.iter_mut().zip(low) {
            let bits = next_bits();
            (*high, *low) = (f32::from_bits((bits >> 32) as u32), f32::from_bits(bits as u32));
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
    // Divided by 2³¹, this is never zero, and gets small enough to reach 6.6 standard deviations.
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
    // Counting avoids a branch that would be mispredicted once in every draw.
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
