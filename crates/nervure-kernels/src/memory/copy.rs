//! Copies that depend only on the size of an element, not on its type.

use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use nervure_tensor::{Block, Shape, Text};
use smallvec::SmallVec;

use super::shuffle;
use super::transpose::Transpose;
use crate::simd::Isa;
use crate::walk::{Axis, Extent, Walk, advance};

/// The fewest elements for which it pays to look for a transpose, and to plan a shuffle.
const MIN_TRANSPOSED: usize = 64;
const MIN_SHUFFLED: usize = 1024;

/// Some axes of a copy. Tiling has two for each of a tensor's.
pub(super) type Axes = SmallVec<[Axis<2>; 2 * Shape::MAX_RANK]>;

/// Calls a function that is generic over a type of `$size` bytes.
macro_rules! sized {
    ($size:expr, $function:ident($($argument:expr),+; $source:expr, $target:expr)) => {
        match $size {
            // An empty slice may have any alignment.
            _ if $target.is_empty() => {}
            1 => $function::<u8>($($argument),+, $source, $target),
            2 => $function::<u16>($($argument),+, cast_slice($source), cast_slice_mut($target)),
            4 => $function::<u32>($($argument),+, cast_slice($source), cast_slice_mut($target)),
            8 => $function::<u64>($($argument),+, cast_slice($source), cast_slice_mut($target)),
            256 => $function::<Text>($($argument),+, cast_slice($source), cast_slice_mut($target)),
            size => unreachable!("no element type has {size} bytes"),
        }
    };
}

/// Copies elements of `size` bytes along a walk over the source and the target, in any order.
pub fn strided(isa: Isa, walk: &Walk<2>, size: usize, source: &[u8], target: &mut [u8]) {
    if let Some(extent) = walk.extent() {
        copy(isa, extent, size, source, target);
    }
}

/// As [`strided`], but writes one block of a dense target that has a row of bytes for each element.
pub fn to_block(isa: Isa, walk: &Walk<2>, source: &[u8], target: Block<'_, u8>) {
    let (elements, [count, size], target) = (target.rows(), target.size(), target.into_slice());
    let Some(mut extent) = walk.extent() else { return };
    if elements.len() == count {
        return copy(isa, extent, size, source, target);
    }
    extent.starts[1] = extent.starts[1].wrapping_sub(elements.start);
    for_each_box(extent, elements, &mut |part| copy(isa, part, size, source, target));
}

