//! The hash of a perfect table. It works on 32-bit halves, which every instruction set multiplies
//! in one step, and of which a vector holds twice as many.

use fearless_simd::{prelude::*, u32x8};

/// The keys that are hashed together.
pub const BLOCK: usize = 64;

#[derive(Clone, Copy)]
pub struct Hasher {
    multipliers: [u32; 4],
    /// What is dropped of 32 bits to leave a bucket.
    bucket_shift: u32,
    /// The homes number `mantissa << (28 - home_shift)`, so that scaling needs no wide product.
    mantissa: u32,
    home_shift: u32,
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
        // Each step can be undone, so no two keys end with the same halves.
        let high = $times($high, a);
        let low = $times($low ^ high ^ (high >> 15), b);
        let high = $times(high ^ low ^ (low >> 15), c);
        let low = $times(low ^ high ^ (high >> 15), d);
        (high >> bucket_shift, $times(low >> 4, mantissa) >> home_shift)
    }};
}

impl Hasher {
    /// A hash into a bucket for every one or two of `count` keys, and an eighth more homes than keys.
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

    /// A bound on buckets.
    pub fn buckets(self) -> usize {
        1 << (32 - self.bucket_shift)
    }

    /// A bound on homes.
    pub fn homes(self) -> usize {
        (self.mantissa as usize) << (28 - self.home_shift)
    }

    /// A key's bucket and home.
    #[inline(always)]
    pub fn one(self, key: i64) -> (u32, u32) {
        let [low, high]: [u32; 2] = bytemuck::cast(key);
        hash!(self, low, high, u32::wrapping_mul)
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

impl Default for Hashes {
    fn default() -> Self {
        Self { buckets: [0; BLOCK], homes: [0; BLOCK] }
    }
}
