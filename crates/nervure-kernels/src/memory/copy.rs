//! Copies that depend only on the size of an element, not on its type.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use nervure_tensor::Text;

use crate::walk::{Axis, Walk, advance};
use nervure_tensor::Block;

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

/// Copies elements of `size` bytes along a walk over the source and the target.
pub fn strided(walk: &Walk<2>, size: usize, source: &[u8], target: &mut [u8]) {
    sized!(size, strided_as(walk; source, target));
}

/// As [`strided`], but writes one block of a dense target that has a row of bytes for each element.
/// The first walk is used if the block is the whole target. Otherwise the second is, and it must
/// visit the target in order.
pub fn to_block([whole, walk]: [&Walk<2>; 2], source: &[u8], target: Block<'_, u8>) {
    let (elements, [count, size], target) = (target.rows(), target.size(), target.into_slice());
    match elements.len() == count {
        true => strided(whole, size, source, target),
        false => sized!(size, from_element(walk, elements.start; source, target)),
    }
}

fn from_element<T: Pod>(walk: &Walk<2>, first: usize, source: &[T], target: &mut [T]) {
    for (starts, within) in walk.runs_within(first..first + target.len()) {
        if walk.run_strides() == [1, 1] {
            let [from, to] = starts.map(|start| start + within.start);
            target[to - first..][..within.len()].copy_from_slice(&source[from..][..within.len()]);
            continue;
        }
        for i in within {
            let [from, to] = advance(starts, walk.run_strides(), i as isize);
            target[to - first] = source[from];
        }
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

fn strided_as<T: Pod>(walk: &Walk<2>, source: &[T], target: &mut [T]) {
    let (len, strides) = (walk.run_len(), walk.run_strides());
    let runs = walk.runs();
    match (strides, len) {
        ([1, 1], 2..=4) => short_runs::<T, 2>(walk, source, target),
        ([1, 1], 5..=8) => short_runs::<T, 4>(walk, source, target),
        ([1, 1], 9..=16) => short_runs::<T, 8>(walk, source, target),
        ([1, 1], 17..) => {
            runs.for_each(|[from, to]| target[to..][..len].copy_from_slice(&source[from..][..len]));
        }
        ([0, 1], _) => runs.for_each(|[from, to]| target[to..][..len].fill(source[from])),
        _ if len >= 4 && is_transposed(walk) => transpose(walk, source, target),
        _ => runs.for_each(|starts| {
            for i in 0..len {
                let [from, to] = advance(starts, strides, i as isize);
                target[to] = source[from];
            }
        }),
    }
}

/// Whether the copy transposes its two innermost axes: one operand is contiguous along each.
fn is_transposed(walk: &Walk<2>) -> bool {
    let Axis { size, strides } = walk.sheet();
    size >= 4
        && matches!((walk.run_strides(), strides), ([1, a], [b, 1]) | ([a, 1], [1, b]) if a > 1 && b > 0)
}

/// Transposes 4 × 4 blocks in registers. The last block along an axis overlaps the one before it.
fn transpose<T: Pod>(walk: &Walk<2>, source: &[T], target: &mut [T]) {
    let (run, sheet) = (Axis { size: walk.run_len(), strides: walk.run_strides() }, walk.sheet());
    // The source is contiguous along the first of these axes, and the target along the second.
    let [along, down] = if run.strides[0] == 1 { [run, sheet] } else { [sheet, run] };
    let (width, height) = (along.size, down.size);
    let (from_step, to_step) = (down.strides[0] as usize, along.strides[1] as usize);
    for [from, to] in walk.runs().step_by(sheet.size) {
        let mut block = |x: usize, y: usize| {
            let (x, y) = (x.min(width - 4), y.min(height - 4));
            let source = &source[from + y * from_step + x..][..3 * from_step + 4];
            let target = &mut target[to + x * to_step + y..][..3 * to_step + 4];
            let lines: [[T; 4]; 4] =
                std::array::from_fn(|i| *source[i * from_step..].first_chunk().expect("it fits"));
            for i in 0..4 {
                target[i * to_step..][..4].copy_from_slice(&lines.map(|line| line[i]));
            }
        };
        // A cache line of the target is finished before the next is begun.
        for band in (0..height).step_by(16) {
            for x in (0..width).step_by(4) {
                (band..height.min(band + 16)).step_by(4).for_each(|y| block(x, y));
            }
        }
    }
}

/// Copies runs of `N` to `2 * N` elements as two overlapping moves, which beats calling `memcpy`.
fn short_runs<T: Pod, const N: usize>(walk: &Walk<2>, source: &[T], target: &mut [T]) {
    let len = walk.run_len();
    for [from, to] in walk.runs() {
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
