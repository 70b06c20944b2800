//! Between real numbers and bytes that share a scale and a zero point.

use fearless_simd::{prelude::*, u32x16};

use crate::simd::isa::{Isa, dispatch};
use crate::simd::lanes::{Hardware, LANES, Lanes, fold, load, splat, store};
use crate::simd::math::{self, ROUNDER, at_least, at_most};
use crate::simd::narrow::Narrow;

const UNBOUNDED: [f32; 2] = [f32::NEG_INFINITY, f32::INFINITY];

/// What some bytes stand for.
#[derive(Clone, Copy, Debug)]
pub struct Quantisation {
    /// The distance between neighbouring codes.
    pub scale: f32,
    /// The byte that stands for 0.
    pub zero_point: u8,
    /// Whether the bytes are `i8`s.
    pub is_signed: bool,
}

impl Quantisation {
    /// Divides, rounds to the even integer on a tie, adds the zero point, and saturates. NaN gives the
    /// least code.
    pub fn quantise(self, isa: Isa, source: &[f32], target: &mut [u8]) {
        assert_eq!(source.len(), target.len());
        let (whole, rest) = target.as_chunks_mut::<LANES>();
        let quantiser = self.quantiser(UNBOUNDED, true);
        dispatch!(isa, simd => {
            for (values, codes) in source.as_chunks().0.iter().zip(whole) {
                Narrow::store_bytes(quantiser.codes([Lanes::load_array_ref(simd, values)])[0], codes);
            }
            Narrow::store_bytes(quantiser.codes([load(simd, &source[source.len() - rest.len()..])])[0], rest);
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
        Lanes::from_bits(bits) - (ROUNDER + f32::from(self.zero_point ^ self.flip()))
    }

    /// The way to quantise numbers that are first raised to one bound and then lowered to another.
    #[inline]
    pub(crate) fn quantiser(self, bounds @ [least, most]: [f32; 2], may_be_nan: bool) -> Quantiser {
        let below = f32::from(self.zero_point ^ self.flip());
        // Dividing by such a scale keeps numbers in order, so one clamp afterwards serves for both.
        let is_ordinary = self.scale > 0.0 && self.scale.is_finite();
        let ends = if is_ordinary { [least / self.scale, most / self.scale] } else { UNBOUNDED };
        Quantiser {
            bounds: Some(bounds).filter(|_| !is_ordinary),
            scale: self.scale,
            steps: ends.map(|end| end.clamp(-below, 255.0 - below)),
            zero: self.zero_point.into(),
            least: self.flip().into(),
            may_be_nan: may_be_nan || !is_ordinary,
        }
    }
}

/// A [`Quantisation`], worked out for a kernel's inner loop.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Quantiser {
    /// Bounds that must be applied before the division.
    bounds: Option<[f32; 2]>,
    scale: f32,
    /// The least and the greatest quotient.
    steps: [f32; 2],
    zero: u32,
    /// The least code, which NaN gives.
    least: u32,
    may_be_nan: bool,
}

impl Quantiser {
    /// Each lane's code is its low byte. The vectors take each stage together, since one alone is a
    /// long chain.
    #[inline(always)]
    pub fn codes<S: Hardware, const N: usize>(&self, mut values: [Lanes<S>; N]) -> [u32x16<S>; N] {
        if let Some([least, most]) = self.bounds {
            for value in &mut values {
                *value = at_most(at_least(*value, least), most);
            }
        }
        if self.scale != 1.0 {
            for value in &mut values {
                *value /= self.scale;
            }
        }
        let (mut steps, mut codes) = (values, [u32x16::splat(values[0].simd, 0); N]);
        for step in &mut steps {
            *step = at_most(at_least(*step, self.steps[0]), self.steps[1]);
        }
        for (code, step) in codes.iter_mut().zip(steps) {
            *code = (step + ROUNDER).to_bits() + self.zero;
        }
        if self.may_be_nan {
            for (code, step) in codes.iter_mut().zip(steps) {
                *code = step.is_nan().select(u32x16::splat(step.simd, self.least), *code);
            }
        }
        codes
    }
}

/// The least and the greatest of some numbers and zero. The latter is NaN if any is.
#[expect(clippy::redundant_closure, reason = "only a closure can be made to inline")]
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
