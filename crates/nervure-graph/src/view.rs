//! Strided windows on buffers, which make most changes of shape free.

use std::ops::Range;

use nervure_kernels::walk::{Span, Strides, dense_strides};
use nervure_tensor::DType;
use smallvec::SmallVec;

use crate::draft::BufferId;

/// The size of each axis, all known.
pub type Sizes = SmallVec<[usize; 6]>;

/// Where a tensor's elements will lie during a run. A kernel is given the smallest slice that
/// holds them all, which for a dense view is just the elements in order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct View {
    pub(crate) buffer: BufferId,
    dtype: DType,
    /// The position of the first element.
    offset: usize,
    shape: Sizes,
    strides: Strides,
}

impl View {
    pub(crate) fn whole(buffer: BufferId, dtype: DType, shape: &[usize]) -> Self {
        Self { buffer, dtype, offset: 0, shape: shape.into(), strides: dense_strides(shape) }
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The distance in elements between neighbours along each axis.
    pub fn strides(&self) -> &[isize] {
        &self.strides
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether the elements lie side by side in row-major order.
    pub fn is_dense(&self) -> bool {
        let mut axes = self.shape.iter().zip(&self.strides).zip(dense_strides(&self.shape));
        self.elements() == 0 || axes.all(|((&size, &stride), dense)| size == 1 || stride == dense)
    }

    /// The slice that a kernel is given.
    #[doc(hidden)]
    pub fn span(&self) -> Span {
        Span::of(&self.shape, &self.strides)
    }

    pub(crate) fn bytes(&self) -> Range<usize> {
        let Span { origin, len } = self.span();
        let start = if len == 0 { 0 } else { self.offset - origin };
        start * self.dtype.size()..(start + len) * self.dtype.size()
    }

    /// The view whose axis `i` is this one's axis `order[i]`.
    pub fn permuted(&self, order: &[usize]) -> Self {
        let shape = order.iter().map(|&axis| self.shape[axis]).collect();
        let strides = order.iter().map(|&axis| self.strides[axis]).collect();
        Self { shape, strides, ..*self }
    }

    /// Exchanges two axes.
    pub fn swapped(&self, a: usize, b: usize) -> Self {
        let mut view = self.clone();
        view.shape.swap(a, b);
        view.strides.swap(a, b);
        view
    }

    /// Keeps `len` positions along an axis, `step` apart from `start` on.
    pub fn sliced(&self, axis: usize, start: usize, len: usize, step: isize) -> Self {
        let mut view = self.clone();
        view.shape[axis] = len;
        if view.elements() > 0 {
            view.offset = self.offset.wrapping_add_signed(start as isize * self.strides[axis]);
            view.strides[axis] *= if len > 1 { step } else { 1 };
        }
        view
    }

    /// Keeps one position along an axis, and drops the axis.
    pub fn indexed(&self, axis: usize, index: usize) -> Self {
        let mut view = self.sliced(axis, index, 1, 1);
        view.shape.remove(axis);
        view.strides.remove(axis);
        view
    }

    /// Adds an outermost axis.
    pub(crate) fn stacked(&self, size: usize, stride: usize) -> Self {
        let mut view = self.clone();
        view.shape.insert(0, size);
        view.strides.insert(0, stride as isize);
        view
    }

    /// Repeats the elements to fill a shape that this one broadcasts to.
    pub fn broadcast(&self, shape: &[usize]) -> Self {
        let mut strides = Strides::from_elem(0, shape.len());
        for ((stride, &own), &size) in
            strides.iter_mut().rev().zip(self.strides.iter().rev()).zip(self.shape.iter().rev())
        {
            *stride = if size == 1 { 0 } else { own };
        }
        Self { shape: shape.into(), strides, ..*self }
    }

    /// The same elements in another shape, if strides can express that.
    pub fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        let mut view = Self { shape: shape.into(), strides: dense_strides(shape), ..*self };
        if self.is_dense() {
            return Some(view);
        }
        let mut old = self.shape.iter().zip(&self.strides).rev().filter(|(size, _)| **size > 1);
        // The part of the old axes that new ones have yet to cover, evenly spaced.
        let (mut left, mut stride) = (1, 1);
        for (&size, new_stride) in shape.iter().zip(&mut view.strides).rev() {
            while left % size != 0 {
                let (&next_size, &next_stride) = old.next()?;
                if left == 1 {
                    stride = next_stride;
                } else if next_stride != stride * left as isize {
                    return None;
                }
                left *= next_size;
            }
            *new_stride = stride;
            (left, stride) = (left / size, stride * size as isize);
        }
        Some(view)
    }
}
