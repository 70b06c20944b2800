//! Conversions between element types.
//!
//! Integers wrap. Floats round to nearest, or toward zero into an integer, where they saturate
//! and NaN gives 0. Anything but zero is true.

mod narrow;
mod text;
mod vector;

pub(crate) use vector::widen_half;

use std::cmp::Ordering;

use bytemuck::{bytes_of, pod_read_unaligned};
use nervure_tensor::{DType, Element, Result, bf16, f16, with_element};

use self::narrow::NarrowType;
pub use self::narrow::{Rounding, Toward};
use crate::Isa;

/// A conversion between any two types of element.
#[derive(Clone, Copy, Debug)]
pub struct Conversion {
    types: [DType; 2],
    rounding: Rounding,
}

impl Conversion {
    /// Returns `None` if either type is a sequence or absent.
    pub fn new(from: DType, to: DType, rounding: Rounding) -> Option<Self> {
        let is_element = |dtype| !matches!(dtype, DType::Sequence | DType::Absent);
        (is_element(from) && is_element(to)).then_some(Self { types: [from, to], rounding })
    }

    /// Converts the elements of one byte slice into those of another. Only text that isn't a
    /// number fails.
    pub fn run(&self, isa: Isa, source: &[u8], target: &mut [u8]) -> Result<()> {
        let [from, to] = self.types;
        if target.is_empty() || vector::convert(isa, self.types, source, target) {
            return Ok(());
        }
        if let Some(convert) = converter(from, to) {
            convert(source, target);
            return Ok(());
        }
        let mut pairs = source.chunks_exact(from.size()).zip(target.chunks_exact_mut(to.size()));
        pairs.try_for_each(|(source, target)| self.write(self.read(source)?, target))
    }

    fn read(&self, bytes: &[u8]) -> Result<Wide> {
        let from = self.types[0];
        with_element!(from, T in primitives => Ok(<T as Cast>::widen(pod_read_unaligned(bytes))), else {
            match NarrowType::of(from) {
                Some(NarrowType::Integer(_)) => Ok(Wide::Signed(bytes[0].cast_signed().into())),
                Some(narrow) => Ok(Wide::Float(narrow.decode(bytes[0]))),
                None => text::parse(bytemuck::from_bytes(bytes)),
            }
        })
    }

    fn write(&self, value: Wide, bytes: &mut [u8]) -> Result<()> {
        let [from, to] = self.types;
        with_element!(to, T in primitives => bytes.copy_from_slice(bytes_of(&T::narrow(value))), else {
            match NarrowType::of(to) {
                Some(NarrowType::Integer(_)) if !matches!(value, Wide::Float(_)) => {
                    bytes[0] = to.extend(u8::narrow(value));
                }
                Some(narrow) => bytes[0] = narrow.encode(f64::narrow(value), self.rounding),
                None => bytes.copy_from_slice(bytes_of(&text::print(value, from != DType::F64)?)),
            }
        });
        Ok(())
    }
}

/// Decodes an element of a type with no Rust equivalent, such as an 8-bit float or a 4-bit integer.
pub fn decode(dtype: DType, bits: u8) -> Option<f32> {
    NarrowType::of(dtype).map(|narrow| narrow.decode(bits) as f32)
}

/// Converts the elements of one byte slice into those of another.
pub type Converter = fn(&[u8], &mut [u8]);

/// The converter between two types that are numbers of a Rust type, or `bool`.
pub fn converter(from: DType, to: DType) -> Option<Converter> {
    with_element!(from, A in primitives => with_element!(to, B in primitives => Some(convert::<A, B>), else None), else None)
}

fn convert<A: Cast, B: Cast>(source: &[u8], target: &mut [u8]) {
    // An empty slice may have any alignment.
    if target.is_empty() {
        return;
    }
    let target = bytemuck::cast_slice_mut::<_, B::Stored>(target);
    for (&from, to) in bytemuck::cast_slice::<_, A::Stored>(source).iter().zip(target) {
        *to = B::narrow(A::widen(from));
    }
}

/// An intermediate that holds a value of any element type exactly.
#[derive(Clone, Copy)]
enum Wide {
    Signed(i64),
    Unsigned(u64),
    Float(f64),
}

trait Cast: Element {
    type Stored: bytemuck::Pod;

    fn widen(value: Self::Stored) -> Wide;
    fn narrow(value: Wide) -> Self::Stored;
}

macro_rules! casts_with_as {
    ($($wide:ident: $($type:ty),+;)+) => {$($(
        impl Cast for $type {
            type Stored = Self;

            fn widen(value: Self) -> Wide {
                Wide::$wide(value.into())
            }

            fn narrow(value: Wide) -> Self {
                match value {
                    Wide::Signed(value) => value as Self,
                    Wide::Unsigned(value) => value as Self,
                    Wide::Float(value) => value as Self,
                }
            }
        }
    )+)+};
}

casts_with_as! {
    Signed: i8, i16, i32, i64;
    Unsigned: u8, u16, u32, u64;
    Float: f32, f64;
}

/// Rounds an inexact value to whichever neighbouring `f32` has its last bit set. That is never a
/// tie in a narrower format, so rounding it again gives the same result as rounding once.
#[inline]
fn round_to_odd(value: Wide) -> f32 {
    let nearest = f32::narrow(value);
    let order = match value {
        Wide::Signed(value) => i128::from(value).partial_cmp(&(nearest as i128)),
        Wide::Unsigned(value) => i128::from(value).partial_cmp(&(nearest as i128)),
        Wide::Float(value) => value.partial_cmp(&nearest.into()),
    };
    match (order, nearest.to_bits() % 2) {
        (Some(Ordering::Less), 0) => nearest.next_down(),
        (Some(Ordering::Greater), 0) => nearest.next_up(),
        _ => nearest,
    }
}

// The `_const` conversions are plain code. The others round differently on some CPUs.
macro_rules! half {
    ($($type:ty),+) => {$(
        impl Cast for $type {
            type Stored = Self;

            fn widen(value: Self) -> Wide {
                Wide::Float(value.to_f64_const())
            }

            fn narrow(value: Wide) -> Self {
                Self::from_f32_const(round_to_odd(value))
            }
        }
    )+};
}

half!(f16, bf16);

impl Cast for bool {
    type Stored = u8;

    fn widen(value: u8) -> Wide {
        Wide::Unsigned(value.into())
    }

    fn narrow(value: Wide) -> u8 {
        u8::from(f64::narrow(value) != 0.0)
    }
}
