//! The memory of NumPy's arrays.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ptr::null_mut;

use nervure::{DType, Result, TensorView};
use numpy::PyUntypedArray;
use numpy::npyffi::{_PyArray_GET_ITEM_DATA, NPY_TYPES, NpyTypes, PY_ARRAY_API, get_type_object};
use numpy::prelude::*;
use pyo3::prelude::*;

use crate::error::invalid;

type Array<'py> = Bound<'py, PyUntypedArray>;

/// The types that NumPy has too, with their numbers there.
const PLAIN_TYPES: [(DType, c_int); 14] = {
    use NPY_TYPES::*;
    let is_long_wide = size_of::<std::ffi::c_long>() == 8;
    [
        (DType::F32, NPY_FLOAT as _),
        (if is_long_wide { DType::I64 } else { DType::I32 }, NPY_LONG as _),
        (if is_long_wide { DType::U64 } else { DType::U32 }, NPY_ULONG as _),
        (DType::F64, NPY_DOUBLE as _),
        (DType::F16, NPY_HALF as _),
        (DType::Bool, NPY_BOOL as _),
        (DType::I8, NPY_BYTE as _),
        (DType::U8, NPY_UBYTE as _),
        (DType::I16, NPY_SHORT as _),
        (DType::U16, NPY_USHORT as _),
        (DType::I32, NPY_INT as _),
        (DType::U32, NPY_UINT as _),
        (DType::I64, NPY_LONGLONG as _),
        (DType::U64, NPY_ULONGLONG as _),
    ]
};

fn number_of(dtype: DType) -> Option<c_int> {
    PLAIN_TYPES.iter().find(|&&(plain, _)| plain == dtype).map(|&(_, number)| number)
}

/// Whether NumPy itself has a type.
pub fn is_plain(dtype: DType) -> bool {
    number_of(dtype).is_some()
}

/// The type of an array's elements, if the engine can read it where it is.
pub fn borrowable_type(array: &Array<'_>) -> Option<DType> {
    let descriptor = array.dtype();
    let number = descriptor.num();
    let &(dtype, _) = PLAIN_TYPES.iter().find(|&&(_, plain)| plain == number)?;
    let is_native = descriptor.is_native_byteorder() != Some(false);
    (is_native && array.is_c_contiguous() && array.is_aligned()).then_some(dtype)
}

/// Views the bytes of an array as elements of a type of the same size.
pub fn view<'a>(array: &'a Array<'_>, dtype: DType) -> Result<TensorView<'a>> {
    let held = borrowable_type(array).ok_or_else(|| invalid("an array changed during the call"))?;
    let len = array.len() * held.size();
    if len == 0 {
        return TensorView::from_bytes(dtype, array.shape(), &[]);
    }
    // SAFETY: the array is contiguous, and our reference keeps its memory. As with any extension that
    // releases the GIL, the caller mustn't have another thread write to it meanwhile.
    let bytes = unsafe { std::slice::from_raw_parts(data(array), len) };
    TensorView::from_bytes(dtype, array.shape(), bytes)
}

fn data(array: &Array<'_>) -> *mut u8 {
    // SAFETY: it is a live array.
    unsafe { (*_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data.cast() }
}

/// A new array that nothing else refers to yet. Its elements are to be filled in.
pub struct NewArray<'py> {
    array: Array<'py>,
    len: usize,
}

impl<'py> NewArray<'py> {
    /// An array for a type's elements. For a type that NumPy lacks, it holds their bits.
    pub fn new(py: Python<'py>, dtype: DType, shape: &[usize]) -> PyResult<Self> {
        let (bits, size) = match dtype.size() {
            1 => (NPY_TYPES::NPY_UBYTE, 1),
            _ => (NPY_TYPES::NPY_USHORT, 2),
        };
        let (number, size) = number_of(dtype).map_or((bits as _, size), |it| (it, dtype.size()));
        // SAFETY: the call takes over the descriptor and only reads the sizes, of which it checks the
        // number and the signs. It returns a new array, or null with an exception.
        let array = unsafe {
            let made = PY_ARRAY_API.PyArray_NewFromDescr(
                py,
                get_type_object(py, NpyTypes::PyArray_Type),
                PY_ARRAY_API.PyArray_DescrFromType(py, number),
                shape.len().min(c_int::MAX as usize) as c_int,
                shape.as_ptr().cast_mut().cast(),
                null_mut(),
                null_mut(),
                0,
                null_mut(),
            );
            Bound::from_owned_ptr_or_err(py, made)?.cast_into_unchecked::<PyUntypedArray>()
        };
        Ok(Self { len: array.len() * size, array })
    }

    pub fn bytes_mut(&mut self) -> &mut [std::mem::MaybeUninit<u8>] {
        if self.len == 0 {
            return &mut [];
        }
        // SAFETY: the array has that many bytes, and only this value can reach it.
        unsafe { std::slice::from_raw_parts_mut(data(&self.array).cast(), self.len) }
    }

    pub fn finish(self) -> Bound<'py, PyAny> {
        self.array.into_any()
    }
}
