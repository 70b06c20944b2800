//! A caller's input, whose elements may be left out.

use nervure_tensor::{DType, Result, Tensor, TensorView};

/// A caller's input.
#[derive(Clone, Copy, Debug)]
pub struct InputView<'a> {
    /// The type of its elements.
    pub dtype: DType,
    /// Its shape.
    pub shape: &'a [usize],
    /// Its elements.
    pub bytes: &'a [u8],
}

impl<'a> InputView<'a> {
    /// An input whose elements are left out unless there is a `value`.
    pub(crate) fn of_parts(dtype: DType, shape: &'a [usize], value: Option<&'a Tensor>) -> Self {
        Self { dtype, shape, bytes: value.map_or(&[], Tensor::as_bytes) }
    }

    /// The input as a tensor view. Its elements must not have been left out.
    pub fn view(self) -> TensorView<'a> {
        TensorView::from_parts(self.dtype, self.shape, self.bytes)
    }

    /// Copies the input into a tensor, which takes its type and shape.
    pub fn copy_to(self, tensor: &mut Tensor) -> Result<()> {
        tensor.resize(self.dtype, self.shape).map(|bytes| bytes.copy_from_slice(self.bytes))
    }
}

impl<'a> From<&'a Tensor> for InputView<'a> {
    #[inline]
    fn from(tensor: &'a Tensor) -> Self {
        Self { dtype: tensor.dtype(), shape: tensor.shape(), bytes: tensor.as_bytes() }
    }
}
