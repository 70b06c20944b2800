//! Flushing tiny numbers to zero, by rule.
//!
//! Many CPUs take over a hundred cycles for a multiplication that reads or gives a subnormal number.
//! Their modes for flushing differ, and WebAssembly has none, so we flush at defined places instead.
//! The tests are on the bits, which is never slow, and a flushed number keeps its sign.

use fearless_simd::{prelude::*, u32x16};

use crate::simd::{Hardware, Isa, LANES, Lanes, load, store};

const SIGN: u32 = 1 << 31;

/// The least magnitude that isn't flushed, as its bits.
#[derive(Clone, Copy, Debug)]
pub struct Threshold(u32);

/// For weights and what they multiply: 2⁻¹⁰³, about 1e-31. The product of that and any factor down
/// to 2⁻²³ is still normal.
pub const OPERAND: Threshold = Threshold((127 - 103) << 23);

/// For recurrent state: 2⁻⁴⁰, about 1e-12. It is higher because `tanh` and the sigmoid square the
/// product of the state and a weight.
pub const STATE: Threshold = Threshold((127 - 40) << 23);

impl Threshold {
    /// Flushes one number.
    #[inline(always)]
    pub fn of(self, x: f32) -> f32 {
        let bits = x.to_bits();
        f32::from_bits(if bits & !SIGN < self.0 { bits & SIGN } else { bits })
    }

    /// Flushes each element.
    pub fn apply_in_place(self, values: &mut [f32]) {
        values.iter_mut().for_each(|x| *x = self.of(*x));
    }

    /// Copies elements, and flushes them.
    pub fn copy(self, isa: Isa, source: &[f32], target: &mut [f32]) {
        assert_eq!(source.len(), target.len());
        dispatch!(isa, simd => {
            for (source, target) in source.chunks(LANES).zip(target.chunks_mut(LANES)) {
                store(self.of_lanes(load(simd, source)), target);
            }
        });
    }

    /// Whether flushing would change an element.
    pub fn changes(self, isa: Isa, values: &[f32]) -> bool {
        dispatch!(isa, simd => self.is_above(least_rank(simd, values)))
    }

    /// The same for a matrix of `[rows, len]` whose rows are `stride` apart.
    pub(crate) fn changes_rows(
        self,
        isa: Isa,
        values: &[f32],
        [rows, len]: [usize; 2],
        stride: usize,
    ) -> bool {
        dispatch!(isa, simd => {
            let mut least = u32x16::splat(simd, u32::MAX);
            for row in 0..rows {
                least = least.min(least_rank(simd, &values[row * stride..][..len]));
            }
            self.is_above(least)
        })
    }

    /// Flushes each lane.
    #[inline(always)]
    pub(crate) fn of_lanes<S: Hardware>(self, x: Lanes<S>) -> Lanes<S> {
        shared_in_scalar_code!(S, {
            let bits = x.to_bits();
            Lanes::from_bits((bits & !SIGN).simd_lt(self.0).select(bits & SIGN, bits))
        })
    }

    /// Flushes each lane behind a branch, which adds nothing to a chain of dependent instructions.
    #[inline(always)]
    pub(crate) fn of_ordinary_lanes<S: Hardware>(self, x: Lanes<S>) -> Lanes<S> {
        shared_in_scalar_code!(S, {
            if self.is_above(rank(x)) {
                // This keeps the compiler from turning the branch into a select.
                std::hint::black_box(());
                self.of_lanes(x)
            } else {
                x
            }
        })
    }

    #[inline(always)]
    fn is_above<S: Hardware>(self, ranks: u32x16<S>) -> bool {
        ranks.simd_lt(2 * self.0 - 1).any_true()
    }
}

/// Orders numbers by magnitude, except that zeros come last.
#[inline(always)]
fn rank<S: Hardware>(x: Lanes<S>) -> u32x16<S> {
    x.to_bits() + x.to_bits() - 1
}

#[inline(always)]
fn least_rank<S: Hardware>(simd: S, values: &[f32]) -> u32x16<S> {
    let (whole, rest) = values.as_chunks::<LANES>();
    let mut least = u32x16::splat(simd, u32::MAX);
    for vector in whole {
        least = least.min(rank(load(simd, vector)));
    }
    if rest.is_empty() { least } else { least.min(rank(load(simd, rest))) }
}
