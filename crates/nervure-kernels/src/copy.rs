//! Moving elements without looking at them.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use nervure_tensor::Text;

use crate::walk::{Walk, advance};

/// Copies elements of `size` bytes along a walk over the source and the target.
pub fn strided(walk: &Walk<2>, size: usize, source: &[u8], target: &mut [u8]) {
    match size {
        // An empty slice may have any alignment.
        _ if target.is_empty() => {}
        1 => strided_as::<u8>(walk, source, target),
        2 => strided_as::<u16>(walk, cast_slice(source), cast_slice_mut(target)),
        4 => strided_as::<u32>(walk, cast_slice(source), cast_slice_mut(target)),
        8 => strided_as::<u64>(walk, cast_slice(source), cast_slice_mut(target)),
        256 => strided_as::<Text>(walk, cast_slice(source), cast_slice_mut(target)),
        _ => unreachable!("no element type has {size} bytes"),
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
        _ => runs.for_each(|starts| {
            for i in 0..len {
                let [from, to] = advance(starts, strides, i as isize);
                target[to] = source[from];
            }
        }),
    }
}

/// Copies runs of `N` to `2 * N` elements by their two ends, which costs less than a call.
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
