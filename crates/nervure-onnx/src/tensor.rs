//! Tensors' values.

use nervure_graph::Constant;
use nervure_tensor::{DType, Result, Shape, Tensor, Text, bail, ensure, error};
use prost::Message;

use crate::external::{Extent, Files};
use crate::lazy_weights::LARGE;
use crate::{proto, types};

/// Reads a `.pb` file's bytes, which hold one tensor.
pub fn decode_tensor(bytes: &[u8]) -> Result<Tensor> {
    let stored = proto::Tensor::decode(bytes).map_err(|cause| error!(InvalidModel, "{cause}"))?;
    value(&stored, &Files::default())
}

/// A tensor's value, read now.
pub fn value(stored: &proto::Tensor, files: &Files) -> Result<Tensor> {
    let value = constant(stored, files)?.value()?;
    Ok(std::sync::Arc::unwrap_or_clone(value))
}

/// A tensor as a constant, which is deferred if it is large and still in a file. The size of its
/// data is checked before any memory is allocated.
pub fn constant(stored: &proto::Tensor, files: &Files) -> Result<Constant> {
    let (dtype, shape) = (dtype(stored.element_type)?, shape(&stored.dims)?);
    if dtype == DType::Text {
        return texts(&shape, &stored.texts).map(Constant::new);
    }
    let len = stored_len(dtype, shape.elements());
    let extent = match &stored.skipped {
        _ if stored.is_external => files.external(&stored.external, len)?,
        Some(skipped) => files.skipped(skipped, len)?,
        None => {
            let bytes = stored.raw.clone().unwrap_or_else(|| listed_bytes(stored, dtype).into());
            let given = bytes.len();
            ensure!(
                given == len,
                InvalidModel,
                "{dtype}{shape:?} needs {len} bytes, but it has {given}"
            );
            let given = Extent::Given(bytes);
            return from_stored(dtype, &shape, &given).map(Constant::new);
        }
    };
    let read = move || from_stored(dtype, &shape, &extent);
    if (len as u64) < LARGE {
        read().map(Constant::new)
    } else {
        Constant::deferred(dtype, &shape, move || Ok(read()?))
    }
}

/// A tensor that lists only the elements that aren't zero. Its dense form is deferred.
pub fn sparse(stored: &proto::SparseTensor, files: &Files) -> Result<Constant> {
    let part = |part: &Option<proto::Tensor>| value(&part.clone().unwrap_or_default(), files);
    let (values, indices, shape) =
        (part(&stored.values)?, part(&stored.indices)?, shape(&stored.dims)?);
    let (dtype, count) = (values.dtype(), values.as_bytes().len() / values.dtype().size());
    // An index is a flat position, or else has a coordinate for each axis.
    let radices = if indices.shape().len() == 1 { vec![shape.elements()] } else { shape.to_vec() };
    let indices = indices.as_slice::<i64>()?;
    ensure!(
        indices.len() == count * radices.len(),
        InvalidModel,
        "its indices don't match its values"
    );
    let position = |number: usize| {
        let index = &indices[number * radices.len()..][..radices.len()];
        let position = index.iter().zip(&radices).try_fold(0, |outer, (&digit, &radix)| {
            let digit = usize::try_from(digit).ok().filter(|&digit| digit < radix)?;
            Some(outer * radix + digit)
        });
        position.ok_or_else(|| error!(InvalidModel, "index {index:?} is outside shape {shape:?}"))
    };
    let positions = (0..count).map(position).collect::<Result<Vec<_>>>()?;
    Constant::deferred(dtype, &shape, move || {
        let mut dense = Tensor::zeros(dtype, &shape)?;
        let (size, bytes) = (dtype.size(), dense.bytes_mut()?);
        for (position, value) in positions.iter().zip(values.as_bytes().chunks(size)) {
            bytes[position * size..][..size].copy_from_slice(value);
        }
        Ok(dense)
    })
}

/// The bytes that elements take in a file, where the narrowest are packed.
pub fn stored_len(dtype: DType, elements: usize) -> usize {
    if dtype.bits() < 8 { (elements * dtype.bits()).div_ceil(8) } else { elements * dtype.size() }
}

