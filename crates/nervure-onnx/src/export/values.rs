//! Tensors, attributes and types as messages.

use std::borrow::Cow;

use nervure_graph::{Attribute, Declared, Dim};
use nervure_tensor::{DType, Result, Tensor, Text, ensure, error};
use prost::Message;

use crate::proto::{self, kind};
use crate::tensor::packed;

/// A tensor's elements as a file has them.
pub fn stored_bytes(tensor: &Tensor) -> Cow<'_, [u8]> {
    let (bytes, dtype) = (tensor.as_bytes(), tensor.dtype());
    if dtype.bits() < 8 {
        packed(bytes.iter().copied(), dtype.bits()).into()
    } else if cfg!(target_endian = "big") {
        bytes.chunks(dtype.size()).flat_map(|element| element.iter().rev().copied()).collect()
    } else {
        bytes.into()
    }
}

/// A tensor without its elements.
pub fn header(name: &str, dtype: DType, shape: &[usize]) -> Result<proto::Tensor> {
    ensure!(
        !matches!(dtype, DType::Sequence | DType::Absent),
        Unsupported,
        "ONNX has no {dtype} constants"
    );
    let dims = shape.iter().map(|&size| size as i64).collect();
    Ok(proto::Tensor {
        name: name.into(),
        element_type: dtype.code() as i32,
        dims,
        ..Default::default()
    })
}

pub fn tensor(name: &str, value: &Tensor) -> Result<proto::Tensor> {
    let mut stored = header(name, value.dtype(), value.shape())?;
    match value.as_slice::<Text>() {
        Ok(texts) => stored.texts = texts.iter().map(|text| text.as_bytes().into()).collect(),
        Err(_) => stored.raw = Some(stored_bytes(value).into_owned().into()),
    }
    Ok(stored)
}

pub fn attribute(name: &str, value: &Attribute) -> Result<proto::Attribute> {
    let mut stored = proto::Attribute { name: name.into(), ..Default::default() };
    match value {
        Attribute::Int(int) => (stored.kind, stored.int) = (kind::INT, Some(*int)),
        Attribute::Float(float) => (stored.kind, stored.float) = (kind::FLOAT, Some(*float)),
        Attribute::Text(text) => {
            (stored.kind, stored.text) = (kind::TEXT, Some(text.clone().into()))
        }
        Attribute::Ints(ints) => (stored.kind, stored.ints) = (kind::INTS, ints.clone()),
        Attribute::Floats(floats) => (stored.kind, stored.floats) = (kind::FLOATS, floats.clone()),
        Attribute::Texts(texts) => {
            (stored.kind, stored.texts) =
                (kind::TEXTS, texts.iter().cloned().map(Into::into).collect());
        }
        Attribute::Tensor(value) => {
            (stored.kind, stored.tensor) = (kind::TENSOR, Some(tensor("", value)?.into()))
        }
        Attribute::Opaque(bytes) => {
            stored = Message::decode(&bytes[..])
                .map_err(|_| error!(InvalidModel, "attribute `{name}` isn't ONNX's"))?;
        }
        _ => return Err(error!(Unsupported, "ONNX has no attribute like `{name}`")),
    }
    Ok(stored)
}

/// A value's declaration. It has no type if too little is known.
pub fn value(name: &str, declared: &Declared) -> proto::Value {
    let notes = declared.notes.as_ref().map_or(&[][..], |notes| &notes.0);
    let mut stored =
        proto::Value { name: name.into(), ..Message::decode(notes).unwrap_or_default() };
    let is_tensor =
        |dtype: &DType| stored.ty.is_empty() && !matches!(dtype, DType::Sequence | DType::Absent);
    if let Some(dtype) = declared.dtype.filter(is_tensor) {
        let shape = declared
            .dims
            .as_ref()
            .map(|dims| proto::Shape { dims: dims.iter().map(dim).collect() });
        let tensor = Some(proto::TensorType { element_type: dtype.code() as i32, shape });
        stored.ty = proto::Type { tensor, ..Default::default() }.encode_to_vec().into();
    }
    stored
}

fn dim(dim: &Dim) -> proto::Dim {
    match dim {
        Dim::Named { name, factor: 1, .. } => {
            proto::Dim { size: None, name: Some(name.to_string()) }
        }
        _ => proto::Dim { size: dim.known().map(|size| size as i64), name: None },
    }
}
