//! Strided windows on buffers, which make most changes of shape free.

use crate::plan::spec::Access;
use crate::{Size, SizeList};
use nervure_tensor::Strides;
use nervure_tensor::{DType, Shape};
use smallvec::SmallVec;

use crate::plan::spec::BufferId;

/// The size of each axis, all known.
pub type Sizes = SmallVec<[usize; 6]>;

/// A shape: a slice, an array or a vector of sizes.
pub trait AsSizes {
    #[doc(hidden)]
    fn to_sizes(&self) -> SizeList;
}

macro_rules! shapes {
    ($([$($generics:tt)*] $type:ty),+) => {$(
        impl<$($generics)*> AsSizes for $type {
            fn to_sizes(&self) -> SizeList {
                self.iter().cloned().map(Into::into).collect()
            }
        }
    )+};
}

shapes!([] [usize], [const N: usize] [usize; N], [] Vec<usize>, [const N: usize] SmallVec<[usize; N]>, [] Shape, [] [Size], [] Vec<Size>, [] SizeList);

impl<T: AsSizes + ?Sized> AsSizes for &T {
    fn to_sizes(&self) -> SizeList {
        (**self).to_sizes()
    }
}

/// Where a tensor's elements will lie during a run. A kernel is given the smallest slice that
/// holds them all, which for a dense view is just the elements in order.
///
/// Its sizes may be open. Reading one as a plain number has each value of it compiled by itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct View {
    pub(crate) buffer: BufferId,
    dtype: DType,
    /// The position of the first element.
    pub(crate) offset: Size,
    dims: SizeList,
    steps: SizeList,
    /// The same for the inputs that are being compiled for.
    shape: Sizes,
    strides: Strides,
}

fn dense_steps(dims: &[Size]) -> SizeList {
    let mut steps = SizeList::from_elem(Size::ONE, dims.len());
    for axis in (1..dims.len()).rev() {
        steps[axis - 1] = &steps[axis] * &dims[axis];
    }
    steps
}

impl View {
    pub(crate) fn whole(buffer: BufferId, dtype: DType, dims: SizeList) -> Self {
        Self::new(buffer, dtype, Size::ZERO, dense_steps(&dims), dims)
    }

    fn new(buffer: BufferId, dtype: DType, offset: Size, steps: SizeList, dims: SizeList) -> Self {
        let shape = dims.iter().map(|size| size.example().max(0) as usize).collect();
        let strides = steps.iter().map(|step| step.example() as isize).collect();
        Self { buffer, dtype, offset, dims, steps, shape, strides }
    }

    /// The same memory under other sizes and strides.
    #[doc(hidden)]
    pub fn with_axes(&self, dims: SizeList, steps: SizeList) -> Self {
        Self::new(self.buffer, self.dtype, self.offset.clone(), steps, dims)
    }

    /// The position of its first element in its buffer.
    #[doc(hidden)]
    pub fn offset(&self) -> &Size {
        &self.offset
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        self.dims.iter().for_each(|size| _ = size.pin());
        &self.shape
    }

    /// The distance in elements between neighbours along each axis.
    pub fn strides(&self) -> &[isize] {
        self.steps.iter().for_each(|step| _ = step.pin());
        &self.strides
    }

    /// As [`Self::shape`], with the sizes left open.
    pub fn dims(&self) -> &[Size] {
        &self.dims
    }

    /// As [`Self::strides`], with the sizes left open.
    pub fn open_strides(&self) -> &[Size] {
        &self.steps
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.dims.len()
    }

    /// The number of elements.
    pub fn elements(&self) -> usize {
        self.count().pin()
    }

    /// As [`Self::elements`], with the sizes left open.
    pub fn count(&self) -> Size {
        self.dims.iter().product()
    }

    /// Whether the elements lie side by side in row-major order, in every run.
    pub fn is_dense(&self) -> bool {
        let mut dense = Size::ONE;
        let mut axes = self.dims.iter().zip(&self.steps).rev();
        self.is_empty()
            || axes.all(|(size, step)| {
                let fits = *size == 1 || *step == dense;
                dense = &dense * size;
                fits
            })
    }

    /// Whether it has no elements in any run.
    pub fn is_empty(&self) -> bool {
        self.dims.contains(&Size::ZERO)
    }

    pub(crate) fn access(&self) -> Access {
        let (buffer, element_size) = (self.buffer, self.dtype.size());
        let (shape, strides) = (self.dims.clone(), self.steps.clone());
        Access { buffer, element_size, start: &self.offset * element_size, shape, strides }
    }

