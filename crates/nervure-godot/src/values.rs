//! Godot's values as a tensor's elements, and back.

use bytemuck::{Pod, bytes_of, cast_slice, cast_slice_mut, pod_read_unaligned};
use godot::meta::PackedElement;
use godot::prelude::*;
use nervure::{DType, Port, Result, Text, bf16, f16};

use crate::error::invalid;

/// An array may hold itself, so nesting needs a limit.
const MAX_DEPTH: usize = 16;

/// A dictionary's key or value as a port's name.
pub fn name(value: &Variant) -> String {
    value.stringify().to_string()
}

/// The type of a port's elements.
pub fn dtype(port: &Port) -> Result<DType> {
    port.dtype().ok_or_else(|| invalid(format_args!("only a run tells the type of {port}")))
}

/// Replaces `bytes` with a value's elements in the type of a port, and returns how many there are.
pub fn read(value: &Variant, port: &Port, bytes: &mut Vec<u8>) -> Result<usize> {
    let dtype = dtype(port)?;
    bytes.clear();
    Elements { dtype, bytes }.add(value, 0).map_err(|error| error.context(port))?;
    Ok(bytes.len() / dtype.size())
}

/// A list of elements that is being converted to one type.
struct Elements<'a> {
    dtype: DType,
    bytes: &'a mut Vec<u8>,
}

impl Elements<'_> {
    fn add(&mut self, value: &Variant, depth: usize) -> Result<()> {
        use VariantType as Type;
        match value.get_type() {
            Type::PACKED_FLOAT32_ARRAY => self.packed(value, DType::F32, Self::float::<f32>),
            Type::PACKED_FLOAT64_ARRAY => self.packed(value, DType::F64, Self::float::<f64>),
            Type::PACKED_BYTE_ARRAY => self.packed(value, DType::U8, Self::integer::<u8>),
            Type::PACKED_INT32_ARRAY => self.packed(value, DType::I32, Self::integer::<i32>),
            Type::PACKED_INT64_ARRAY => self.packed(value, DType::I64, Self::integer::<i64>),
            Type::PACKED_VECTOR2_ARRAY => self.vectors(value, |v: &Vector2| v.to_array()),
            Type::PACKED_VECTOR3_ARRAY => self.vectors(value, |v: &Vector3| v.to_array()),
            Type::PACKED_VECTOR4_ARRAY => self.vectors(value, |v: &Vector4| v.to_array()),
            Type::PACKED_COLOR_ARRAY => self.vectors(value, channels),
            Type::PACKED_STRING_ARRAY => {
                let texts = value.to::<PackedStringArray>();
                texts.as_slice().iter().try_for_each(|text| self.text(text))
            }
            Type::FLOAT => self.float(value.to::<f64>()),
            Type::INT => self.integer(value.to::<i64>()),
            Type::BOOL => self.integer(value.to::<bool>()),
            Type::VECTOR2 => self.floats(value.to::<Vector2>().to_array()),
            Type::VECTOR3 => self.floats(value.to::<Vector3>().to_array()),
            Type::VECTOR4 => self.floats(value.to::<Vector4>().to_array()),
            Type::COLOR => self.floats(channels(&value.to())),
            Type::STRING | Type::STRING_NAME => self.text(&value.stringify()),
            Type::ARRAY if depth == MAX_DEPTH => {
                Err(invalid(format_args!("arrays are nested more than {MAX_DEPTH} deep")))
            }
            Type::ARRAY => {
                value.to::<AnyArray>().iter_shared().try_for_each(|item| self.add(&item, depth + 1))
            }
            other => {
                let found = godot::global::type_string(other.ord.into());
                Err(invalid(format_args!("it needs numbers or arrays of them, but got {found}")))
            }
        }
    }

    fn packed<T: PackedElement + Pod>(
        &mut self,
        value: &Variant,
        dtype: DType,
        convert: impl Fn(&mut Self, T) -> Result<()>,
    ) -> Result<()> {
        let array = value.to::<PackedArray<T>>();
        if dtype == self.dtype {
            self.bytes.extend_from_slice(cast_slice(array.as_slice()));
            return Ok(());
        }
        array.as_slice().iter().try_for_each(|&element| convert(self, element))
    }

    fn vectors<T: PackedElement, const N: usize>(
        &mut self,
        value: &Variant,
        parts: impl Fn(&T) -> [f32; N],
    ) -> Result<()> {
        let array = value.to::<PackedArray<T>>();
        array.as_slice().iter().try_for_each(|vector| self.floats(parts(vector)))
    }

    fn floats<const N: usize>(&mut self, numbers: [f32; N]) -> Result<()> {
        numbers.into_iter().try_for_each(|number| self.float(number))
    }

    fn float<T: Into<f64>>(&mut self, number: T) -> Result<()> {
        let number = number.into();
        match self.dtype {
            DType::F32 => self.push(number as f32),
            DType::F64 => self.push(number),
            DType::F16 => self.push(f16::from_f64(number)),
            DType::BF16 => self.push(bf16::from_f64(number)),
            _ if number.fract() == 0.0 && number.abs() < 2f64.powi(63) => {
                self.integer(number as i64)
            }
            dtype => Err(invalid(format_args!("{dtype} can't hold {number}"))),
        }
    }

    fn integer<T: Into<i64>>(&mut self, number: T) -> Result<()> {
        let number = number.into();
        match self.dtype {
            DType::F32 | DType::F64 | DType::F16 | DType::BF16 => self.float(number as f64),
            DType::Bool if matches!(number, 0 | 1) => self.push(number as u8),
            DType::I8 => self.narrow::<i8>(number),
            DType::I16 => self.narrow::<i16>(number),
            DType::I32 => self.narrow::<i32>(number),
            DType::I64 => self.push(number),
            DType::U8 => self.narrow::<u8>(number),
            DType::U16 => self.narrow::<u16>(number),
            DType::U32 => self.narrow::<u32>(number),
            DType::U64 => self.narrow::<u64>(number),
            dtype => Err(invalid(format_args!("{dtype} can't hold {number}"))),
        }
    }

    fn narrow<T: TryFrom<i64> + Pod>(&mut self, number: i64) -> Result<()> {
        let refusal = |_| invalid(format_args!("{} can't hold {number}", self.dtype));
        self.push(T::try_from(number).map_err(refusal)?)
    }

    fn text(&mut self, text: &GString) -> Result<()> {
        match self.dtype {
            DType::Text => self.push(Text::new(&text.to_string())?),
            dtype => Err(invalid(format_args!("{dtype} can't hold a string"))),
        }
    }

    fn push<T: Pod>(&mut self, element: T) -> Result<()> {
        self.bytes.extend_from_slice(bytes_of(&element));
        Ok(())
    }
}

