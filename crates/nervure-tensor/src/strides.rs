//! Where the elements of a strided tensor lie.

use smallvec::SmallVec;

/// The distance in elements between neighbours along each axis. Zero repeats an element.
pub type Strides = SmallVec<[isize; 6]>;

/// The strides of a dense row-major tensor.
#[inline]
pub fn dense_strides(shape: &[usize]) -> Strides {
    let mut strides = Strides::from_elem(1, shape.len());
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis] * shape[axis] as isize;
    }
    strides
}

/// The smallest slice that holds a strided operand. Kernels are given exactly this slice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// Where the operand's first element lies in it: at 0, unless a stride is negative.
    pub origin: usize,
    /// Its length in elements.
    pub len: usize,
}

impl Span {
    /// The span of an operand.
    #[inline]
    pub fn of(shape: &[usize], strides: &[isize]) -> Self {
        Self::of_axes(shape.iter().copied().zip(strides.iter().copied()))
    }

    /// The same, from the size and the stride of each axis.
    #[inline]
    pub fn of_axes(axes: impl Iterator<Item = (usize, isize)> + Clone) -> Self {
        if axes.clone().any(|(size, _)| size == 0) {
            return Self { origin: 0, len: 0 };
        }
        let mut span = Self { origin: 0, len: 1 };
        for (size, stride) in axes {
            let reach = (size - 1) * stride.unsigned_abs();
            span.len += reach;
            span.origin += if stride < 0 { reach } else { 0 };
        }
        span
    }
}
