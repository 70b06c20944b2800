//! Moving a vector's worth of nearby elements at once, by shuffling their bytes.
//!
//! This serves copies with a short axis, such as an image's three channels, for elements of any size.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::copy::{Axes, for_each_start};
use crate::simd::{Hardware, Isa};
use crate::walk::{Axis, advance};

/// The bytes in the widest vector.
pub(crate) const MAX_BYTES: usize = 64;

/// The most loads that go into one vector.
const MAX_WINDOWS: usize = 4;

/// The groups in a piece of a long run.
const PIECE: usize = 1024;

/// Where an element is read and where it goes, in bytes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Move {
    pub from: usize,
    pub to: usize,
}

/// Fills some of a vector's bytes from a few *windows* of a source, each as long as a vector.
#[derive(Clone, Copy)]
pub(crate) struct Shuffle<S: Simd> {
    windows: [usize; MAX_WINDOWS],
    count: usize,
    /// For each byte of the result, its position in its window.
    indices: S::u8s,
    /// The bytes that each window gives.
    masks: [S::mask8s; MAX_WINDOWS],
    /// Whether the elements are whole words of four bytes.
    moves_words: bool,
}

impl<S: Hardware> Shuffle<S> {
    /// Plans moves of `size` bytes, unless they lie too far apart. No window starts past `last_start`.
    /// All positions must be multiples of `size`.
    #[inline(always)]
    pub fn new(simd: S, moves: &[Move], size: usize, last_start: usize) -> Option<Self> {
        let (len, cover) = (S::u8s::LEN, Cover::of(moves, size, S::u8s::LEN, last_start)?);
        let owners = S::u8s::from_slice(simd, &cover.owners[..len]);
        let mut masks = [owners.simd_eq(0); MAX_WINDOWS];
        for (window, mask) in masks.iter_mut().enumerate() {
            *mask = owners.simd_eq(window as u8);
        }
        let indices = S::u8s::from_slice(simd, &cover.indices[..len]);
        let moves_words = size.is_multiple_of(4);
        Some(Self { windows: cover.windows, count: cover.count, indices, masks, moves_words })
    }

    /// The bytes of a source that it reads.
    #[inline(always)]
    fn reach(&self) -> usize {
        self.windows[self.count - 1] + S::u8s::LEN
    }

    /// Makes the moves from `source` into a vector, whose other bytes are kept.
    #[inline(always)]
    pub fn apply(&self, simd: S, source: &[u8], vector: S::u8s) -> S::u8s {
        self.apply_to(simd, inlined!(|window| &source[self.windows[window]..]), vector)
    }

    /// The same, given the source from each window's start on.
    #[inline(always)]
    fn apply_to<'a>(
        &self,
        simd: S,
        source_from: impl Fn(usize) -> &'a [u8],
        mut vector: S::u8s,
    ) -> S::u8s {
        for window in 0..MAX_WINDOWS {
            if window == 0 || window < self.count {
                let bytes = S::u8s::from_slice(simd, &source_from(window)[..S::u8s::LEN]);
                let moved = match self.moves_words {
                    true => S::swizzle_words(bytes, self.indices),
                    false => bytes.swizzle_dyn(self.indices),
                };
                vector = self.masks[window].select(moved, vector);
            }
        }
        vector
    }
}

/// A [`Shuffle`] as plain numbers.
struct Cover {
    windows: [usize; MAX_WINDOWS],
    count: usize,
    indices: [u8; MAX_BYTES],
    /// For each byte of the result, the number of its window.
    owners: [u8; MAX_BYTES],
}

impl Cover {
    /// Starts each window at the first element that the earlier ones miss.
    fn of(moves: &[Move], size: usize, len: usize, last_start: usize) -> Option<Self> {
        let (indices, owners) = ([0; MAX_BYTES], [u8::MAX; MAX_BYTES]);
        let mut cover = Self { windows: [0; MAX_WINDOWS], count: 0, indices, owners };
        let mut next = moves.iter().map(|element| element.from).min()?;
        while next != usize::MAX {
            let (first, start) = (next, next.min(last_start));
            *cover.windows.get_mut(cover.count)? = start;
            next = usize::MAX;
            for &Move { from, to } in moves.iter().filter(|element| element.from >= first) {
                if from >= start + len {
                    next = next.min(from);
                    continue;
                }
                for byte in 0..size {
                    cover.indices[to + byte] = (from - start + byte) as u8;
                    cover.owners[to + byte] = cover.count as u8;
                }
            }
            cover.count += 1;
        }
        // With fewer elements to a load, moving them one by one is as fast.
        (moves.len() >= 2 * cover.count).then_some(cover)
    }
}

/// A copy as runs of *groups*, each of which is the elements along the target's short inner axes.
struct Groups {
    /// The moves of as many groups as fit in a vector, one group after another.
    moves: [Move; MAX_BYTES],
    group_len: usize,
    per_vector: usize,
    /// The axis that the groups lie along, and the others. Their strides are in bytes.
    run: Axis<2>,
    outer: Axes,
    size: usize,
}

