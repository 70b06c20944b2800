//! The hash function of the perfect hash table. It works on a key's 32-bit halves, because every
//! instruction set has a 32-bit vector multiply, and a vector holds twice as many.

use fearless_simd::{prelude::*, u32x8};

/// The keys that are hashed together.
pub const BLOCK: usize = 64;

#[derive(Clone, Copy)]
pub struct Hasher {
    multipliers: [u32; 4],
    /// The right shift that turns a 32-bit hash into a bucket.
    bucket_shift: u32,
    /// There are `mantissa << (28 - home_shift)` homes, so scaling needs no 64-bit multiply.
    mantissa: u32,
    home_shift: u32,
}

/// A key's bucket, and its home slot before the bucket's shift is added.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hashed {
    pub bucket: u32,
    pub home: u32,
}

/// The buckets and homes of a block of keys.
pub struct Hashes {
    pub buckets: [u32; BLOCK],
    pub homes: [u32; BLOCK],
}

/// A bucket and a home from a key's halves, whether those are integers or vectors.
macro_rules! hash {
    ($hasher:expr, $low:expr, $high:expr, $times:path) => {{
        let Hasher { multipliers: [a, b, c, d], bucket_shift, mantissa, home_shift } = $hasher;
        // Each step is invertible, so no two keys end with the same halves.
        let high = $times($high, a);
        let low = $times($low ^ high ^ (high >> 15), b);
        let high = $times(high ^ low ^ (low >> 15), c);
        let low = $times(low ^ high ^ (high >> 15), d);
        (high >> bucket_shift, $times(low >> 4, mantissa) >> home_shift)
    }};
}

impl Hasher {
    /// A hash with one bucket for every one or two keys, and an eighth more home slots than keys.
    pub fn new(count: u32, seeds: [u32; 4]) -> Self {
        let homes = (count + count / 8).max(16);
        let scale = homes.ilog2() - 3;
        Self {
            multipliers: seeds.map(|seed| seed | 1),
            bucket_shift: (count / 2).max(1).leading_zeros(),
            mantissa: homes.div_ceil(1 << scale),
            home_shift: 28 - scale,
        }
    }

    /// The number of buckets.
    pub fn buckets(self) -> usize {
        1 << (32 - self.bucket_shift)
    }

    /// The number of home slots.
    pub fn homes(self) -> usize {
        (self.mantissa as usize) << (28 - self.home_shift)
    }

    /// Hashes a single key.
    #[inline(always)]
    pub fn one(self, key: i64) -> Hashed {
        let [low, high]: [u32; 2] = bytemuck::cast(key);
        let (bucket, home) = hash!(self, low, high, u32::wrapping_mul);
        Hashed { bucket, home }
    }

    #[inline(always)]
    pub fn block<S: Simd>(self, simd: S, keys: &[i64; BLOCK], hashes: &mut Hashes) {
        let halves: &[u32] = bytemuck::cast_slice(keys);
        for i in (0..BLOCK).step_by(8) {
            let early = u32x8::from_slice(simd, &halves[2 * i..][..8]);
            let late = u32x8::from_slice(simd, &halves[2 * i + 8..][..8]);
            let (buckets, homes) =
                hash!(self, early.unzip_low(late), early.unzip_high(late), std::ops::Mul::mul);
            buckets.store_slice(&mut hashes.buckets[i..][..8]);
            homes.store_slice(&mut hashes.homes[i..][..8]);
        }
    }
}

impl Hashes {
    pub const EMPTY: Self = Self { buckets: [0; BLOCK], homes: [0; BLOCK] };

    #[inline(always)]
    pub fn get(&self, i: usize) -> Hashed {
        Hashed { bucket: self.buckets[i], home: self.homes[i] }
    }
}
