//! Resampling along one axis.

use bytemuck::{Pod, Zeroable, cast_slice};
use fearless_simd::prelude::*;

use crate::copy;
use crate::memory::shuffle::{MAX_BYTES, Move, Shuffle};
use crate::simd::{Hardware, Isa, LANES, load, splat, store};

/// Along the last axis, this many lines share each shuffle that is planned.
const BAND: usize = 64;

/// With fewer lines, planning the shuffles costs more than they save.
const MIN_LINES: usize = 6;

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
        let count = self.terms.len() / self.taps;
        let (source_len, target_len) = (self.len * self.inner, count * self.inner);
        let bands = target.chunks_mut(target_len.saturating_mul(BAND));
        for (source, target) in source.chunks(source_len.saturating_mul(BAND)).zip(bands) {
            if self.inner == 1 && dispatch!(isa, simd => self.band(simd, source, target)).is_some()
            {
                continue;
            }
            for (source, target) in source.chunks(source_len).zip(target.chunks_mut(target_len)) {
                match self.inner {
                    1 => self.elements(source, target),
                    _ => dispatch!(isa, simd => self.vectors(simd, source, target)),
                }
            }
        }
    }

    /// Resamples some lines with a lane for each new position, if shuffles can reach their terms.
    #[inline(always)]
    fn band<S: Hardware>(&self, simd: S, source: &[f32], target: &mut [f32]) -> Option<()> {
        let (lanes, count) = (S::f32s::LEN, self.terms.len() / self.taps);
        if const { S::IS_SCALAR } || self.len.min(count) < lanes || target.len() / count < MIN_LINES
        {
            return None;
        }
        let zero = S::f32s::splat(simd, 0.0);
        for first in (0..count).step_by(lanes).map(|first| first.min(count - lanes)) {
            for tap in 0..self.taps {
                let (mut moves, mut weights) = ([Move::default(); LANES], zero);
                for lane in 0..lanes {
                    let Term { at, weight } = self.terms[(first + lane) * self.taps + tap];
                    (moves[lane], weights[lane]) =
                        (Move { from: 4 * at as usize, to: 4 * lane }, weight);
                }
                let shuffle = Shuffle::new(simd, &moves[..lanes], 4, 4 * (self.len - lanes))?;
                for (source, target) in source.chunks(self.len).zip(target.chunks_mut(count)) {
                    let values: S::f32s =
                        shuffle.apply(simd, cast_slice(source), zero.to_bytes()).bitcast();
                    let sums = &mut target[first..][..lanes];
                    let so_far = if tap == 0 { zero } else { S::f32s::from_slice(simd, sums) };
                    (so_far + values * weights).store_slice(sums);
                }
            }
        }
        Some(())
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

/// From each line of `len` entries of `size` bytes, copies those at some positions within it.
/// Neither the source nor the target is empty.
pub fn pick(
    isa: Isa,
    len: usize,
    size: usize,
    positions: &[i32],
    source: &[u8],
    target: &mut [u8],
) {
    let bands = target.chunks_mut((positions.len() * size).saturating_mul(BAND));
    for (source, target) in source.chunks((len * size).saturating_mul(BAND)).zip(bands) {
        if dispatch!(isa, simd => pick_band(simd, len, size, positions, source, target)).is_none() {
            copy::gather(source, len, size, positions, target).expect("they lie within a line");
        }
    }
}

#[inline(always)]
fn pick_band<S: Hardware>(
    simd: S,
    len: usize,
    size: usize,
    positions: &[i32],
    source: &[u8],
    target: &mut [u8],
) -> Option<()> {
    let (bytes, count) = (S::u8s::LEN, positions.len());
    if const { S::IS_SCALAR } || !size.is_power_of_two() || len.min(count) * size < bytes {
        return None;
    }
    let lanes = bytes / size;
    (lanes > 1 && source.len() / (len * size) >= MIN_LINES).then_some(())?;
    let mut moves = [Move::default(); MAX_BYTES];
    for first in (0..count).step_by(lanes).map(|first| first.min(count - lanes)) {
        for (lane, &at) in positions[first..][..lanes].iter().enumerate() {
            moves[lane] = Move { from: at as usize * size, to: lane * size };
        }
        let shuffle = Shuffle::new(simd, &moves[..lanes], size, len * size - bytes)?;
        for (source, target) in source.chunks(len * size).zip(target.chunks_mut(count * size)) {
            let picked = shuffle.apply(simd, source, S::u8s::splat(simd, 0));
            picked.store_slice(&mut target[first * size..][..bytes]);
        }
    }
    Some(())
}
