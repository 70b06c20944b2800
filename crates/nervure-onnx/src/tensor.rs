//! Tensors and their types.

use nervure_graph::{Declared, Dim};
use nervure_tensor::{DType, Result, Shape, Tensor, ensure, error};

use crate::external::ExternalData;
use crate::proto;

/// The element type with an ONNX type number.
pub fn dtype(number: i64) -> Result<DType> {
    let unsupported = |name: &str| Err(error!(Unsupported, "with {name} elements"));
    Ok(match number {
        1 => DType::F32,
        2 => DType::U8,
        3 => DType::I8,
        4 => DType::U16,
        5 => DType::I16,
        6 => DType::I32,
        7 => DType::I64,
        9 => DType::Bool,
        10 => DType::F16,
        11 => DType::F64,
        12 => DType::U32,
        13 => DType::U64,
        16 => DType::BF16,
        8 => return unsupported("string"),
        14 | 15 => return unsupported("complex"),
        17..=20 | 24 => return unsupported("8-bit float"),
        21..=23 | 25..=28 => return unsupported("sub-byte"),
        _ => return Err(error!(InvalidModel, "there is no element type {number}")),
    })
}

/// What a file says of an input or an output.
pub fn declared(value: &proto::Value) -> Declared {
    let Some(ty) = value.ty.as_ref().and_then(|ty| ty.tensor.as_ref()) else {
        return Declared::default();
    };
    // Some exporters write -1 for an open size.
    let dim = |dim: &proto::Dim| match (dim.size.map(usize::try_from), dim.name.as_deref()) {
        (Some(Ok(size)), _) => Dim::Known(size),
        (_, Some(name)) if !name.is_empty() => Dim::named(name),
        _ => Dim::Unknown,
    };
    Declared {
        dtype: dtype(ty.element_type.into()).ok(),
        dims: ty.shape.as_ref().map(|shape| shape.dims.iter().map(dim).collect()),
    }
}

/// A tensor's value. Its data is measured before any memory is set aside for it.
pub fn value(stored: proto::Tensor, external: ExternalData<'_>) -> Result<Tensor> {
    let dtype = dtype(stored.element_type.into())?;
    let sizes =
        stored.dims.iter().map(|&size| usize::try_from(size)).collect::<Result<Vec<_>, _>>();
    let shape =
        Shape::new(&sizes.map_err(|_| error!(InvalidModel, "its shape is {:?}", stored.dims))?)?;
    let (len, mut tensor) = (shape.elements() * dtype.size(), Tensor::default());

    if stored.is_external {
        let extent = external.open(&stored.external, len)?;
        extent.read_into(tensor.resize(dtype, &shape)?)?;
    } else {
        let bytes = stored.raw.clone().unwrap_or_else(|| listed_bytes(&stored, dtype).into());
        let given = bytes.len();
        ensure!(
            given == len,
            InvalidModel,
            "{dtype}{shape:?} needs {len} bytes, but it has {given}"
        );
        tensor.resize(dtype, &shape)?.copy_from_slice(&bytes);
    }
    let bytes = tensor.bytes_mut()?;
    if dtype == DType::Bool {
        bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
    } else if cfg!(target_endian = "big") {
        bytes.chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse);
    }
    Ok(tensor)
}

/// The raw form of a tensor whose elements are listed as numbers.
fn listed_bytes(stored: &proto::Tensor, dtype: DType) -> Vec<u8> {
    fn low_bytes<T: Copy, const N: usize>(
        numbers: &[T],
        bytes: fn(T) -> [u8; N],
        size: usize,
    ) -> Vec<u8> {
        numbers.iter().flat_map(|&number| bytes(number).into_iter().take(size)).collect()
    }
    match dtype {
        DType::F32 => low_bytes(&stored.floats, f32::to_le_bytes, 4),
        DType::F64 => low_bytes(&stored.doubles, f64::to_le_bytes, 8),
        DType::I64 => low_bytes(&stored.int64s, i64::to_le_bytes, 8),
        DType::U32 | DType::U64 => low_bytes(&stored.uint64s, u64::to_le_bytes, dtype.size()),
        _ => low_bytes(&stored.int32s, i32::to_le_bytes, dtype.size()),
    }
}
