//! A tensor's elements, whatever their type.

use std::fmt;

use nervure::{DType, Element, Tensor, TensorView, Text, bf16, f16};
use serde_json::{Value, json};

use crate::text::join;

/// One element of any type, held exactly.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Scalar<'a> {
    Bool(bool),
    Integer(i128),
    Single(f32),
    Double(f64),
    Text(&'a str),
}

impl Scalar<'_> {
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Bool(value) => value.into(),
            Self::Integer(value) => value as f64,
            Self::Single(value) => value.into(),
            Self::Double(value) => value,
            Self::Text(_) => f64::NAN,
        }
    }

    /// JSON has no NaN or infinity, so those are strings.
    pub fn to_json(self) -> Value {
        match self {
            Self::Text(text) => json!(text),
            _ => format!("{self:#}").parse().unwrap_or_else(|_| json!(self.to_string())),
        }
    }
}

/// Shows a float to five significant digits, or with `#` in full.
impl fmt::Display for Scalar<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Bool(value) => value.fmt(f),
            Self::Integer(value) => write!(f, "{value}"),
            Self::Text(text) => write!(f, "{text:?}"),
            Self::Single(value) if f.alternate() => write!(f, "{value:?}"),
            Self::Double(value) if f.alternate() => write!(f, "{value:?}"),
            _ => write!(f, "{:?}", format!("{:.4e}", self.to_f64()).parse().unwrap_or(f64::NAN)),
        }
    }
}

/// The narrowest floats are given as their bits.
pub fn elements(tensor: TensorView<'_>) -> Box<dyn Iterator<Item = Scalar<'_>> + '_> {
    fn each<'a, T: Element>(
        tensor: TensorView<'a>,
        to: fn(T) -> Scalar<'a>,
    ) -> Box<dyn Iterator<Item = Scalar<'a>> + 'a> {
        Box::new(tensor.as_slice().unwrap_or_default().iter().copied().map(to))
    }
    fn integer<'a>(value: impl Into<i128>) -> Scalar<'a> {
        Scalar::Integer(value.into())
    }
    match tensor.dtype() {
        DType::F32 => each(tensor, Scalar::Single),
        DType::F64 => each(tensor, Scalar::Double),
        DType::F16 => each(tensor, |value: f16| Scalar::Single(value.into())),
        DType::BF16 => each(tensor, |value: bf16| Scalar::Single(value.into())),
        DType::Bool => each(tensor, Scalar::Bool),
        DType::I8 => each::<i8>(tensor, integer),
        DType::I16 => each::<i16>(tensor, integer),
        DType::I32 => each::<i32>(tensor, integer),
        DType::I64 => each::<i64>(tensor, integer),
        DType::U8 => each::<u8>(tensor, integer),
        DType::U16 => each::<u16>(tensor, integer),
        DType::U32 => each::<u32>(tensor, integer),
        DType::U64 => each::<u64>(tensor, integer),
        DType::Text => {
            let texts = tensor.as_slice::<Text>().unwrap_or_default();
            Box::new(texts.iter().map(|text| Scalar::Text(text.as_str())))
        }
        DType::I4 | DType::I2 => {
            Box::new(tensor.as_bytes().iter().map(|byte| integer(byte.cast_signed())))
        }
        _ => Box::new(tensor.as_bytes().iter().copied().map(integer)),
    }
}

pub fn type_text(tensor: TensorView<'_>) -> String {
    match tensor.dtype() {
        DType::Sequence | DType::Absent => tensor.dtype().to_string(),
        dtype => format!("{dtype}{:?}", tensor.shape()),
    }
}

/// Shows every element of a small tensor, or the first few and some statistics of a large one.
pub fn summary(tensor: &Tensor) -> String {
    const FEW: usize = 8;
    if let Ok(items) = tensor.items() {
        let shown =
            join(items.clone().take(FEW).map(|item| format!("{}{:?}", item.dtype(), item.shape())));
        return format!("{} items: {shown}", items.count());
    }
    let count: usize = tensor.shape().iter().product();
    let shown = join(elements(tensor.view()).take(if count > FEW { FEW / 2 } else { FEW }));
    if count <= FEW {
        return format!("[{shown}]");
    }
    let numbers = || elements(tensor.view()).filter(|element| !element.to_f64().is_nan());
    let least = numbers().reduce(|a, b| if b < a { b } else { a });
    let most = numbers().reduce(|a, b| if b > a { b } else { a });
    let mut facts = Vec::new();
    let nans = count - numbers().count();
    if let (Some(least), Some(most)) = (least, most) {
        let mean = numbers().map(Scalar::to_f64).sum::<f64>() / (count - nans) as f64;
        facts.push(format!("min {least}, mean {}, max {most}", Scalar::Double(mean)));
    }
    facts.extend((nans > 0 && tensor.dtype() != DType::Text).then(|| format!("{nans} NaN")));
    format!("[{shown}, …]  {}", facts.join(", "))
}
