//! A perfect hash table: each key has one slot that it can be in.
//!
//! A key's hash picks a home among the slots, and a bucket of a key or two. Each bucket has a
//! 16-bit shift, found when the table is built, that moves its keys from their homes to free slots.
//! So a lookup is one small load, one load of a slot and one comparison, whatever the keys are.

#![allow(unsafe_code)]

use std::hash::{DefaultHasher, Hash, Hasher as _};

use fearless_simd::{i64x2, i64x4, prelude::*};
use nervure_tensor::{Result, error};

use super::filled;
use super::hash::{BLOCK, Hashed, Hasher, Hashes};
use crate::simd::{Isa, prefetch};

/// A table of more slots than this misses the nearer caches, and gains from prefetching.
const CACHED_SLOTS: usize = 16384;

/// The seeds to try. At most 60% fail, by giving two keys the same bucket and the same home.
const SEEDS: u64 = 128;

/// A key and its value.
#[derive(Clone, Copy)]
#[repr(align(16))]
struct Slot([i64; 2]);

pub struct Perfect {
    hasher: Hasher,
    shifts: Vec<u16>,
    /// Any home plus any shift is in range. An empty slot holds the default, whatever its key.
    slots: Vec<Slot>,
    default: i64,
}

impl Perfect {
    pub fn new(pairs: &[(i64, i64)], default: i64) -> Result<Self> {
        let (hasher, shifts) = hashers(pairs)
            .find_map(|hasher| Some((hasher, find_shifts(hasher, pairs)?)))
            .ok_or_else(|| error!(Limit, "no hash table was found for {} keys", pairs.len()))?;

        let longest = shifts.iter().copied().max().unwrap_or(0);
        let empty = Slot([0, default]);
        let slots = filled(empty, hasher.homes() + usize::from(longest));
        let mut table = Self { hasher, shifts, slots, default };
        for &(key, value) in pairs {
            let Hashed { bucket, home } = hasher.one(key);
            let shift = table.shifts[bucket as usize];
            table.slots[home as usize + usize::from(shift)] = Slot([key, value]);
        }
        Ok(table)
    }

    pub fn run(&self, isa: Isa, keys: &[i64], values: &mut [i64]) {
        let ((blocks, last_keys), (results, last_values)) =
            (keys.as_chunks::<BLOCK>(), values.as_chunks_mut::<BLOCK>());
        dispatch!(isa, simd => match self.slots.len() > CACHED_SLOTS {
            true => self.run_ahead(simd, blocks, results),
            false => self.run_cached(simd, blocks, results),
        });
        for (value, &key) in last_values.iter_mut().zip(last_keys) {
            let Slot([stored, found]) = *self.slot(self.hasher.one(key));
            *value = std::hint::select_unpredictable(stored == key, found, self.default);
        }
    }

    #[inline(always)]
    fn run_cached<S: Simd>(&self, simd: S, blocks: &[[i64; BLOCK]], results: &mut [[i64; BLOCK]]) {
        let mut hashes = Hashes::EMPTY;
        for (keys, values) in blocks.iter().zip(results) {
            self.hasher.block(simd, keys, &mut hashes);
            self.compare(simd, keys, values, inlined!(|i| self.slot(hashes.get(i))));
        }
    }

    /// Prefetches each block's slots while the block before it is compared.
    #[inline(always)]
    fn run_ahead<S: Simd>(&self, simd: S, blocks: &[[i64; BLOCK]], results: &mut [[i64; BLOCK]]) {
        let Some(first) = blocks.first() else { return };
        let (mut hashes, any) = (Hashes::EMPTY, &self.slots[0]);
        let (mut slots, mut next_slots) = (&mut [any; BLOCK], &mut [any; BLOCK]);
        self.locate(simd, first, &mut hashes, slots);
        for (number, (keys, values)) in blocks.iter().zip(results).enumerate() {
            if let Some(next) = blocks.get(number + 1) {
                self.locate(simd, next, &mut hashes, next_slots);
            }
            self.compare(
                simd,
                keys,
                values,
                inlined!(|i| {
                    prefetch::<1, _>(next_slots[i]);
                    slots[i]
                }),
            );
            std::mem::swap(&mut slots, &mut next_slots);
        }
    }

