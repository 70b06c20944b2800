//! Owned tensors.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use crate::view::{check_bytes, check_element, invalid_elements};
use crate::{AlignedBytes, DType, Element, Error, Result, Shape, TensorView};

/// A tensor that owns its elements, which lie in row-major order.
///
/// Tensors are equal when their types, shapes and bits are.
#[derive(Clone)]
pub struct Tensor {
    dtype: DType,
    shape: Shape,
    storage: Storage,
}

#[derive(Clone)]
enum Storage {
    Aligned(AlignedBytes),
    /// A caller's `Vec`, kept as it came. It is copied if the tensor is ever written to.
    Adopted(Arc<dyn Elements>),
}

trait Elements: Send + Sync {
    fn bytes(&self) -> &[u8];
}

impl<T: Element> Elements for Vec<T> {
    fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(self)
    }
}

impl Tensor {
    /// Takes `elements`, without copying them, as a tensor of `shape`.
    pub fn from_vec<T: Element>(shape: &[usize], elements: Vec<T>) -> Result<Self> {
        let TensorView { dtype, shape, .. } = TensorView::new(shape, &elements)?;
        Ok(Self { dtype, shape, storage: Storage::Adopted(Arc::new(elements)) })
    }

    /// Copies `elements` into a tensor of `shape`. [`TensorView::new`] borrows them instead.
    pub fn from_slice<T: Element>(shape: &[usize], elements: &[T]) -> Result<Self> {
        TensorView::new(shape, elements)?.to_tensor()
    }

    /// Copies elements that are given as bytes, in this machine's byte order. It is how to make a
    /// tensor of a type that Rust lacks.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<Self> {
        check_bytes(dtype, shape, bytes)?;
        let mut tensor = Self::default();
        tensor.resize(dtype, shape)?.copy_from_slice(bytes);
        Ok(tensor)
    }

    /// A tensor with no axes and one element.
    pub fn scalar<T: Element>(value: T) -> Self {
        let storage = Storage::Adopted(Arc::new(vec![value]));
        Self { dtype: T::DTYPE, shape: Shape::default(), storage }
    }

    /// A tensor of zeros.
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Self> {
        let mut tensor = Self::default();
        tensor.resize(dtype, shape)?;
        Ok(tensor)
    }

    /// Reads any file's bytes as a `u8` tensor with one axis.
    pub fn from_file_bytes(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bytes = std::fs::read(path).map_err(|cause| Error::reading(path, cause))?;
        Self::from_vec(&[bytes.len()], bytes)
    }

    /// Borrows the tensor.
    #[inline]
    pub fn view(&self) -> TensorView<'_> {
        TensorView { dtype: self.dtype, shape: self.shape, bytes: self.as_bytes() }
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements as bytes, in this machine's byte order.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        match &self.storage {
            Storage::Aligned(bytes) => bytes,
            Storage::Adopted(elements) => elements.bytes(),
        }
    }

    /// The elements, if they are of type `T`.
    #[inline]
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        self.view().as_slice()
    }

    /// The elements for writing, if they are of type `T`.
    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T]> {
        check_element::<T>(self.dtype)?;
        bytemuck::checked::try_cast_slice_mut(self.writable()?).map_err(invalid_elements)
    }

    /// Becomes a copy of `source`. It allocates only to grow past its largest size so far.
    pub fn assign(&mut self, source: TensorView<'_>) -> Result<()> {
        self.resize(source.dtype, &source.shape)?.copy_from_slice(source.bytes);
        Ok(())
    }

    /// Takes a new type and shape, keeping its memory, and returns the bytes to be filled in.
    #[doc(hidden)]
    #[inline]
    pub fn resize(&mut self, dtype: DType, shape: &[usize]) -> Result<&mut [u8]> {
        if self.dtype != dtype || !self.shape.iter().eq(shape) {
            let shape = Shape::new(shape)?;
            self.writable()?.resize(shape.elements() * dtype.size())?;
            (self.dtype, self.shape) = (dtype, shape);
        }
        Ok(self.writable()?)
    }

    /// The bytes, for a kernel to fill in.
    #[doc(hidden)]
    #[inline]
    pub fn bytes_mut(&mut self) -> Result<&mut [u8]> {
        Ok(self.writable()?)
    }

    /// Makes sure that growing to `bytes` won't allocate.
    #[doc(hidden)]
    pub fn reserve(&mut self, bytes: usize) -> Result<()> {
        self.writable()?.reserve(bytes)
    }

    #[inline]
    fn writable(&mut self) -> Result<&mut AlignedBytes> {
        if let Storage::Adopted(_) = self.storage {
            *self = self.view().to_tensor()?;
        }
        match &mut self.storage {
            Storage::Aligned(bytes) => Ok(bytes),
            Storage::Adopted(_) => unreachable!("a copy is aligned"),
        }
    }
}

/// An empty `f32` tensor of shape `[0]`.
impl Default for Tensor {
    fn default() -> Self {
        let shape = Shape::new(&[0]).expect("within the limits");
        Self { dtype: DType::F32, shape, storage: Storage::Aligned(AlignedBytes::default()) }
    }
}

impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        self.view() == other.view()
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}

impl<'a> From<&'a Tensor> for TensorView<'a> {
    #[inline]
    fn from(tensor: &'a Tensor) -> Self {
        tensor.view()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vec_is_adopted_and_clones_stay_apart() {
        let elements = vec![1i32, 2, 3, 4];
        let address = elements.as_ptr();
        let tensor = Tensor::from_vec(&[2, 2], elements).unwrap();
        assert_eq!(tensor.as_slice::<i32>().unwrap().as_ptr(), address);

        let mut clone = tensor.clone();
        clone.as_mut_slice::<i32>().unwrap()[0] = 9;
        assert_eq!(format!("{tensor:?}"), "i32[2, 2] {1, 2, 3, 4}");
        assert_eq!(format!("{clone:?}"), "i32[2, 2] {9, 2, 3, 4}");
    }

    #[test]
    fn mismatches_name_both_sides() {
        let error = Tensor::from_slice(&[2, 3], &[0u8; 5]).unwrap_err();
        assert_eq!(error.to_string(), "shape [2, 3] needs 6 elements, not 5");
        let error = Tensor::scalar(1i64).as_slice::<f32>().unwrap_err();
        assert_eq!(error.to_string(), "the tensor holds i64, not f32");
    }

    #[test]
    fn any_file_reads_as_bytes() {
        let tensor = Tensor::from_file_bytes(concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml"));
        assert_eq!(tensor.unwrap().as_slice::<u8>().unwrap(), include_bytes!("../Cargo.toml"));
    }
}