fn channels(color: &Color) -> [f32; 4] {
    [color.r, color.g, color.b, color.a]
}

/// The narrowest packed array that holds some elements. A `u64` keeps its bits in an `int`.
pub fn packed(dtype: DType, bytes: &[u8]) -> Result<Variant> {
    Ok(match dtype {
        DType::F32 => copied::<f32>(bytes),
        DType::F64 => copied::<f64>(bytes),
        DType::F16 => converted(bytes, f16::to_f32),
        DType::BF16 => converted(bytes, bf16::to_f32),
        DType::Bool | DType::U8 => copied::<u8>(bytes),
        DType::I8 => converted::<i8, _>(bytes, i32::from),
        DType::I16 => converted::<i16, _>(bytes, i32::from),
        DType::U16 => converted::<u16, _>(bytes, i32::from),
        DType::I32 => copied::<i32>(bytes),
        DType::U32 => converted::<u32, _>(bytes, i64::from),
        DType::I64 | DType::U64 => copied::<i64>(bytes),
        DType::Text => converted(bytes, |text: Text| GString::from(text.as_str())),
        _ => return Err(invalid(format_args!("no packed array holds {dtype}"))),
    })
}

fn copied<T: PackedElement + Pod>(bytes: &[u8]) -> Variant {
    let mut array = PackedArray::<T>::new();
    array.resize(bytes.len() / size_of::<T>());
    cast_slice_mut(array.as_mut_slice()).copy_from_slice(bytes);
    array.to_variant()
}

fn converted<S: Pod, T: PackedElement>(bytes: &[u8], convert: impl Fn(S) -> T) -> Variant {
    let elements = bytes.chunks_exact(size_of::<S>()).map(pod_read_unaligned).map(convert);
    PackedArray::from_iter(elements).to_variant()
}
