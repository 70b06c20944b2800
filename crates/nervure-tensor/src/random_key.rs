//! The keys of counter-based random numbers.
//!
//! A draw is a pure function of a key and a position, so it doesn't matter which thread, tile or
//! frame makes it. The generator is SplitMix64, started from a hash of the key's parts.

/// The odd number nearest to 2⁶⁴ over the golden ratio.
const GAMMA: u64 = 0x9e37_79b9_7f4a_7c15;

/// Names an endless sequence of draws.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RandomKey(u64);

impl RandomKey {
    /// The key of a seed.
    #[inline]
    pub fn new(seed: u64) -> Self {
        Self(Self(seed).bits(0))
    }

    /// The key that `u64::from` made these bits of.
    pub fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    /// An unrelated key for each `part`.
    #[inline]
    pub fn with(self, part: u64) -> Self {
        Self(self.bits(part))
    }

    /// The bits of the draws from `position` on.
    #[inline(always)]
    pub fn bits_from(self, position: u64) -> impl FnMut() -> u64 {
        let mut state = self.state(position);
        move || {
            let bits = mix(state);
            state = state.wrapping_add(GAMMA);
            bits
        }
    }

    #[inline(always)]
    fn state(self, position: u64) -> u64 {
        self.0.wrapping_add(position.wrapping_add(1).wrapping_mul(GAMMA))
    }

    #[inline(always)]
    fn bits(self, position: u64) -> u64 {
        mix(self.state(position))
    }

    /// The draw at `position`, uniform in `[0, 1)`.
    #[inline]
    pub fn uniform(self, position: usize) -> f32 {
        (self.bits(position as u64) >> 40) as i32 as f32 / 16_777_216.0
    }
}

impl From<RandomKey> for u64 {
    fn from(key: RandomKey) -> Self {
        key.0
    }
}

#[inline(always)]
fn mix(z: u64) -> u64 {
    let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}
