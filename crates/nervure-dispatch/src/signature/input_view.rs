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
    /// It as a view.
    pub fn view(self) -> TensorView<'a> {
        TensorView::from_parts(self.dtype, self.shape, self.bytes)
    }

    /// Makes a tensor a copy of it.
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
