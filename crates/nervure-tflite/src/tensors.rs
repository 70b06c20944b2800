//! What a file says of a tensor.

use std::sync::Arc;

use nervure_graph::{Constant, Declared, Dim, Dims, Quantisation, Storage};
use nervure_tensor::{DType, Result, Shape, ensure, error};

use crate::buffers::{Buffer, Encoding};
use crate::file::{Flavour, index};
use crate::flatbuffer::Table;
use crate::sparse::Sparsity;

/// In the order of their codes, from 0.
#[rustfmt::skip]
pub const TYPE_NAMES: [&str; 23] = [
    "FLOAT32", "FLOAT16", "INT32", "UINT8", "INT64", "STRING", "BOOL", "INT16", "COMPLEX64", "INT8",
    "FLOAT64", "COMPLEX128", "UINT64", "RESOURCE", "VARIANT", "UINT32", "UINT16", "INT4", "BFLOAT16",
    "INT2", "UINT4", "FLOAT8_E4M3FN", "FLOAT8_E5M2",
];

pub struct StoredTensor {
    pub name: Option<Arc<str>>,
    /// The type of its elements, or the reason why the tensor isn't supported.
    pub dtype: Result<DType, String>,
    /// The shape that it had when it was converted.
    pub shape: Shape,
    /// Its shape signature, in which the sizes that may change are open.
    pub dims: Dims,
    /// Whether the file gives its rank. If not, `shape` is that of a scalar, which it may not be.
    pub has_rank: bool,
    /// Whether the file sets `has_rank`, a field that older converters don't write.
    pub is_marked: bool,
    /// For a complex tensor, `dtype` is that of one part, and the shape has a last axis of 2.
    pub is_complex: bool,
    pub quantisation: Option<Quantisation>,
    pub value: Option<Constant>,
    pub storage: Storage,
}

/// A type, and how many bits an element takes in the file. Sub-byte types are widened to a byte.
fn element_type(name: &str) -> Option<(DType, usize)> {
    let dtype = match name {
        "INT4" => return Some((DType::I8, 4)),
        "INT2" => return Some((DType::I8, 2)),
        "UINT4" => return Some((DType::U8, 4)),
        "FLOAT32" | "COMPLEX64" => DType::F32,
        "FLOAT16" => DType::F16,
        "BFLOAT16" => DType::BF16,
        "FLOAT64" | "COMPLEX128" => DType::F64,
        "INT8" => DType::I8,
        "INT16" => DType::I16,
        // A resource handle is a dummy number. The translator tracks what it refers to.
        "INT32" | "RESOURCE" => DType::I32,
        "INT64" => DType::I64,
        "UINT8" => DType::U8,
        "UINT16" => DType::U16,
        "UINT32" => DType::U32,
        "UINT64" => DType::U64,
        "BOOL" => DType::Bool,
        "STRING" => DType::Text,
        _ => return None,
    };
    Some((dtype, dtype.bits()))
}

impl StoredTensor {
    pub fn decode(table: Table<'_>, flavour: Flavour, buffers: &[Buffer]) -> Result<Self> {
        let (code, mut storage) = (table.get::<i8>(1)?, Storage::default());
        let type_name = usize::try_from(code).ok().and_then(|code| TYPE_NAMES.get(code));
        storage.type_name = type_name.map_or_else(|| format!("TYPE_{code}"), |&name| name.into());
        let is_complex = storage.type_name.starts_with("COMPLEX");
        let (shape, dims) = decode_shape(table, is_complex)?;
        let is_marked = table.get::<u8>(8)? != 0;
        storage.is_variable = table.get::<u8>(5)? != 0;
        let sparsity = table.table(6)?.map(Sparsity::decode).transpose()?;
        storage.is_sparse = sparsity.is_some();

        // Buffer 0 is always empty, and a file with no weights may leave it out.
        let number = table.get::<u32>(2)?;
        let buffer = (number > 0).then(|| index(number, buffers.len(), "buffer")).transpose()?;
        storage.buffer = buffer.filter(|&buffer| buffers[buffer].len() > 0);
        let buffer = storage.buffer.map(|buffer| &buffers[buffer]);
        storage.bytes = buffer.map_or(0, Buffer::len);

        let (ty, parameters) = (element_type(&storage.type_name), table.table(4)?);
        let has_details = parameters.map(|table| table.get::<u8>(4)).transpose()?.unwrap_or(0) != 0;
        let ty = match ty {
            _ if has_details => Err("with blockwise or custom quantisation".into()),
            // The formats give this field different meanings.
            _ if flavour == Flavour::Circle && table.get::<u8>(10)? != 0 => {
                Err("with compressed weights".into())
            }
            _ if flavour == Flavour::Tflite && table.get::<u32>(10)? != 0 => {
                Err("with weights in another file".into())
            }
            Some((dtype, bits)) if bits == dtype.bits() || buffer.is_some() => Ok((dtype, bits)),
            _ => Err(format!("on {}", storage.type_name)),
        };
        let value = buffer.zip(ty.as_ref().ok()).map(|(buffer, &(dtype, bits))| {
            buffer.constant(table.reader, Encoding { dtype, bits, shape, sparsity })
        });
        let dtype = ty.map(|(dtype, _)| dtype);
        let parameters = parameters.filter(|_| dtype.as_ref().is_ok_and(|ty| ty.is_integer()));
        Ok(Self {
            name: Some(table.text(3)?).filter(|name| !name.is_empty()).map(Arc::from),
            quantisation: parameters
                .map_or(Ok(None), |table| decode_quantisation(table, &shape))?,
            has_rank: is_marked || shape.len() > is_complex.into() || buffer.is_some(),
            value: value.transpose()?,
            is_marked,
            is_complex,
            dtype,
            shape,
            dims,
            storage,
        })
    }

