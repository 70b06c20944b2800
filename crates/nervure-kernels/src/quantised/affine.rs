//! Affine quantisation to and from 8-bit integers, with one scale and one zero point.

use fearless_simd::{prelude::*, u32x16};

use crate::simd::math::{self, ROUNDER, at_least, at_most};
use crate::simd::{Convert, Hardware, Isa, LANES, Lanes, fold, load, splat, store};

pub(super) const UNBOUNDED: [f32; 2] = [f32::NEG_INFINITY, f32::INFINITY];

/// The parameters of a quantised tensor: `real = scale * (quantised - zero_point)`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quantisation {
    /// The real distance between consecutive quantised values.
    pub scale: f32,
    /// The bits of the quantised value that stands for 0.
    pub zero_point: u8,
    /// Whether the values are `i8`s, rather than `u8`s.
    pub is_signed: bool,
}

impl Quantisation {
    /// Divides by the scale, rounds ties to even, adds the zero point, and saturates. NaN gives the
    /// least quantised value.
    pub fn quantise(self, isa: Isa, source: &[f32], target: &mut [u8]) {
        assert_eq!(source.len(), target.len());
        let (whole, rest) = target.as_chunks_mut::<LANES>();
        let quantiser = self.quantiser(UNBOUNDED, true);
        dispatch!(isa, simd => {
            for (values, quantised) in source.as_chunks().0.iter().zip(whole) {
                Convert::store_bytes(quantiser.quantise([Lanes::load_array_ref(simd, values)])[0], quantised);
            }
            Convert::store_bytes(quantiser.quantise([load(simd, &source[source.len() - rest.len()..])])[0], rest);
        });
    }

    /// Subtracts the zero point, and multiplies by the scale.
    pub fn dequantise(self, isa: Isa, source: &[u8], target: &mut [f32]) {
        assert_eq!(source.len(), target.len());
        let (whole, rest) = target.as_chunks_mut::<LANES>();
        dispatch!(isa, simd => {
            for (quantised, values) in source.as_chunks::<LANES>().0.iter().zip(whole) {
                (self.centred(simd, quantised) * self.scale).store_array(values);
            }
            store(self.centred(simd, &source[source.len() - rest.len()..]) * self.scale, rest);
        });
    }

    /// The mask that converts a value to `u8` by XOR: it adds 128 to an `i8`.
    #[inline(always)]
    pub(crate) fn sign_flip(self) -> u8 {
        u8::from(self.is_signed) << 7
    }

    /// Loads up to 16 leading values as `f32`, and subtracts the zero point.
    #[inline(always)]
    pub(crate) fn centred<S: Hardware>(self, simd: S, quantised: &[u8]) -> Lanes<S> {
        shared_in_scalar_code!(
            S,
            primitive!(simd, {
                let bits =
                    simd.load_bytes(quantised) ^ (ROUNDER.to_bits() | u32::from(self.sign_flip()));
                Lanes::from_bits(bits) - (ROUNDER + f32::from(self.zero_point ^ self.sign_flip()))
            })
        )
    }

    /// Prepares to quantise numbers that are first clamped to `bounds`, lower bound first.
    #[inline]
    pub(crate) fn quantiser(self, bounds @ [least, most]: [f32; 2], may_be_nan: bool) -> Quantiser {
        let below = f32::from(self.zero_point ^ self.sign_flip());
        // Dividing by a positive, finite scale is monotonic, so the bounds merge into the
        // saturating clamp.
        let is_ordinary = self.scale > 0.0 && self.scale.is_finite();
        let ends = if is_ordinary { [least / self.scale, most / self.scale] } else { UNBOUNDED };
        Quantiser {
            bounds: Some(bounds).filter(|_| !is_ordinary),
            scale: self.scale,
            quotients: ends.map(|end| end.clamp(-below, 255.0 - below)),
            zero_point: self.zero_point.into(),
            least: self.sign_flip().into(),
            may_be_nan: may_be_nan || !is_ordinary,
        }
    }
}

/// A [`Quantisation`] with its constants precomputed for a kernel's inner loop.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Quantiser {
    /// Bounds that must be applied before the division.
    bounds: Option<[f32; 2]>,
    scale: f32,
    /// The least and the greatest quotient.
    quotients: [f32; 2],
    zero_point: u32,
    /// The least quantised value, which NaN gives.
    least: u32,
    may_be_nan: bool,
}

impl Quantiser {
    /// Returns each result in its lane's low byte. All vectors go through each stage together,
    /// which hides the latency of the long dependency chain.
    #[inline(always)]
    pub fn quantise<S: Hardware, const N: usize>(
        &self,
        mut values: [Lanes<S>; N],
    ) -> [u32x16<S>; N] {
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
        let (mut quotients, mut quantised) = (values, [u32x16::splat(values[0].simd, 0); N]);
        for quotient in &mut quotients {
            *quotient = at_most(at_least(*quotient, self.quotients[0]), self.quotients[1]);
        }
        for (value, quotient) in quantised.iter_mut().zip(quotients) {
            *value = (quotient + ROUNDER).to_bits() + self.zero_point;
        }
        if self.may_be_nan {
            for (value, quotient) in quantised.iter_mut().zip(quotients) {
                *value = quotient.is_nan().select(u32x16::splat(quotient.simd, self.least), *value);
            }
        }
        quantised
    }
}

/// The minimum and the maximum of some numbers and zero. The maximum is NaN if any number is.
pub fn range(isa: Isa, source: &[f32]) -> [f32; 2] {
    dispatch!(isa, simd => {
        let mut extremes = [[splat(simd, 0.0); 2]; 2];
        let take = inlined!(|[least, greatest]: [Lanes<_>; 2], values: &[f32]| {
            let values = load(simd, values);
            [math::min_or_first(least, values), math::max(greatest, values)]
        });
        // Two independent accumulators for each extreme hide the latency.
        let (pairs, rest) = source.as_chunks::<{ 2 * LANES }>();
        for pair in pairs {
            extremes = [take(extremes[0], pair), take(extremes[1], &pair[LANES..])];
        }
        for values in rest.chunks(LANES) {
            extremes[0] = take(extremes[0], values);
        }
        let [[a, b], [c, d]] = extremes;
        [
            fold(math::min_or_first(a, c), inlined!(|a, b| math::min_or_first(a, b))),
            fold(math::max(b, d), inlined!(|a, b| math::max(a, b))),
        ]
    })
}
