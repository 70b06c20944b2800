//! A table with an entry for every key in its range.

#![allow(unsafe_code)]

use super::filled;
use crate::simd::Isa;

const BLOCK: usize = 256;

/// The last entry is the default, and every key out of range is clamped to it.
pub struct Direct<V> {
    first: i64,
    entries: Vec<V>,
}

impl<V: Copy + Into<i64> + TryFrom<i64>> Direct<V> {
    /// A table for `len` keys from `first` on, if the values fit a `V`.
    pub fn new(pairs: &[(i64, i64)], first: i64, len: usize, default: i64) -> Option<Self> {
        u32::try_from(len).ok()?;
        let mut entries = filled(V::try_from(default).ok()?, len + 1);
        for &(key, value) in pairs {
            entries[key.abs_diff(first) as usize] = V::try_from(value).ok()?;
        }
        Some(Self { first, entries })
    }

    pub fn run(&self, isa: Isa, keys: &[i64], values: &mut [i64]) {
        let (first, entries) = (self.first, &self.entries[..]);
        let last = entries.len() as u64 - 1;
        let mut places = [0u32; BLOCK];
        for (keys, values) in keys.chunks(BLOCK).zip(values.chunks_mut(BLOCK)) {
            // Clamping in vectors leaves the compiler no way to make a branch of it.
            dispatch!(isa, _simd => {
                for (place, &key) in places.iter_mut().zip(keys) {
                    *place = key.wrapping_sub(first).cast_unsigned().min(last) as u32;
                }
            });
            for (value, &place) in values.iter_mut().zip(&places) {
                // SAFETY: each place is zero or was clamped to the last entry.
                *value = unsafe { *entries.get_unchecked(place as usize) }.into();
            }
        }
    }
}
