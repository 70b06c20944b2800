//! Concrete shapes.

use std::fmt;
use std::ops::Deref;

use crate::{Result, ensure};

/// The sizes of a tensor's axes. It is stored inline, so making one never allocates.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Shape {
    rank: usize,
    dims: [usize; Self::MAX_RANK],
}

impl Shape {
    /// The most axes that a tensor may have.
    pub const MAX_RANK: usize = 12;

    /// The most elements that a tensor may have. Byte counts and strides can't overflow below it.
    pub const MAX_ELEMENTS: usize = 1 << if usize::BITS >= 64 { 40 } else { 28 };

    /// Checks `dims` against the limits.
    #[inline]
    pub fn new(dims: &[usize]) -> Result<Self> {
        let (rank, most) = (dims.len(), Self::MAX_RANK);
        ensure!(rank <= most, Limit, "a tensor has {rank} axes, and the limit is {most}");
        let mut shape = Self { rank, dims: [0; Self::MAX_RANK] };
        // Empty axes count as 1, since strides multiply the others.
        let mut span = 1usize;
        for (slot, &dim) in shape.dims.iter_mut().zip(dims) {
            *slot = dim;
            span = span.saturating_mul(dim.max(1));
        }
        let most = Self::MAX_ELEMENTS;
        ensure!(span <= most, Limit, "shape {dims:?} is past the limit of {most} elements");
        Ok(shape)
    }

    /// Checks some sizes against the limits, without allocating.
    pub fn collect(sizes: impl IntoIterator<Item = Result<usize>>) -> Result<Self> {
        let (mut dims, mut rank, most) = ([0; Self::MAX_RANK], 0, Self::MAX_RANK);
        for size in sizes {
            ensure!(rank < most, Limit, "a tensor has more than the limit of {most} axes");
            (dims[rank], rank) = (size?, rank + 1);
        }
        Self::new(&dims[..rank])
    }

    /// The number of elements.
    #[inline]
    pub fn elements(&self) -> usize {
        self.iter().product()
    }
}

impl Deref for Shape {
    type Target = [usize];

    #[inline]
    fn deref(&self) -> &[usize] {
        &self.dims[..self.rank]
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", &**self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_hold_even_beside_an_empty_axis() {
        assert_eq!(Shape::new(&[]).unwrap().elements(), 1);
        assert_eq!(Shape::new(&[3, 0, 2]).unwrap().elements(), 0);
        assert!(Shape::new(&[0, usize::MAX, 2]).is_err());
        assert!(Shape::new(&[1; Shape::MAX_RANK + 1]).is_err());
    }
}
