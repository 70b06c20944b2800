//! A perfect hash table: each key has one slot that it can be in.
//!
//! A key's hash picks a bucket of about two keys. Each bucket has a 16-bit pilot, found when the
//! table is built, that sends its keys to free slots. So a lookup is one small load, one load of a
//! slot and one comparison, whatever the keys are.

#![allow(unsafe_code)]

use std::hash::{DefaultHasher, Hash, Hasher as _};

use nervure_tensor::{Result, error};

use crate::isa::{Isa, dispatch};

/// The keys that go through each phase together, so that their cache misses overlap.
const BLOCK: usize = 128;

/// A table of more slots than this misses the L1 cache, and gains from prefetching.
const CACHED_SLOTS: usize = 2048;

/// One seed fails with a chance of a few percent at the largest size, and far less below it.
const SEEDS: u64 = 32;

#[derive(Clone, Copy)]
#[repr(align(16))]
struct Slot {
    key: i64,
    value: i64,
}

pub struct Perfect {
    hasher: Hasher,
    pilots: Vec<u16>,
    /// An empty slot holds the default, so its key doesn't matter.
    slots: Vec<Slot>,
    default: i64,
}

#[derive(Clone, Copy)]
struct Hasher {
    multiplier: u64,
    buckets: u32,
    slots: u32,
}

impl Hasher {
    /// A key's bucket, and 32 more bits that tell it from the others there.
    #[inline(always)]
    fn split(self, key: i64) -> (u32, u32) {
        let key = key.cast_unsigned();
        let once = (key ^ (key >> 32)).wrapping_mul(self.multiplier);
        let hash = (once ^ (once >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (scaled((hash >> 32) as u32, self.buckets), hash as u32)
    }

    #[inline(always)]
    fn slot(self, rest: u32, pilot: u32) -> u32 {
        scaled((rest ^ pilot.wrapping_mul(0x2c1b_3c6d)).wrapping_mul(0x9e37_79b1), self.slots)
    }
}

/// Brings 32 random bits below `bound`, without dividing.
#[inline(always)]
fn scaled(bits: u32, bound: u32) -> u32 {
    ((u64::from(bits) * u64::from(bound)) >> 32) as u32
}

impl Perfect {
    pub fn new(pairs: &[(i64, i64)], default: i64) -> Result<Self> {
        let count = pairs.len() as u32;
        // Seeding by the keys means that no list of keys can be chosen to fail.
        let mut seeds = DefaultHasher::new();
        pairs.hash(&mut seeds);
        let hashers = (0..SEEDS).map(|attempt| Hasher {
            multiplier: {
                attempt.hash(&mut seeds);
                seeds.finish() | 1
            },
            buckets: count / 2 + 1,
            slots: count + count / 8 + 1,
        });
        let (hasher, pilots) = { hashers }
            .find_map(|hasher| Some((hasher, find_pilots(hasher, pairs)?)))
            .ok_or_else(|| error!(Limit, "no hash table was found for {count} keys"))?;

        let mut slots = vec![Slot { key: 0, value: default }; hasher.slots as usize];
        for &(key, value) in pairs {
            let (bucket, rest) = hasher.split(key);
            slots[hasher.slot(rest, pilots[bucket as usize].into()) as usize] = Slot { key, value };
        }
        Ok(Self { hasher, pilots, slots, default })
    }

    pub fn run(&self, isa: Isa, keys: &[i64], values: &mut [i64]) {
        // A block's slots are fetched while the one before it is compared.
        let (mut places, mut next_places) = (&mut [0; BLOCK], &mut [0; BLOCK]);
        let mut later = keys.chunks(BLOCK);
        self.locate(isa, later.next().unwrap_or_default(), places);
        for (keys, values) in keys.chunks(BLOCK).zip(values.chunks_mut(BLOCK)) {
            self.locate(isa, later.next().unwrap_or_default(), next_places);
            if self.slots.len() > CACHED_SLOTS {
                self.compare::<true>(keys, places, next_places, values);
            } else {
                self.compare::<false>(keys, places, next_places, values);
            }
            std::mem::swap(&mut places, &mut next_places);
        }
    }

    /// Finds the slot of each of a block of keys.
    #[inline]
    fn locate(&self, isa: Isa, keys: &[i64], places: &mut [u32; BLOCK]) {
        let (hasher, mut rests) = (self.hasher, [0; BLOCK]);
        let places = &mut places[..keys.len()];
        dispatch!(isa, _simd => {
            for ((bucket, rest), &key) in places.iter_mut().zip(&mut rests).zip(keys) {
                (*bucket, *rest) = hasher.split(key);
            }
        });
        for place in &mut *places {
            // SAFETY: a bucket is below `hasher.buckets`, and there is a pilot for each.
            *place = unsafe { *self.pilots.get_unchecked(*place as usize) }.into();
        }
        dispatch!(isa, _simd => {
            for (place, &rest) in places.iter_mut().zip(&rests) {
                *place = hasher.slot(rest, *place);
            }
        });
    }

    #[inline]
    fn compare<const PREFETCH: bool>(
        &self,
        keys: &[i64],
        places: &[u32; BLOCK],
        next: &[u32; BLOCK],
        values: &mut [i64],
    ) {
        let (slots, default) = (&self.slots[..], self.default);
        for (((value, &key), &place), &next) in values.iter_mut().zip(keys).zip(places).zip(next) {
            if PREFETCH {
                prefetch(slots.as_ptr().wrapping_add(next as usize));
            }
            // SAFETY: `locate` gave this key a place below `hasher.slots`, which is their number.
            let slot = unsafe { *slots.get_unchecked(place as usize) };
            *value = std::hint::select_unpredictable(slot.key == key, slot.value, default);
        }
    }
}

/// A pilot for each bucket, such that no two keys share a slot.
fn find_pilots(hasher: Hasher, pairs: &[(i64, i64)]) -> Option<Vec<u16>> {
    let mut hashes: Vec<_> = pairs.iter().map(|&(key, _)| hasher.split(key)).collect();
    hashes.sort_unstable();
    // The fullest buckets go first, while most slots are free.
    let mut buckets: Vec<_> = hashes.chunk_by(|a, b| a.0 == b.0).collect();
    buckets.sort_by_key(|bucket| std::cmp::Reverse(bucket.len()));

    let mut pilots = vec![0; hasher.buckets as usize];
    let mut taken = vec![0u64; (hasher.slots as usize).div_ceil(64)];
    let mut wanted = Vec::new();
    for bucket in buckets {
        pilots[bucket[0].0 as usize] = (0..=u16::MAX).find(|&pilot| {
            wanted.clear();
            bucket.iter().all(|&(_, rest)| {
                let slot = hasher.slot(rest, pilot.into()) as usize;
                let is_free = taken[slot / 64] & (1 << (slot % 64)) == 0 && !wanted.contains(&slot);
                wanted.push(slot);
                is_free
            })
        })?;
        wanted.iter().for_each(|slot| taken[slot / 64] |= 1 << (slot % 64));
    }
    Some(pilots)
}

#[inline(always)]
fn prefetch(slot: *const Slot) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction, and it faults on no address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(slot.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: it is a hint, which changes nothing and faults on no address.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) slot, options(nostack, readonly, preserves_flags));
    }
    let _ = slot;
}
