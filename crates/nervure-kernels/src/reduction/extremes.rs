//! Finding where the largest or the smallest `f32`s are. An axis must be shorter than 2³².

#![allow(unsafe_code)]

use fearless_simd::{mask32x16, prelude::*, u32x16};

use crate::reduce::Axis;
use crate::simd::math::max_or_first;
use crate::simd::{Hardware, Isa, LANES, Lanes, fold, load, load_columns, load_or, splat};

const SIGN: u32 = 1 << 31;

/// Rows up to this long are searched 16 at a time, one in each lane.
const MAX_SHORT_ROW: usize = 32;

/// The largest value of a function over a row that isn't empty. It skips NaNs, unless one is first.
#[inline(always)]
pub(super) fn largest<S: Hardware>(
    simd: S,
    row: &[f32],
    function: impl Fn(Lanes<S>) -> Lanes<S>,
) -> f32 {
    let mut maxima = [function(splat(simd, row[0])); 2];
    let (pairs, rest) = row.as_chunks::<{ 2 * LANES }>();
    for pair in pairs {
        maxima[0] = max_or_first(maxima[0], function(load(simd, pair)));
        maxima[1] = max_or_first(maxima[1], function(load(simd, &pair[LANES..])));
    }
    for vector in rest.chunks(LANES) {
        maxima[0] = max_or_first(maxima[0], function(load_or(simd, vector, row[0])));
    }
    fold(max_or_first(maxima[0], maxima[1]), inlined!(|a, b| max_or_first(a, b)))
}

/// A search for one extreme along an axis. A NaN wins only if it comes first.
#[derive(Clone, Copy, Debug)]
pub struct Extreme {
    /// Whether it is the largest, rather than the smallest.
    pub largest: bool,
    /// Whether the last of several equal ones wins, rather than the first.
    pub last: bool,
}

/// The best so far in each lane.
struct Leaders<S: Hardware> {
    values: Lanes<S>,
    positions: u32x16<S>,
    takes_ties: mask32x16<S>,
}

impl<S: Hardware> Leaders<S> {
    #[inline(always)]
    fn new(first: Lanes<S>, takes_ties: bool) -> Self {
        let (positions, takes_ties) =
            (u32x16::splat(first.simd, 0), mask32x16::splat(first.simd, takes_ties));
        Self { values: first, positions, takes_ties }
    }

    #[inline(always)]
    fn meet(&mut self, values: Lanes<S>, position: usize) {
        shared_in_scalar_code!(S, {
            let wins =
                values.simd_gt(self.values) | (values.simd_eq(self.values) & self.takes_ties);
            self.positions =
                wins.select(u32x16::splat(values.simd, position as u32), self.positions);
            self.values = max_or_first(self.values, values);
        })
    }

    #[inline(always)]
    fn store(self, target: &mut [i64]) {
        for (result, position) in target.iter_mut().zip(self.positions.to_array()) {
            *result = position.into();
        }
    }
}

impl Extreme {
    /// Searches the middle axis of `[outer, len, inner]`, which must not be empty.
    pub fn find(self, isa: Isa, Axis { len, inner }: Axis, source: &[f32], target: &mut [i64]) {
        dispatch!(isa, simd => {
            if inner == 1 {
                return self.in_rows(simd, len, source, target);
            }
            for (source, target) in source.chunks_exact(len * inner).zip(target.chunks_exact_mut(inner)) {
                for (column, target) in (0..).step_by(LANES).zip(target.chunks_mut(LANES)) {
                    let line = inlined!(|k: usize| self.signed(load(simd, &source[k * inner + column..])));
                    let mut leaders = Leaders::new(line(0), self.last);
                    for k in 1..len {
                        leaders.meet(line(k), k);
                    }
                    leaders.store(target);
                }
            }
        });
    }

    /// Negates the values if the smallest is wanted, which makes it the largest.
    #[inline(always)]
    fn signed<S: Hardware>(self, values: Lanes<S>) -> Lanes<S> {
        shared_in_scalar_code!(
            S,
            Lanes::from_bits(values.to_bits() ^ if self.largest { 0 } else { SIGN })
        )
    }

    #[inline(always)]
    fn in_rows<S: Hardware>(self, simd: S, len: usize, source: &[f32], target: &mut [i64]) {
        let mut done = 0;
        if len <= MAX_SHORT_ROW && S::ACCUMULATORS > 1 {
            let reach = (LANES - 1) * len + len.next_multiple_of(4);
            for target in target.chunks_exact_mut(LANES) {
                let Some(block) = source[done * len..].get(..reach) else { break };
                // SAFETY: `k` is a multiple of 4 below `len`, so the block holds the last row's four.
                let four = inlined!(|k| unsafe { load_columns(simd, block.as_ptr().add(k), len) });
                let mut leaders = Leaders::new(self.signed(four(0)[0]), self.last);
                for k in (0..len).step_by(4) {
                    for (i, values) in four(k).into_iter().enumerate() {
                        if k + i < len {
                            leaders.meet(self.signed(values), k + i);
                        }
                    }
                }
                leaders.store(target);
                done += LANES;
            }
        }
        for (row, result) in source[done * len..].chunks_exact(len).zip(&mut target[done..]) {
            *result = if len < 8 { self.in_few(row) } else { self.in_row(simd, row) } as i64;
        }
    }

