//! Resampling along one axis.

use bytemuck::{Pod, Zeroable};

use crate::simd::{Hardware, Isa, LANES, load, splat, store};

/// Makes each position along the middle axis of `[outer, len, inner]` a weighted sum of old ones.
///
/// Products are rounded and then added in order, so the bits don't depend on `inner`.
#[derive(Clone, Copy, Debug)]
pub struct Blend<'a> {
    /// The old size of the axis.
    pub len: usize,
    /// The product of the later axes.
    pub inner: usize,
    /// The terms of each sum, at least 1.
    pub taps: usize,
    /// For each new position in turn, its terms.
    pub terms: &'a [Term],
}

/// One term of a [`Blend`]'s sum.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Term {
    /// The old position.
    pub at: u32,
    /// The weight of the value at that position.
    pub weight: f32,
}

impl Blend<'_> {
    /// Resamples a source that isn't empty.
    pub fn run(&self, isa: Isa, source: &[f32], target: &mut [f32]) {
        let targets = target.chunks_exact_mut(self.terms.len() / self.taps * self.inner);
        for (source, target) in source.chunks_exact(self.len * self.inner).zip(targets) {
            match self.inner {
                1 => self.elements(source, target),
                _ => dispatch!(isa, simd => self.vectors(simd, source, target)),
            }
        }
    }

    fn elements(&self, source: &[f32], target: &mut [f32]) {
        for (terms, result) in self.terms.chunks_exact(self.taps).zip(target) {
            *result = terms
                .iter()
                .fold(0.0, |sum, &Term { at, weight }| sum + source[at as usize] * weight);
        }
    }

    #[inline(always)]
    fn vectors<S: Hardware>(&self, simd: S, source: &[f32], target: &mut [f32]) {
        let lines = target.chunks_exact_mut(self.inner);
        for (terms, line) in self.terms.chunks_exact(self.taps).zip(lines) {
            for (vector, target) in line.chunks_mut(LANES).enumerate() {
                let mut sum = splat(simd, 0.0);
                for &Term { at, weight } in terms {
                    sum +=
                        load(simd, &source[at as usize * self.inner + vector * LANES..]) * weight;
                }
                store(sum, target);
            }
        }
    }
}