impl Groups {
    fn new(axes: &[Axis<2>], size: usize, vector_len: usize) -> Option<Self> {
        axes.iter().all(|axis| axis.strides[0] >= 0 && axis.strides[1] > 0).then_some(())?;
        let in_bytes =
            |axis: &Axis<2>| Axis { strides: axis.strides.map(|s| s * size as isize), ..*axis };
        let mut axes = Axes::from_iter(axes.iter().map(in_bytes));
        axes.sort_unstable_by_key(|axis| axis.strides[1]);
        let (mut moves, mut len) = ([Move::default(); MAX_BYTES], 1);
        for (position, &axis) in axes.iter().enumerate() {
            let [from, to] = axis.strides.map(isize::unsigned_abs);
            let count = axis.size.min(vector_len / to);
            (count > 0 && moves[len - 1].to < to).then_some(())?;
            for next in len..len * count {
                let earlier = moves[next - len];
                moves[next] = Move { from: earlier.from + from, to: earlier.to + to };
            }
            if count < axis.size {
                let outer = axes[position + 1..].into();
                return Some(Self {
                    moves,
                    group_len: len,
                    per_vector: count,
                    run: axis,
                    outer,
                    size,
                });
            }
            len *= count;
        }
        None
    }

    /// Copies `groups` groups of each run along the first outer axis. They fill at least a vector.
    #[inline(always)]
    fn sheet<S: Hardware>(
        &self,
        simd: S,
        shuffle: Shuffle<S>,
        (starts, groups): ([usize; 2], usize),
        source: &[u8],
        target: &mut [u8],
    ) {
        let (Self { per_vector, run, .. }, len) = (self, S::u8s::LEN);
        let (per_vector, [source_step, target_step]) =
            (*per_vector, run.strides.map(isize::unsigned_abs));
        let (sheet, reach) = (self.outer.first().copied().unwrap_or(Axis::UNIT), shuffle.reach());
        for number in 0..sheet.size {
            let [from, to] = advance(starts, sheet.strides, number as isize);
            let (source, target) = (&source[from..], &mut target[to..]);
            if source.len() < reach || target.len() < len {
                self.one_by_one(0..groups, source, target);
                continue;
            }
            // The last vector overlaps the one before it, and must stay within both slices.
            let mut last = groups - per_vector;
            if last * source_step + reach > source.len() {
                last = (source.len() - reach) / source_step;
            }
            if last * target_step + len > target.len() {
                last = (target.len() - len) / target_step;
            }
            // The windows get equal lengths, so that one bounds check serves them all.
            let (mut windows, span) = ([source; MAX_WINDOWS], last * source_step + len);
            for (window, &start) in windows.iter_mut().zip(&shuffle.windows) {
                *window = &source[start..][..span];
            }
            // Each vector of the target is loaded before the one that overlaps it is stored, or the
            // load would wait. Whatever is stale in it belongs to groups that are yet to be written.
            let (target_span, mut old) =
                (last * target_step + len, S::u8s::from_slice(simd, &target[..len]));
            let (vectors, mut from, mut to) = (&mut target[..target_span], 0, 0);
            loop {
                let new = shuffle.apply_to(simd, inlined!(|window| &windows[window][from..]), old);
                let next = (to + per_vector * target_step).min(target_span - len);
                old = S::u8s::from_slice(simd, &vectors[next..][..len]);
                new.store_slice(&mut vectors[to..][..len]);
                if next == to {
                    break;
                }
                (from, to) = ((from + per_vector * source_step).min(span - len), next);
            }
            if last + per_vector < groups {
                self.one_by_one(last + per_vector..groups, source, target);
            }
        }
    }

    /// Copies some of a run's groups.
    #[inline(never)]
    fn one_by_one(&self, groups: Range<usize>, source: &[u8], target: &mut [u8]) {
        for group in groups {
            for &Move { from, to } in &self.moves[..self.group_len] {
                let [from, to] = advance([from, to], self.run.strides, group as isize);
                target[to..][..self.size].copy_from_slice(&source[from..][..self.size]);
            }
        }
    }
}

/// Copies elements of `size` bytes. It returns false, having done nothing, if shuffles don't suit.
pub(super) fn copy(
    isa: Isa,
    axes: &[Axis<2>],
    size: usize,
    starts: [usize; 2],
    source: &[u8],
    target: &mut [u8],
) -> bool {
    let starts = starts.map(|start| start * size);
    with_token!(isa, simd => copy_with(simd, axes, size, starts, source, target)).is_some()
}

fn copy_with<S: Hardware>(
    simd: S,
    axes: &[Axis<2>],
    size: usize,
    starts: [usize; 2],
    source: &[u8],
    target: &mut [u8],
) -> Option<()> {
    if const { S::IS_SCALAR } {
        return None;
    }
    let groups = Groups::new(axes, size, S::u8s::LEN)?;
    let moves = &groups.moves[..groups.group_len * groups.per_vector];
    let shuffle = vectorized!(simd, Shuffle::new(simd, moves, size, usize::MAX))?;
    // Most of a source this short would be left to the slow ends of runs.
    (source.len() >= 16 * S::u8s::LEN).then_some(())?;
    for_each_start(groups.outer.get(1..).unwrap_or(&[]), starts, &mut |starts| {
        // Runs that are interleaved read the same cache lines, so they take turns a piece at a time.
        let (run, pieces) = (groups.run, (groups.run.size / PIECE).max(1));
        for piece in 0..pieces {
            let len = if piece + 1 < pieces { PIECE } else { run.size - piece * PIECE };
            let part = (advance(starts, run.strides, (piece * PIECE) as isize), len);
            vectorized!(simd, groups.sheet(simd, shuffle, part, source, target));
        }
    });
    Some(())
}
