//! The types that a file declares.

use nervure_graph::{Declared, Dim, Notes};
use nervure_tensor::DType;
use prost::Message;

use crate::proto;

/// What a file says of a value.
pub fn declared(value: &proto::Value) -> Declared {
    let mut declared = Declared::default();
    let mut ty = proto::Type::decode(value.ty.clone()).unwrap_or_default();
    let is_plain = ty.tensor.is_some();
    if let Some(inner) = ty.optional {
        (ty, declared.is_optional) = (proto::Type::decode(inner.item).unwrap_or_default(), true);
    }
    if let Some(tensor) = ty.tensor {
        declared.dtype = element_type(tensor.element_type);
        declared.dims = tensor.shape.map(|shape| shape.dims.iter().map(dim).collect());
    } else if let Some(sequence) = ty.sequence {
        // A sequence of maps is what `ZipMap` gives, and that runs as a matrix.
        let item = proto::Type::decode(sequence.item).unwrap_or_default();
        declared.dtype = item.tensor.map(|_| DType::Sequence);
    }

    let ty = if is_plain { Default::default() } else { value.ty.clone() };
    let rest = proto::Value { name: String::new(), ty, ..value.clone() }.encode_to_vec();
    declared.notes = (!rest.is_empty()).then(|| Notes(rest.into()));
    declared
}

/// The type of the elements of a sequence's items, if a file declares a sequence of tensors.
pub fn item_type(declared: &Declared) -> Option<DType> {
    let value = proto::Value::decode(&*declared.notes.as_ref()?.0).ok()?;
    let mut ty = proto::Type::decode(value.ty).ok()?;
    if let Some(inner) = ty.optional {
        ty = proto::Type::decode(inner.item).ok()?;
    }
    element_type(proto::Type::decode(ty.sequence?.item).ok()?.tensor?.element_type)
}

pub fn element_type(number: i32) -> Option<DType> {
    DType::from_code(number.into())
        .filter(|dtype| !matches!(dtype, DType::Sequence | DType::Absent))
}

fn dim(dim: &proto::Dim) -> Dim {
    // Some exporters write -1 for an open size.
    match (dim.size.map(usize::try_from), dim.name.as_deref()) {
        (Some(Ok(size)), _) => Dim::Known(size),
        (_, Some(name)) if !name.is_empty() => Dim::named(name),
        _ => Dim::Unknown,
    }
}