    pub fn supported_dtype(&self) -> Result<DType> {
        self.dtype.clone().map_err(|reason| error!(Unsupported, "{reason}"))
    }

    pub fn declared(&self) -> Declared {
        let mut declared = Declared::default();
        declared.dtype = self.dtype.clone().ok();
        declared.dims = self.has_rank.then(|| self.dims.clone());
        declared
    }

    /// Its sizes in the file, without the axis that a complex tensor gains here.
    pub fn listed_shape(&self) -> &[usize] {
        &self.shape[..self.shape.len() - usize::from(self.is_complex)]
    }

    /// Its quantisation parameters, if operators must dequantise it. Integers of over 16 bits are
    /// used as they are, except as a layer's bias.
    pub fn qparams(&self) -> Option<&Quantisation> {
        let is_narrow = matches!(self.dtype, Ok(DType::I8 | DType::U8 | DType::I16));
        self.quantisation.as_ref().filter(|_| is_narrow)
    }
}

fn decode_shape(table: Table<'_>, is_complex: bool) -> Result<(Shape, Dims)> {
    let (mut sizes, mut signature) = (table.list::<i32>(0)?, table.list::<i32>(7)?);
    if is_complex {
        sizes.push(2);
        signature.push(2);
    }
    let signature = if signature.len() == sizes.len() { &signature } else { &sizes };
    ensure!(sizes.iter().all(|&size| size >= -1), InvalidModel, "it has the shape {sizes:?}");
    let shape = Shape::collect(sizes.iter().map(|size| Ok(size.unsigned_abs() as usize)))?;
    let dim = |(&size, &said): (&usize, &i32)| if said < 0 { Dim::Unknown } else { size.into() };
    Ok((shape, shape.iter().zip(signature).map(dim).collect()))
}

fn decode_quantisation(table: Table<'_>, shape: &[usize]) -> Result<Option<Quantisation>> {
    let (scales, mut zero_points) = (table.list::<f32>(2)?, table.list::<i64>(3)?);
    // Some converters write a scale of 0 for plain integers.
    if matches!(scales[..], [] | [0.0]) {
        return Ok(None);
    }
    let (count, mut quantisation) = (scales.len(), Quantisation::default());
    ensure!(
        scales.iter().all(|scale| scale.is_finite() && *scale >= 0.0),
        InvalidModel,
        "a scale is negative or isn't finite"
    );
    if zero_points.len() <= 1 {
        zero_points = vec![zero_points.first().copied().unwrap_or(0); count];
    }
    let zeros = zero_points.len();
    ensure!(zeros == count, InvalidModel, "it has {count} scales, but {zeros} zero points");
    if count > 1 {
        // Early converters gave a bias the axis of its layer's weights.
        let axis = if shape.len() == 1 { 0 } else { table.get::<i32>(6)? };
        quantisation.axis = index(axis, shape.len(), "axis")?;
        let size = shape[quantisation.axis];
        ensure!(size == count, InvalidModel, "it has {count} scales for an axis of {size}");
    }
    (quantisation.scales, quantisation.zero_points) = (scales.into(), zero_points.into());
    Ok(Some(quantisation))
}