fn dtype(number: i32) -> Result<DType> {
    match (types::element_type(number), number) {
        (Some(dtype), _) => Ok(dtype),
        (None, 14 | 15) => bail!(Unsupported, "with complex elements"),
        _ => bail!(InvalidModel, "there is no element type {number}"),
    }
}

fn shape(dims: &[i64]) -> Result<Shape> {
    let sizes = dims.iter().map(|&size| usize::try_from(size)).collect::<Result<Vec<_>, _>>();
    Shape::new(&sizes.map_err(|_| error!(InvalidModel, "its shape is {dims:?}"))?)
}

fn texts(shape: &[usize], stored: &[Vec<u8>]) -> Result<Tensor> {
    let text = |bytes: &Vec<u8>| {
        let text = str::from_utf8(bytes).ok().and_then(|text| Text::new(text).ok());
        let most = Text::MAX_BYTES;
        text.ok_or_else(|| {
            error!(Unsupported, "with a string that isn't UTF-8 of up to {most} bytes")
        })
    };
    Tensor::from_vec(shape, stored.iter().map(text).collect::<Result<_>>()?)
        .map_err(|error| error!(InvalidModel, "{error}"))
}

/// Makes a tensor of the little-endian bytes at `extent`.
fn from_stored(dtype: DType, shape: &Shape, extent: &Extent) -> Result<Tensor> {
    let mut tensor = Tensor::zeros(dtype, shape)?;
    let (bytes, bits) = (tensor.bytes_mut()?, dtype.bits());
    extent.read_into(&mut bytes[..stored_len(dtype, shape.elements())])?;
    if bits < 8 {
        // From the back, so that nothing is written over before it is read.
        for position in (0..bytes.len()).rev() {
            let (first, shift) = (position * bits / 8, position * bits % 8);
            let pair = u16::from_le_bytes([bytes[first], bytes[(first + 1).min(position)]]);
            bytes[position] = dtype.extend((pair >> shift) as u8);
        }
    } else if dtype == DType::Bool {
        bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
    } else if cfg!(target_endian = "big") {
        bytes.chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse);
    }
    Ok(tensor)
}

/// Packs elements of fewer than 8 bits, the first in the lowest bits.
pub fn packed(elements: impl ExactSizeIterator<Item = u8>, bits: usize) -> Vec<u8> {
    let len = (elements.len() * bits).div_ceil(8);
    let mut bytes = vec![0; len + 1];
    for (position, element) in elements.enumerate() {
        let [low, high] =
            (u16::from(element & !(u8::MAX << bits)) << (position * bits % 8)).to_le_bytes();
        bytes[position * bits / 8] |= low;
        bytes[position * bits / 8 + 1] |= high;
    }
    bytes.truncate(len);
    bytes
}

/// The raw form of a tensor whose elements are listed as numbers.
fn listed_bytes(stored: &proto::Tensor, dtype: DType) -> Vec<u8> {
    fn low_bytes<const N: usize>(numbers: impl Iterator<Item = [u8; N]>, size: usize) -> Vec<u8> {
        numbers.flat_map(|bytes| bytes.into_iter().take(size)).collect()
    }
    let size = dtype.size();
    match dtype {
        DType::F32 => stored.floats.iter().flat_map(|float| float.to_le_bytes()).collect(),
        DType::F64 => stored.doubles.iter().flat_map(|double| double.to_le_bytes()).collect(),
        DType::I64 => stored.int64s.iter().flat_map(|int| int.to_le_bytes()).collect(),
        DType::U32 | DType::U64 => low_bytes(stored.uint64s.iter().map(|n| n.to_le_bytes()), size),
        // 6-bit floats are listed one by one, but narrower types as packed bytes.
        DType::F6E2M3 | DType::F6E3M2 => packed(stored.int32s.iter().map(|&bits| bits as u8), 6),
        _ => low_bytes(stored.int32s.iter().map(|n| n.to_le_bytes()), size),
    }
}