/// Cuts a range of elements of a dense target into boxes: at most two for each axis.
fn for_each_box(
    extent: Extent<'_, 2>,
    elements: Range<usize>,
    visit: &mut dyn FnMut(Extent<'_, 2>),
) {
    let Extent { run, outer, starts } = extent;
    let Some((&last, inner)) = outer.split_last() else {
        let starts = advance(starts, run.strides, elements.start as isize);
        return visit(Extent { run: Axis { size: elements.len(), ..run }, outer, starts });
    };
    let (mut next, step) = (elements.start, last.strides[1] as usize);
    while next < elements.end {
        let (skipped, left) = (next % step, elements.end - next);
        let starts = advance(starts, last.strides, (next / step) as isize);
        if skipped > 0 || left < step {
            let part = skipped..step.min(skipped + left);
            next += part.len();
            for_each_box(Extent { run, outer: inner, starts }, part, visit);
        } else {
            let mut outer = Axes::from_slice(inner);
            outer.push(Axis { size: left / step, ..last });
            next += left / step * step;
            visit(Extent { run, outer: &outer, starts });
        }
    }
}

fn copy(isa: Isa, extent: Extent<'_, 2>, size: usize, source: &[u8], target: &mut [u8]) {
    let Extent { run, outer, starts } = extent;
    let elements = outer.iter().fold(run.size, |count, axis| count * axis.size);
    // A large dense block that is repeated is put together only once.
    if elements >= MIN_SHUFFLED
        && let [inner @ .., Axis { size: times, strides: [0, step @ (256..)] }] = outer
        && dense_len(run, inner) == Some(*step)
    {
        copy(isa, Extent { run, outer: inner, starts }, size, source, target);
        let (first, len) = (starts[1] * size, *step as usize * size);
        return (1..*times)
            .for_each(|time| target.copy_within(first..first + len, first + time * len));
    }
    let has_long_runs = matches!(run.strides, [0 | 1, 1]) && run.size * size >= 32;
    if !has_long_runs && elements >= MIN_TRANSPOSED && size <= 8 {
        let axes = Axes::from_iter([&run].into_iter().chain(outer).copied());
        if Transpose::new(&axes, size).is_some_and(|plan| plan.run(isa, starts, source, target))
            || (elements >= MIN_SHUFFLED && shuffle::copy(isa, &axes, size, starts, source, target))
        {
            return;
        }
    }
    sized!(size, by_runs(extent; source, target));
}

/// The number of elements in a box, if they lie in order in the target with no gaps.
fn dense_len(run: Axis<2>, outer: &[Axis<2>]) -> Option<isize> {
    let mut axes = [&run].into_iter().chain(outer);
    axes.try_fold(1, |len, axis| (axis.strides[1] == len).then(|| len * axis.size as isize))
}

/// Visits where each position along some axes, innermost first, lies in the source and the target.
pub(super) fn for_each_start(
    axes: &[Axis<2>],
    starts: [usize; 2],
    visit: &mut dyn FnMut([usize; 2]),
) {
    let Some((last, inner)) = axes.split_last() else { return visit(starts) };
    for position in 0..last.size {
        for_each_start(inner, advance(starts, last.strides, position as isize), visit);
    }
}

/// Repeats one element all over a target.
pub fn fill(element: &[u8], target: &mut [u8]) {
    fn fill_as<const N: usize>(element: &[u8], target: &mut [u8]) {
        target.as_chunks_mut::<N>().0.fill(element.try_into().expect("it has that size"));
    }
    match element.len() {
        1 => target.fill(element[0]),
        2 => fill_as::<2>(element, target),
        4 => fill_as::<4>(element, target),
        8 => fill_as::<8>(element, target),
        size => target.chunks_exact_mut(size).for_each(|slot| slot.copy_from_slice(element)),
    }
}

fn by_runs<T: Pod>(extent: Extent<'_, 2>, source: &[T], target: &mut [T]) {
    let Extent { mut run, outer, starts } = extent;
    let (&(mut sheet), outer) = outer.split_first().unwrap_or((&Axis::UNIT, &[]));
    let is_slow = run.size < if run.strides == [1, 1] { 2 } else { 8 };
    if is_slow && sheet.size > 2 * run.size {
        std::mem::swap(&mut run, &mut sheet);
    }
    if outer.is_empty() {
        return copy_sheet(run, sheet, starts, source, target);
    }
    for_each_start(outer, starts, &mut |starts| copy_sheet(run, sheet, starts, source, target));
}

fn copy_sheet<T: Pod>(
    Axis { size: len, strides }: Axis<2>,
    sheet: Axis<2>,
    starts: [usize; 2],
    source: &[T],
    target: &mut [T],
) {
    let runs = (0..sheet.size).map(|run| advance(starts, sheet.strides, run as isize));
    match (strides, len) {
        ([1, 1], 2..=4) => short_runs::<T, 2>(runs, len, source, target),
        ([1, 1], 5..=8) => short_runs::<T, 4>(runs, len, source, target),
        ([1, 1], 9..=16) => short_runs::<T, 8>(runs, len, source, target),
        ([1, 1], 17..=32) => short_runs::<T, 16>(runs, len, source, target),
        ([1, 1], 33..) => {
            runs.for_each(|[from, to]| target[to..][..len].copy_from_slice(&source[from..][..len]));
        }
        ([0, 1], _) => runs.for_each(|[from, to]| target[to..][..len].fill(source[from])),
        _ => runs.for_each(|starts| {
            for i in 0..len {
                let [from, to] = advance(starts, strides, i as isize);
                target[to] = source[from];
            }
        }),
    }
}

/// Copies runs of `N` to `2 * N` elements as two overlapping moves, which beats calling `memcpy`.
fn short_runs<T: Pod, const N: usize>(
    runs: impl Iterator<Item = [usize; 2]>,
    len: usize,
    source: &[T],
    target: &mut [T],
) {
    for [from, to] in runs {
        let (source, target) = (&source[from..][..len], &mut target[to..][..len]);
        target[..N].copy_from_slice(&source[..N]);
        target[len - N..][..N].copy_from_slice(&source[len - N..][..N]);
    }
}

/// From each table of `entries` entries of `entry_bytes`, copies the ones that `indices` name.
/// Negative indices count from the end. The error is the first index out of range.
pub fn gather<I: Copy + Into<i64>>(
    tables: &[u8],
    entries: usize,
    entry_bytes: usize,
    indices: &[I],
    target: &mut [u8],
) -> Result<(), i64> {
    let entry = |&index: &I| {
        let index = index.into();
        let entry = if index < 0 { index + entries as i64 } else { index };
        usize::try_from(entry).ok().filter(|&entry| entry < entries).ok_or(index)
    };
    if target.is_empty() {
        return indices.iter().try_for_each(|index| entry(index).map(drop));
    }
    for (table, target) in target.chunks_exact_mut(indices.len() * entry_bytes).enumerate() {
        for (index, target) in indices.iter().zip(target.chunks_exact_mut(entry_bytes)) {
            let start = (table * entries + entry(index)?) * entry_bytes;
            // A copy of a fixed size is a move rather than a call.
            match entry_bytes {
                4 => target[..4].copy_from_slice(&tables[start..][..4]),
                8 => target[..8].copy_from_slice(&tables[start..][..8]),
                _ => target.copy_from_slice(&tables[start..][..entry_bytes]),
            }
        }
    }
    Ok(())
}

/// Writes each update of `bytes` bytes over the target's entry at its place, which must be in range.
pub fn scatter(places: &[i64], bytes: usize, updates: &[u8], target: &mut [u8]) {
    for (&place, update) in places.iter().zip(updates.chunks_exact(bytes.max(1))) {
        let entry = &mut target[place as usize * bytes..];
        match bytes {
            4 => entry[..4].copy_from_slice(&update[..4]),
            _ => entry[..bytes].copy_from_slice(update),
        }
    }
}
