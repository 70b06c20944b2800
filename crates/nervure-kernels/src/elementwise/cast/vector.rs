//! The conversions that networks spend time in, written without branches so that they vectorise.

#![allow(unsafe_code)]

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use nervure_tensor::DType;

use crate::simd::Isa;

/// `x as $integer` for an `f32`, which the compiler would convert one element at a time.
macro_rules! truncated {
    ($x:expr, $integer:ty) => {{
        const LEAST: f32 = <$integer>::MIN as f32;
        let x: f32 = $x;
        let fitting = if x.abs() < -LEAST { x } else { 0.0 };
        // SAFETY: it is finite, and within the type's range.
        let whole = unsafe { fitting.to_int_unchecked::<$integer>() };
        let whole = if x <= LEAST { <$integer>::MIN } else { whole };
        if x >= -LEAST { <$integer>::MAX } else { whole }
    }};
}

/// Converts the elements if this pair of types has a vector loop, and returns whether it has.
pub fn convert(isa: Isa, types: [DType; 2], source: &[u8], target: &mut [u8]) -> bool {
    #[cfg(target_arch = "x86_64")]
    let (source, target) = x86::convert_halves(isa, types, source, target);
    macro_rules! each {
        ($function:expr) => {
            dispatch!(isa, _simd => map(source, target, $function))
        };
    }
    match types {
        [DType::F16, DType::F32] => each!(widen_half),
        [DType::F32, DType::F16] => each!(narrow_half),
        [DType::U8, DType::F32] => each!(|x: u8| f32::from(x)),
        [DType::I8, DType::F32] => each!(|x: i8| f32::from(x)),
        [DType::I32, DType::F32] => each!(|x: i32| x as f32),
        [DType::F32, DType::U8] => each!(|x| low_byte(x, 0.0, 255.0)),
        [DType::F32, DType::I8] => each!(|x| low_byte(x, -128.0, 127.0)),
        [DType::Bool, DType::F32] => each!(|x: u8| f32::from(x != 0)),
        [DType::I64, DType::F32] => each!(|x: i64| x as f32),
        [DType::F32, DType::I32] => each!(|x| truncated!(x, i32)),
        [DType::F32, DType::I64] => each!(|x| truncated!(x, i64)),
        _ => return false,
    }
    true
}

#[inline(always)]
fn map<A: Pod, B: Pod>(source: &[u8], target: &mut [u8], function: impl Fn(A) -> B) {
    for (&from, to) in cast_slice(source).iter().zip(cast_slice_mut(target)) {
        *to = function(from);
    }
}

/// The difference between the exponents' biases, in place in an `f32`.
const REBIAS: u32 = (127 - 15) << 23;
/// The smallest normal `f16`, as an `f32`.
const NORMAL: u32 = REBIAS + (1 << 23);

#[inline(always)]
pub(crate) fn widen_half(half: u16) -> u32 {
    let (sign, shifted) = (u32::from(half & 0x8000) << 16, u32::from(half & 0x7fff) << 13);
    let subnormal = f32::from_bits(shifted + NORMAL) - f32::from_bits(NORMAL);
    let normal = shifted + if half & 0x7c00 == 0x7c00 { 2 * REBIAS } else { REBIAS };
    sign | if half & 0x7c00 == 0 { subnormal.to_bits() } else { normal }
}

#[inline(always)]
fn narrow_half(value: f32) -> u16 {
    let (sign, magnitude) = (value.to_bits() >> 16 & 0x8000, value.abs().to_bits());
    // Near 0.5, an `f32`'s last place equals that of a subnormal `f16`, so adding 0.5 rounds.
    let subnormal = (value.abs() + 0.5).to_bits().wrapping_sub(0.5f32.to_bits());
    let normal = (magnitude + 0xfff + (magnitude >> 13 & 1)).wrapping_sub(REBIAS) >> 13;
    let rounded = if magnitude < NORMAL { subnormal } else { normal.min(0x7c00) };
    (sign | if value.is_nan() { 0x7e00 } else { rounded }) as u16
}

/// Converts to an 8-bit integer with these bounds, saturating as `as` does.
#[inline(always)]
fn low_byte(value: f32, least: f32, greatest: f32) -> u8 {
    let whole = if value.is_nan() { 0.0 } else { value.clamp(least, greatest).trunc() };
    // At this magnitude the last place is 1, so the low bits are the integer's.
    (whole + 12_582_912.0).to_bits() as u8
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use bytemuck::cast;
    use nervure_tensor::DType;

    use crate::{InstructionSet, Isa};

    /// Converts groups of eight to or from `f16` if the CPU has F16C, and returns the remainder.
    pub fn convert_halves<'a>(
        isa: Isa,
        types: [DType; 2],
        source: &'a [u8],
        target: &'a mut [u8],
    ) -> (&'a [u8], &'a mut [u8]) {
        let is_able = isa.set() != InstructionSet::Scalar && is_x86_feature_detected!("f16c");
        let done = match types {
            // SAFETY: the feature was detected.
            [DType::F16, DType::F32] if is_able => unsafe { widen(source, target) },
            // SAFETY: as above.
            [DType::F32, DType::F16] if is_able => unsafe { narrow(source, target) },
            _ => 0,
        };
        (&source[done * types[0].size()..], &mut target[done * types[1].size()..])
    }

    #[target_feature(enable = "f16c")]
    fn widen(source: &[u8], target: &mut [u8]) -> usize {
        for (&from, to) in source.as_chunks::<16>().0.iter().zip(target.as_chunks_mut::<32>().0) {
            *to = cast(_mm256_cvtph_ps(cast(from)));
        }
        source.len() / 16 * 8
    }

    #[target_feature(enable = "f16c")]
    fn narrow(source: &[u8], target: &mut [u8]) -> usize {
        for (&from, to) in source.as_chunks::<32>().0.iter().zip(target.as_chunks_mut::<16>().0) {
            *to = cast(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(cast(from)));
        }
        source.len() / 32 * 8
    }
}
