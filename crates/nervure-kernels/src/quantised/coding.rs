//! Between real numbers and bytes that share a scale and a zero point.

use fearless_simd::{prelude::*, u32x16};

use crate::isa::{Isa, dispatch};
use crate::lanes::{Hardware, LANES, Lanes, fold, load, splat, store};
use crate::math::{self, ROUNDER, at_least, at_most};

/// What some bytes stand for.
#[derive(Clone, Copy, Debug)]
pub struct Coding {
    /// The distance between neighbouring codes.
    pub scale: f32,
    /// The byte that stands for 0.
    pub zero: u8,
    /// Whether the bytes are `i8`s.
    pub is_signed: bool,
}

impl Coding {
    /// Divides, rounds to the even integer on a tie, adds the zero point, and saturates. NaN gives 0.
    pub fn quantise(self, isa: Isa, source: &[f32], target: &mut [u8]) {
        assert_eq!(source.len(), target.len());
        let (whole, rest) = target.as_chunks_mut::<LANES>();
        dispatch!(isa, simd => {
            for (values, codes) in source.as_chunks().0.iter().zip(whole) {
                self.store(Lanes::load_array_ref(simd, values), codes);
            }
            self.store(load(simd, &source[source.len() - rest.len()..]), rest);
        });
    }

    /// Takes the zero point off, and multiplies.
    pub fn dequantise(self, isa: Isa, source: &[u8], target: &mut [f32]) {
        assert_eq!(source.len(), target.len());
        let (whole, rest) = target.as_chunks_mut::<LANES>();
        dispatch!(isa, simd => {
            for (codes, values) in source.as_chunks::<LANES>().0.iter().zip(whole) {
                (self.centred(simd, codes) * self.scale).store_array(values);
            }
            store(self.centred(simd, &source[source.len() - rest.len()..]) * self.scale, rest);
        });
    }

    /// What turns a byte into its place among the codes, counted from the least.
    #[inline(always)]
    pub(crate) fn flip(self) -> u8 {
        u8::from(self.is_signed) << 7
    }

    /// Up to 16 leading codes, less the zero point.
    #[inline(always)]
    pub(crate) fn centred<S: Hardware>(self, simd: S, codes: &[u8]) -> Lanes<S> {
        let bits = simd.load_bytes(codes) ^ (ROUNDER.to_bits() | u32::from(self.flip()));
        Lanes::from_bits(bits) - (ROUNDER + f32::from(self.zero ^ self.flip()))
    }

    /// Quantises as many leading lanes as fit.
    #[inline(always)]
    pub(crate) fn store<S: Hardware>(self, mut values: Lanes<S>, target: &mut [u8]) {
        if self.scale != 1.0 {
            values /= self.scale;
        }
        let below = f32::from(self.zero ^ self.flip());
        let steps = at_most(at_least(values, -below), 255.0 - below) + ROUNDER;
        let codes = steps.to_bits() + u32::from(self.zero);
        S::store_bytes(values.is_nan().select(u32x16::splat(values.simd, 0), codes), target);
    }
}

/// The least and the greatest of some numbers and zero. The latter is NaN if any is.
pub fn range(isa: Isa, source: &[f32]) -> [f32; 2] {
    dispatch!(isa, simd => {
        let mut extremes = [[splat(simd, 0.0); 2]; 2];
        let take = std::convert::identity(#[inline(always)] |[least, greatest]: [Lanes<_>; 2], values: &[f32]| {
            let values = load(simd, values);
            [math::lower(least, values), math::max(greatest, values)]
        });
        // Two of each are in flight, since each waits for its last.
        let (pairs, rest) = source.as_chunks::<{ 2 * LANES }>();
        for pair in pairs {
            extremes = [take(extremes[0], pair), take(extremes[1], &pair[LANES..])];
        }
        for values in rest.chunks(LANES) {
            extremes[0] = take(extremes[0], values);
        }
        let [[a, b], [c, d]] = extremes;
        [
            fold(math::lower(a, c), #[inline(always)] |a, b| math::lower(a, b)),
            fold(math::max(b, d), #[inline(always)] |a, b| math::max(a, b)),
        ]
    })
}