    #[inline(always)]
    fn in_few(self, row: &[f32]) -> usize {
        let sign = if self.largest { 1.0 } else { -1.0 };
        let mut best = (0, row[0] * sign);
        for (position, value) in row.iter().map(|value| value * sign).enumerate() {
            let wins = (value > best.1) | (self.last & (value == best.1));
            best = std::hint::select_unpredictable(wins, (position, value), best);
        }
        best.0
    }

    /// Finds the extreme's value first, and then where that is.
    #[inline(always)]
    fn in_row<S: Hardware>(self, simd: S, row: &[f32]) -> usize {
        let best = self.signed(splat(simd, largest(simd, row, inlined!(|x| self.signed(x)))));
        let vectors = row.len().div_ceil(LANES);
        for number in 0..vectors {
            let start = LANES * if self.last { vectors - 1 - number } else { number };
            let present = !(u64::MAX << LANES.min(row.len() - start));
            let hits = load(simd, &row[start..]).simd_eq(best).to_bitmask() & present;
            if hits != 0 {
                return start
                    + if self.last { hits.ilog2() } else { hits.trailing_zeros() } as usize;
            }
        }
        0
    }
}

/// Writes where a row's largest or smallest elements are, best first, as many as `positions` holds.
///
/// Of equal ones the earlier comes first, and NaN counts as the largest. `scratch` must be as long
/// as the row.
pub fn top(isa: Isa, largest: bool, row: &[f32], scratch: &mut [u64], positions: &mut [i64]) {
    let count = positions.len();
    // The elements are dealt into sets. If `count` sets each have one at least as good as some
    // bound, then no element beyond that bound is wanted, and few are left to sort.
    let sets = (2 * count).next_multiple_of(LANES);
    let candidates = dispatch!(isa, simd => {
        let (whole, mut bound) = (row.as_chunks::<LANES>().0, u32::MAX);
        if row.len() >= 2 * sets {
            for (first, bests) in scratch[..sets].chunks_exact_mut(LANES).enumerate() {
                let mut best = u32x16::splat(simd, u32::MAX);
                for vector in whole[first..].iter().step_by(sets / LANES) {
                    best = best.min(ranks(Lanes::load_array_ref(simd, vector), largest));
                }
                if sets == LANES {
                    bound = nth_least(best, count);
                }
                bests.iter_mut().zip(best.to_array()).for_each(|(slot, rank)| *slot = rank.into());
            }
            if sets > LANES {
                bound = *scratch[..sets].select_nth_unstable(count - 1).1 as u32;
            }
        }
        let mut found = 0;
        for (number, vector) in row.chunks(LANES).enumerate() {
            let ranks = ranks(load(simd, vector), largest);
            let mut hits = ranks.simd_le(bound).to_bitmask() & !(u64::MAX << vector.len());
            while hits != 0 {
                let lane = hits.trailing_zeros() as usize % LANES;
                scratch[found] = u64::from(ranks[lane]) << 32 | (number * LANES + lane) as u64;
                (found, hits) = (found + 1, hits & (hits - 1));
            }
        }
        &mut scratch[..found]
    });
    // No two candidates are equal, so the unstable sorts, which don't allocate, are deterministic.
    let sorted = if candidates.len() > 2 * count {
        candidates.select_nth_unstable(count).0
    } else {
        candidates
    };
    sorted.sort_unstable();
    positions.iter_mut().zip(sorted).for_each(|(position, key)| *position = (*key as u32).into());
}

/// Integers whose ascending order is the wanted order of the values.
#[inline(always)]
fn ranks<S: Hardware>(values: Lanes<S>, largest: bool) -> u32x16<S> {
    shared_in_scalar_code!(S, {
        // Adding 0 turns -0 into +0.
        let bits =
            values.is_nan().select(u32x16::splat(values.simd, !SIGN), (values + 0.0).to_bits());
        let ascending = bits ^ ((bits.cast_signed() >> 31).cast_unsigned() | SIGN);
        ascending ^ if largest { u32::MAX } else { 0 }
    })
}

/// The least lane that at least `count` lanes are no greater than.
#[inline(always)]
fn nth_least<S: Hardware>(lanes: u32x16<S>, count: usize) -> u32 {
    let mut least = u32::MAX;
    for lane in lanes.to_array() {
        let is_enough = lanes.simd_le(lane).to_bitmask().count_ones() as usize >= count;
        least = least.min(std::hint::select_unpredictable(is_enough, lane, u32::MAX));
    }
    least
}
