//! Tensors as C has them.

use std::ffi::{c_char, c_void};
use std::ops::Range;

use nervure::{DType, Model, Port, TensorView};

use crate::foreign::{slice, span, text};
use crate::status::{Failure, NERVURE_UNSUPPORTED, Outcome, invalid};

/// The type of a tensor's elements. The numbers are ONNX's.
pub type NervureType = i32;

/// A type that only a run decides, or that this API lacks, such as a sequence.
pub const NERVURE_OTHER: NervureType = 0;
/// `float`.
pub const NERVURE_F32: NervureType = 1;
/// `uint8_t`.
pub const NERVURE_U8: NervureType = 2;
/// `int8_t`.
pub const NERVURE_I8: NervureType = 3;
/// `uint16_t`.
pub const NERVURE_U16: NervureType = 4;
/// `int16_t`.
pub const NERVURE_I16: NervureType = 5;
/// `int32_t`.
pub const NERVURE_I32: NervureType = 6;
/// `int64_t`.
pub const NERVURE_I64: NervureType = 7;
/// 256 bytes: UTF-8, padded with zeros, and last its length.
pub const NERVURE_TEXT: NervureType = 8;
/// A byte that is 0 or 1.
pub const NERVURE_BOOL: NervureType = 9;
/// An IEEE float of 16 bits.
pub const NERVURE_F16: NervureType = 10;
/// `double`.
pub const NERVURE_F64: NervureType = 11;
/// `uint32_t`.
pub const NERVURE_U32: NervureType = 12;
/// `uint64_t`.
pub const NERVURE_U64: NervureType = 13;
/// The high 16 bits of a `float`.
pub const NERVURE_BF16: NervureType = 16;

const TYPES: [(NervureType, DType); 14] = [
    (NERVURE_F32, DType::F32),
    (NERVURE_U8, DType::U8),
    (NERVURE_I8, DType::I8),
    (NERVURE_U16, DType::U16),
    (NERVURE_I16, DType::I16),
    (NERVURE_I32, DType::I32),
    (NERVURE_I64, DType::I64),
    (NERVURE_TEXT, DType::Text),
    (NERVURE_BOOL, DType::Bool),
    (NERVURE_F16, DType::F16),
    (NERVURE_F64, DType::F64),
    (NERVURE_U32, DType::U32),
    (NERVURE_U64, DType::U64),
    (NERVURE_BF16, DType::BF16),
];

pub fn number_of(dtype: DType) -> NervureType {
    TYPES.iter().find(|&&(_, known)| known == dtype).map_or(NERVURE_OTHER, |&(number, _)| number)
}

pub fn dtype_of(number: NervureType) -> Outcome<DType> {
    let found = TYPES.iter().find_map(|&(known, dtype)| (known == number).then_some(dtype));
    found.ok_or_else(|| invalid(format_args!("{number} isn't a type of element")))
}

/// A tensor that is borrowed: by Nervure from you, or the other way round.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct NervureTensor {
    /// The name of its port. If it is null, the tensor's position in its list chooses the port.
    pub name: *const c_char,
    /// The type of its elements.
    pub dtype: NervureType,
    /// How many axes it has.
    pub rank: usize,
    /// The size of each.
    pub shape: *const usize,
    /// Its elements in row-major order, aligned as their type is.
    pub data: *const c_void,
    /// The size of all of them.
    pub bytes: usize,
}

/// Your memory for an output.
#[repr(C)]
pub struct NervureBuffer {
    /// The name of its output. If it is null, the buffer's position in its list chooses the output.
    pub name: *const c_char,
    /// The type of the output's elements.
    pub dtype: NervureType,
    /// Room for them, aligned as their type is.
    pub data: *mut c_void,
    /// The size of all of them, exactly.
    pub bytes: usize,
}

impl NervureTensor {
    /// # Safety
    ///
    /// Its shape and its data must be as it says, for `'a`.
    pub unsafe fn view<'a>(&self, port: impl std::fmt::Display) -> Outcome<TensorView<'a>> {
        // SAFETY: passed on to the caller.
        let (shape, bytes) = unsafe {
            (slice("a shape", self.shape, self.rank)?, slice("data", self.data.cast(), self.bytes)?)
        };
        Ok(TensorView::from_bytes(dtype_of(self.dtype)?, shape, bytes)
            .map_err(|e| e.context(port))?)
    }

    /// Points at a tensor of Nervure's.
    pub fn point_at(&mut self, port: &Port, tensor: &nervure::Tensor) -> Outcome {
        let (dtype, shape, bytes) = (number_of(tensor.dtype()), tensor.shape(), tensor.as_bytes());
        if dtype == NERVURE_OTHER {
            let message = format!("{port} holds {}, which the C API lacks", tensor.dtype());
            return Err(Failure::new(NERVURE_UNSUPPORTED, message));
        }
        (self.dtype, self.rank, self.shape) = (dtype, shape.len(), shape.as_ptr());
        (self.data, self.bytes) = (bytes.as_ptr().cast(), bytes.len());
        Ok(())
    }

    pub fn span(&self) -> Range<usize> {
        span(self.data, self.bytes)
    }
}

/// Finds an input or a variable by its name or, if that is null, by a position.
///
/// # Safety
///
/// As for [`text`].
#[inline]
pub unsafe fn find_input(model: &Model, name: *const c_char, position: usize) -> Outcome<&Port> {
    // SAFETY: passed on to the caller.
    Ok(unsafe { given(name)? }.map_or_else(|| model.input(position), |name| model.input(name))?)
}

/// As [`find_input`], for an output.
#[inline]
pub unsafe fn find_output(model: &Model, name: *const c_char, position: usize) -> Outcome<&Port> {
    // SAFETY: passed on to the caller.
    Ok(unsafe { given(name)? }.map_or_else(|| model.output(position), |name| model.output(name))?)
}

unsafe fn given<'a>(name: *const c_char) -> Outcome<Option<&'a str>> {
    // SAFETY: passed on to the caller.
    (!name.is_null()).then(|| unsafe { text("a name", name) }).transpose()
}