    #[inline(always)]
    fn locate<'a, S: Simd>(
        &'a self,
        simd: S,
        keys: &[i64; BLOCK],
        hashes: &mut Hashes,
        slots: &mut [&'a Slot; BLOCK],
    ) {
        self.hasher.block(simd, keys, hashes);
        for (i, slot) in slots.iter_mut().enumerate() {
            *slot = self.slot(hashes.get(i));
        }
    }

    #[inline(always)]
    fn slot(&self, Hashed { bucket, home }: Hashed) -> &Slot {
        // SAFETY: every hash comes from our hasher, so there is a shift for its bucket, and a slot
        // for its home with any shift.
        unsafe {
            let shift = *self.shifts.get_unchecked(bucket as usize);
            self.slots.get_unchecked((home + u32::from(shift)) as usize)
        }
    }

    /// Loads slots whole, which takes fewer steps than gathering their keys and their values.
    #[inline(always)]
    fn compare<'a, S: Simd>(
        &self,
        simd: S,
        keys: &[i64; BLOCK],
        values: &mut [i64; BLOCK],
        mut slot: impl FnMut(usize) -> &'a Slot,
    ) {
        let default = i64x4::splat(simd, self.default);
        for i in (0..BLOCK).step_by(4) {
            let [a, b, c, d] = [slot(i), slot(i + 1), slot(i + 2), slot(i + 3)];
            let early =
                i64x2::load_array_ref(simd, &a.0).combine(i64x2::load_array_ref(simd, &b.0));
            let late = i64x2::load_array_ref(simd, &c.0).combine(i64x2::load_array_ref(simd, &d.0));
            let is_there = early.unzip_low(late).simd_eq(i64x4::from_slice(simd, &keys[i..i + 4]));
            is_there.select(early.unzip_high(late), default).store_slice(&mut values[i..i + 4]);
        }
    }
}

/// The hashers to try. Seeding them by the keys means that no list of keys can be chosen to fail.
fn hashers(pairs: &[(i64, i64)]) -> impl Iterator<Item = Hasher> {
    let mut seeds = DefaultHasher::new();
    pairs.hash(&mut seeds);
    (0..SEEDS).map(move |attempt| {
        let seed = |_| {
            attempt.hash(&mut seeds);
            seeds.finish() as u32
        };
        Hasher::new(pairs.len() as u32, std::array::from_fn(seed))
    })
}

/// A shift for each bucket, such that no two keys share a slot.
fn find_shifts(hasher: Hasher, pairs: &[(i64, i64)]) -> Option<Vec<u16>> {
    let mut hashes: Vec<_> = pairs.iter().map(|&(key, _)| hasher.one(key)).collect();
    hashes.sort_unstable();
    if hashes.array_windows().any(|[a, b]| a == b) {
        return None;
    }
    // The fullest buckets go first, while most slots are free.
    let mut buckets: Vec<_> = hashes.chunk_by(|a, b| a.bucket == b.bucket).collect();
    buckets.sort_by_key(|bucket| std::cmp::Reverse(bucket.len()));

    let mut shifts = filled(0, hasher.buckets());
    let mut taken = vec![0u64; (hasher.homes() + usize::from(u16::MAX)).div_ceil(64)];
    for bucket in buckets {
        let places =
            |shift: u16| bucket.iter().map(move |key| key.home as usize + usize::from(shift));
        let is_free = |place: usize| taken[place / 64] & (1 << (place % 64)) == 0;
        let shift = (0..=u16::MAX).find(|&shift| places(shift).all(is_free))?;
        places(shift).for_each(|place| taken[place / 64] |= 1 << (place % 64));
        shifts[bucket[0].bucket as usize] = shift;
    }
    Some(shifts)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Coordinates packed into a key vary in few bits of each half, which a weak hash confuses.
    #[test]
    fn seeds_work_as_often_on_a_grid_as_on_random_keys() {
        let grid: Vec<_> = (0..1 << 19).map(|i| ((i % 512) << 32 | (i / 512), 0)).collect();
        let works = |&hasher: &Hasher| find_shifts(hasher, &grid).is_some();
        assert!(hashers(&grid).take(16).filter(works).count() >= 5);
    }
}