    /// The view whose axis `i` is this one's axis `order[i]`.
    pub fn permuted(&self, order: &[usize]) -> Self {
        let pick = |from: &SizeList| order.iter().map(|&axis| from[axis].clone()).collect();
        self.with_axes(pick(&self.dims), pick(&self.steps))
    }

    /// Exchanges two axes.
    pub fn swapped(&self, a: usize, b: usize) -> Self {
        let mut order = Sizes::from_iter(0..self.rank());
        order.swap(a, b);
        self.permuted(&order)
    }

    /// Keeps `len` positions along an axis, `step` apart from `start` on.
    pub fn sliced(&self, axis: usize, start: usize, len: usize, step: isize) -> Self {
        self.cut(axis, start, len, step)
    }

    /// As [`Self::sliced`], with the sizes left open.
    pub fn cut(
        &self,
        axis: usize,
        start: impl Into<Size>,
        len: impl Into<Size>,
        step: isize,
    ) -> Self {
        let (mut dims, mut steps, mut offset) =
            (self.dims.clone(), self.steps.clone(), self.offset.clone());
        dims[axis] = len.into();
        if !dims.contains(&Size::ZERO) {
            offset = offset + &steps[axis] * start;
            steps[axis] = &steps[axis] * if dims[axis] == 1 { 1 } else { step as i64 };
        }
        Self::new(self.buffer, self.dtype, offset, steps, dims)
    }

    /// Keeps one position along an axis, and drops the axis.
    pub fn indexed(&self, axis: usize, index: usize) -> Self {
        self.at(axis, index)
    }

    /// As [`Self::indexed`], with the sizes left open.
    pub fn at(&self, axis: usize, index: impl Into<Size>) -> Self {
        self.cut(axis, index, 1, 1)
            .permuted(&Sizes::from_iter((0..self.rank()).filter(|&other| other != axis)))
    }

    /// Adds an outermost axis.
    pub(crate) fn stacked(&self, size: usize, stride: usize) -> Self {
        let with = |first: usize, rest: &SizeList| {
            [first.into()].into_iter().chain(rest.iter().cloned()).collect()
        };
        self.with_axes(with(size, &self.dims), with(stride, &self.steps))
    }

    /// Repeats the elements to fill a shape that this one broadcasts to.
    pub fn broadcast(&self, shape: &(impl AsSizes + ?Sized)) -> Self {
        self.broadcast_to(shape.to_sizes())
    }

    fn broadcast_to(&self, dims: SizeList) -> Self {
        let mut steps = SizeList::from_elem(Size::ZERO, dims.len());
        let axes = self.dims.iter().zip(&self.steps).rev();
        for ((new_step, target), (size, step)) in steps.iter_mut().zip(&dims).rev().zip(axes) {
            *new_step = match size == target && *size != 1 {
                true => step.clone(),
                // Only a run can tell whether an open size is repeated. Inference has seen that this one fits.
                false => {
                    _ = size.must_broadcast_to(target);
                    step * (Size::ONE - size.equals(1))
                }
            };
        }
        self.with_axes(dims, steps)
    }

    /// The same elements in another shape, if strides can express that in every run.
    pub fn reshaped(&self, shape: &(impl AsSizes + ?Sized)) -> Option<Self> {
        self.reshaped_to(shape.to_sizes())
    }

    fn reshaped_to(&self, dims: SizeList) -> Option<Self> {
        let mut steps = dense_steps(&dims);
        if self.is_dense() || dims.contains(&Size::ZERO) {
            return Some(self.with_axes(dims, steps));
        }
        let mut old = self.dims.iter().zip(&self.steps).rev().filter(|(size, _)| **size != 1);
        // The part of the old axes that new ones have yet to cover, evenly spaced.
        let (mut left, mut step) = (Size::ONE, Size::ONE);
        for (size, new_step) in dims.iter().zip(&mut steps).rev() {
            left = loop {
                if let Some(rest) = left.exactly_over(size) {
                    break rest;
                }
                let (next_size, next_step) = old.next()?;
                if left == 1 {
                    step = next_step.clone();
                } else if *next_step != &step * &left {
                    return None;
                }
                left = left * next_size;
            };
            *new_step = step.clone();
            step = step * size;
        }
        Some(self.with_axes(dims, steps))
    }
}
