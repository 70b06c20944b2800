//! A caller's memory for an output.

use bytemuck::Pod;
use nervure_tensor::{ensure, error};

use crate::{DType, Element, Port, Result, Tensor};

/// Where [`Session::run_into`](crate::Session::run_into) writes an output.
///
/// It is made from a mutable slice, array or `Vec`, which must have exactly the output's type and
/// length, or from a mutable [`Tensor`], which takes the output's type and shape.
#[derive(Debug)]
pub struct OutputBuffer<'a>(Memory<'a>);

#[derive(Debug)]
enum Memory<'a> {
    Elements(DType, &'a mut [u8]),
    Tensor(&'a mut Tensor),
}

impl<'a> OutputBuffer<'a> {
    /// Room for elements of a type that is known only at run time. It must be aligned as they are.
    #[inline]
    pub fn from_bytes(dtype: DType, bytes: &'a mut [u8]) -> Result<Self> {
        dtype.check_alignment(bytes)?;
        let len = bytes.len();
        let is_whole = len.is_multiple_of(dtype.size());
        ensure!(is_whole, InvalidInput, "{len} bytes aren't a whole number of {dtype}");
        // Even an empty slice must be aligned, since it may be cast.
        let bytes = if len == 0 { bytemuck::cast_slice_mut::<u64, _>(&mut []) } else { bytes };
        Ok(Self(Memory::Elements(dtype, bytes)))
    }

    /// Checks the buffer against an output's type and shape, or resizes it, and returns its bytes.
    #[inline]
    pub(crate) fn fit(self, port: &Port, needed: DType, shape: &[usize]) -> Result<&'a mut [u8]> {
        match self.0 {
            Memory::Tensor(tensor) => tensor.resize(needed, shape),
            Memory::Elements(dtype, bytes) => {
                let len = bytes.len() / dtype.size();
                let fits = (dtype, len) == (needed, shape.iter().product());
                let misfit = || {
                    error!(
                        InvalidInput,
                        "{port} is {needed}{shape:?}, but its buffer holds {len} of {dtype}"
                    )
                };
                fits.then_some(bytes).ok_or_else(|| port.blame(misfit()))
            }
        }
    }
}

impl<'a, T: Element + Pod> From<&'a mut [T]> for OutputBuffer<'a> {
    #[inline]
    fn from(elements: &'a mut [T]) -> Self {
        Self(Memory::Elements(T::DTYPE, bytemuck::cast_slice_mut(elements)))
    }
}

impl<'a, T: Element + Pod, const N: usize> From<&'a mut [T; N]> for OutputBuffer<'a> {
    #[inline]
    fn from(elements: &'a mut [T; N]) -> Self {
        elements.as_mut_slice().into()
    }
}

impl<'a, T: Element + Pod> From<&'a mut Vec<T>> for OutputBuffer<'a> {
    #[inline]
    fn from(elements: &'a mut Vec<T>) -> Self {
        elements.as_mut_slice().into()
    }
}

impl<'a> From<&'a mut Tensor> for OutputBuffer<'a> {
    #[inline]
    fn from(tensor: &'a mut Tensor) -> Self {
        Self(Memory::Tensor(tensor))
    }
}
