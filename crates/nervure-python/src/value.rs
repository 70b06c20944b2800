//! Python's values as tensors, and back. Whatever isn't a plain array goes through `_arrays.py`.

use std::fmt::Display;

use nervure::{DType, Dim, Result, Tensor, TensorView, Text};
use numpy::PyUntypedArray;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use crate::array::{self, NewArray};
use crate::error::{Outcome, invalid};

/// A copy of more bytes than this releases the GIL.
const LONG_COPY: usize = 1 << 20;

/// A value that the engine can read.
pub enum Value<'py> {
    Borrowed(DType, Bound<'py, PyUntypedArray>),
    Owned(Box<Tensor>),
}

impl<'py> Value<'py> {
    /// Borrows or converts a value. `needed` is its type, and `items` that of a sequence's items.
    pub fn new(
        value: &Bound<'py, PyAny>,
        needed: Option<DType>,
        items: Option<DType>,
        what: &dyn Display,
    ) -> Outcome<Self> {
        if let Ok(array) = value.cast::<PyUntypedArray>()
            && let Some(dtype) = array::borrowable_type(array)
            && needed.is_none_or(|needed| needed == dtype)
        {
            return Ok(Self::Borrowed(dtype, array.clone()));
        }
        let arguments = (value, needed.map(DType::code), items.map(DType::code), what.to_string());
        let prepared = value.py().import("nervure._arrays")?.call_method1("prepare", arguments)?;
        Self::from_prepared(&prepared, what)
    }

    fn from_prepared(prepared: &Bound<'py, PyAny>, what: &dyn Display) -> Outcome<Self> {
        let (code, content): (i64, Bound<'py, PyAny>) = prepared.extract()?;
        let tensor = match dtype_of(code)? {
            DType::Absent => Tensor::absent(),
            DType::Text => {
                let (shape, strings): (Vec<usize>, Vec<String>) = content.extract()?;
                let texts = strings.iter().map(|text| Text::new(text)).collect::<Result<_>>();
                Tensor::from_vec(&shape, texts.map_err(|error| error.context(what))?)?
            }
            DType::Sequence => {
                let items = content.try_iter()?.map(|item| Self::from_prepared(&item?, what));
                let items = items.collect::<Outcome<Vec<_>>>()?;
                Tensor::sequence(items.iter().map(Self::view).collect::<Result<Vec<_>>>()?)?
            }
            dtype => return Ok(Self::Borrowed(dtype, content.cast_into().map_err(PyErr::from)?)),
        };
        Ok(Self::Owned(Box::new(tensor)))
    }

    pub fn view(&self) -> Result<TensorView<'_>> {
        match self {
            Self::Borrowed(dtype, array) => array::view(array, *dtype),
            Self::Owned(tensor) => Ok(tensor.view()),
        }
    }
}

/// Copies a value into a tensor.
pub fn to_tensor(value: &Bound<'_, PyAny>, dtype: Option<DType>, what: &str) -> Outcome<Tensor> {
    Ok(Value::new(value, dtype, None, &what)?.view()?.to_tensor()?)
}

/// Copies a tensor into a new array, or into a list of them if it is a sequence.
pub fn to_python<'py>(py: Python<'py>, tensor: TensorView<'_>) -> Outcome<Bound<'py, PyAny>> {
    Ok(match tensor.dtype() {
        DType::Absent => py.None().into_bound(py),
        DType::Sequence => {
            let items = tensor.items()?.map(|item| to_python(py, item));
            items.collect::<Outcome<Vec<_>>>()?.into_bound_py_any(py)?
        }
        DType::Text => {
            let strings = Vec::from_iter(tensor.as_slice::<Text>()?.iter().map(Text::as_str));
            py.import("nervure._arrays")?.call_method1("from_strings", (strings, tensor.shape()))?
        }
        dtype => {
            let (mut array, source) =
                (NewArray::new(py, dtype, tensor.shape())?, tensor.as_bytes());
            let target = array.bytes_mut();
            let mut copy = || _ = target.write_copy_of_slice(source);
            if source.len() > LONG_COPY {
                py.detach(copy)
            } else {
                copy()
            }
            typed(array, dtype)?
        }
    })
}

/// Finishes an array, and gives it its type if it holds only the bits of one.
pub fn typed(array: NewArray<'_>, dtype: DType) -> PyResult<Bound<'_, PyAny>> {
    let array = array.finish();
    if array::is_plain(dtype) {
        return Ok(array);
    }
    array.py().import("nervure._arrays")?.call_method1("from_bits", (&array, dtype.code()))
}

/// The type that has a number, which is ONNX's.
pub fn dtype_of(code: i64) -> Result<DType> {
    DType::from_code(code).ok_or_else(|| invalid(format_args!("no type has the number {code}")))
}

/// The size of an axis, or its name. `None` stands for any size.
#[derive(FromPyObject, IntoPyObject)]
pub enum Axis {
    Size(usize),
    Name(String),
}

pub fn to_axes(dims: &[Dim]) -> Vec<Option<Axis>> {
    let axis = |dim: &Dim| match dim {
        Dim::Known(size) => Some(Axis::Size(*size)),
        Dim::Named { name, factor: 1, .. } => Some(Axis::Name(name.to_string())),
        Dim::Named { .. } => Some(Axis::Name(dim.to_string())),
        _ => None,
    };
    dims.iter().map(axis).collect()
}

pub fn to_dim(axis: Option<Axis>) -> Dim {
    match axis {
        Some(Axis::Size(size)) => Dim::Known(size),
        Some(Axis::Name(name)) => Dim::named(name),
        None => Dim::Unknown,
    }
}
