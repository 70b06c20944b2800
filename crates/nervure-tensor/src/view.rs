//! Borrowed tensors.

use std::fmt;

use crate::{DType, Element, Result, Shape, Tensor, Text, ensure, error, with_element};

/// A tensor that borrows its elements, which lie in row-major order. Making one never allocates.
#[derive(Clone, Copy)]
pub struct TensorView<'a> {
    pub(crate) dtype: DType,
    pub(crate) shape: Shape,
    pub(crate) bytes: &'a [u8],
}

impl<'a> TensorView<'a> {
    /// Views `elements` as a tensor of `shape`, which must account for all of them.
    #[inline]
    pub fn new<T: Element>(shape: &[usize], elements: &'a [T]) -> Result<Self> {
        let shape = Shape::new(shape)?;
        let (needed, given) = (shape.elements(), elements.len());
        ensure!(
            needed == given,
            InvalidInput,
            "shape {shape:?} needs {needed} elements, not {given}"
        );
        Ok(Self { dtype: T::DTYPE, shape, bytes: bytemuck::cast_slice(elements) })
    }

    /// Views elements that are given as bytes, in this machine's byte order. They must be aligned as
    /// their type is.
    #[inline]
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: &'a [u8]) -> Result<Self> {
        check_bytes(dtype, shape, bytes)?;
        dtype.check_alignment(bytes).map(|()| Self::from_parts(dtype, shape, bytes))
    }

    /// Views the parts of another tensor.
    #[doc(hidden)]
    pub fn from_parts(dtype: DType, shape: &[usize], bytes: &'a [u8]) -> Self {
        let shape = Shape::new(shape).expect("it is another tensor's");
        // Even an empty slice must be aligned, since it may be cast.
        Self {
            dtype,
            shape,
            bytes: if bytes.is_empty() { bytemuck::cast_slice::<u64, _>(&[]) } else { bytes },
        }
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
    pub fn as_bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The elements, if they are of type `T`.
    #[inline]
    pub fn as_slice<T: Element>(&self) -> Result<&'a [T]> {
        check_element::<T>(self.dtype)?;
        bytemuck::checked::try_cast_slice(self.bytes).map_err(invalid_elements)
    }

    /// Copies the elements into a tensor that owns them.
    pub fn to_tensor(&self) -> Result<Tensor> {
        let mut tensor = Tensor::default();
        tensor.assign(*self)?;
        Ok(tensor)
    }
}

pub(crate) fn check_bytes(dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<()> {
    let (needed, given) = (Shape::new(shape)?.elements().saturating_mul(dtype.size()), bytes.len());
    ensure!(needed == given, InvalidInput, "{dtype}{shape:?} needs {needed} bytes, not {given}");
    let are_valid = match dtype {
        DType::Sequence | DType::Absent => bytes.is_empty(),
        DType::Bool => bytes.iter().all(|&byte| byte <= 1),
        _ => dtype.bits() >= 8 || bytes.iter().all(|&byte| dtype.extend(byte) == byte),
    };
    ensure!(are_valid, InvalidInput, "one of the bytes isn't a valid {dtype}");
    Ok(())
}

#[inline]
pub(crate) fn check_element<T: Element>(held: DType) -> Result<()> {
    ensure!(held == T::DTYPE, InvalidInput, "the tensor holds {held}, not {}", T::DTYPE);
    Ok(())
}

pub(crate) fn invalid_elements(_: bytemuck::checked::CheckedCastError) -> crate::Error {
    error!(InvalidInput, "a bool tensor holds a byte that is neither 0 nor 1")
}

/// Views are equal when their types, shapes and bits are: a NaN equals itself, and 0 isn't -0.
impl PartialEq for TensorView<'_> {
    fn eq(&self, other: &Self) -> bool {
        (self.dtype, self.shape, self.bytes) == (other.dtype, other.shape, other.bytes)
    }
}

/// Shows the type, the shape and the first few elements.
impl fmt::Debug for TensorView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn shown<T: fmt::Debug>(items: impl Iterator<Item = T> + Clone) -> String {
            const SHOWN: usize = 8;
            let first = crate::join(items.clone().take(SHOWN).map(|item| format!("{item:?}")));
            if { items }.nth(SHOWN).is_some() { first + ", …" } else { first }
        }
        let elements = match self.dtype {
            DType::Absent => return f.write_str("absent"),
            DType::Sequence => {
                return write!(f, "sequence {{{}}}", self.items().map(shown).unwrap_or_default());
            }
            DType::Text => shown(self.as_slice::<Text>().unwrap_or_default().iter()),
            DType::I4 | DType::I2 => shown(self.bytes.iter().map(|byte| byte.cast_signed())),
            dtype => with_element!(dtype, T in primitives => {
                shown(self.as_slice::<T>().unwrap_or_default().iter())
            }, else shown(self.bytes.iter())),
        };
        write!(f, "{}{:?} {{{elements}}}", self.dtype, self.shape)
    }
}
