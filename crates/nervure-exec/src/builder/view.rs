//! Strided views of buffers, which make most changes of shape free.

use nervure_tensor::{DType, Shape, Strides};
use smallvec::SmallVec;

use crate::plan::spec::{Access, BufferId};
use crate::{Size, SizeList};

/// The size of each axis, all known.
pub type Sizes = SmallVec<[usize; 6]>;

/// A shape given as a slice, an array or a vector, of `usize` or of [`Size`].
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

shapes!([] [usize], [const N: usize] [usize; N], [const N: usize] SmallVec<[usize; N]>);
shapes!([] Vec<usize>, [] Shape, [] [Size], [] Vec<Size>, [] SizeList);

impl<T: AsSizes + ?Sized> AsSizes for &T {
    fn to_sizes(&self) -> SizeList {
        (**self).to_sizes()
    }
}

/// Where a tensor's elements will lie during a run. A kernel is given the smallest slice that
/// holds them all, which for a dense view is just the elements in order.
///
/// A view's sizes may be *open*, which means that they change from run to run. [`Self::dims`],
/// [`Self::open_strides`] and [`Self::count`] give them as [`Size`] expressions, so one plan serves
/// all runs. [`Self::shape`], [`Self::strides`] and [`Self::elements`] give plain numbers, which
/// [pins](Size::pin) any open size: each value of it then needs a plan of its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct View {
    pub(crate) buffer: BufferId,
    dtype: DType,
    /// The position of the first element.
    pub(crate) offset: Size,
    dims: SizeList,
    open_strides: SizeList,
    /// The values of `dims` and `open_strides` for the inputs that are being compiled for.
    shape: Sizes,
    strides: Strides,
}

fn dense_strides(dims: &[Size]) -> SizeList {
    let mut strides = SizeList::from_elem(Size::ONE, dims.len());
    for axis in (1..dims.len()).rev() {
        strides[axis - 1] = &strides[axis] * &dims[axis];
    }
    strides
}

impl View {
    pub(crate) fn whole(buffer: BufferId, dtype: DType, dims: SizeList) -> Self {
        Self::new(buffer, dtype, Size::ZERO, dense_strides(&dims), dims)
    }

    fn new(
        buffer: BufferId,
        dtype: DType,
        offset: Size,
        open_strides: SizeList,
        dims: SizeList,
    ) -> Self {
        let shape = dims.iter().map(|size| size.example().max(0) as usize).collect();
        let strides = open_strides.iter().map(|stride| stride.example() as isize).collect();
        Self { buffer, dtype, offset, dims, open_strides, shape, strides }
    }

    /// A view that starts at the same element, with other sizes and strides.
    #[doc(hidden)]
    pub fn with_axes(&self, dims: SizeList, strides: SizeList) -> Self {
        Self::new(self.buffer, self.dtype, self.offset.clone(), strides, dims)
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

    /// The size of each axis. This [pins](Size::pin) open sizes, which [`Self::dims`] doesn't.
    pub fn shape(&self) -> &[usize] {
        self.dims.iter().for_each(|size| _ = size.pin());
        &self.shape
    }

    /// The stride of each axis, in elements. This [pins](Size::pin) open sizes.
    pub fn strides(&self) -> &[isize] {
        self.open_strides.iter().for_each(|stride| _ = stride.pin());
        &self.strides
    }

    /// The size of each axis, as an expression that holds in every run.
    pub fn dims(&self) -> &[Size] {
        &self.dims
    }

    /// The stride of each axis, in elements, as an expression that holds in every run.
    pub fn open_strides(&self) -> &[Size] {
        &self.open_strides
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.dims.len()
    }

    /// The number of elements. This [pins](Size::pin) open sizes, which [`Self::count`] doesn't.
    pub fn elements(&self) -> usize {
        self.count().pin()
    }

    /// The number of elements, as an expression that holds in every run.
    pub fn count(&self) -> Size {
        self.dims.iter().product()
    }

    /// Whether the elements lie side by side in row-major order, in every run.
    pub fn is_dense(&self) -> bool {
        let mut dense = Size::ONE;
        let mut axes = self.dims.iter().zip(&self.open_strides).rev();
        self.is_empty()
            || axes.all(|(size, stride)| {
                let fits = *size == 1 || *stride == dense;
                dense = &dense * size;
                fits
            })
    }

    /// Whether the view is empty in every run.
    pub fn is_empty(&self) -> bool {
        self.dims.contains(&Size::ZERO)
    }

    pub(crate) fn access(&self) -> Access {
        let (buffer, element_size) = (self.buffer, self.dtype.size());
        let (shape, strides) = (self.dims.clone(), self.open_strides.clone());
        Access { buffer, element_size, start: &self.offset * element_size, shape, strides }
    }

    /// The view whose axis `i` is this one's axis `order[i]`.
    pub fn permuted(&self, order: &[usize]) -> Self {
        let pick = |from: &SizeList| order.iter().map(|&axis| from[axis].clone()).collect();
        self.with_axes(pick(&self.dims), pick(&self.open_strides))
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

    /// Slices an axis as [`Self::sliced`] does, with a start and a length that may be open.
    pub fn cut(
        &self,
        axis: usize,
        start: impl Into<Size>,
        len: impl Into<Size>,
        step: isize,
    ) -> Self {
        let (mut dims, mut strides) = (self.dims.clone(), self.open_strides.clone());
        let mut offset = self.offset.clone();
        dims[axis] = len.into();
        if !dims.contains(&Size::ZERO) {
            offset = offset + &strides[axis] * start;
            strides[axis] = &strides[axis] * if dims[axis] == 1 { 1 } else { step as i64 };
        }
        Self::new(self.buffer, self.dtype, offset, strides, dims)
    }

    /// Keeps one position along an axis, and drops the axis.
    pub fn indexed(&self, axis: usize, index: usize) -> Self {
        self.at(axis, index)
    }

    /// Keeps one position along an axis, which may be an open [`Size`], and drops the axis.
    pub fn at(&self, axis: usize, index: impl Into<Size>) -> Self {
        let others = Sizes::from_iter((0..self.rank()).filter(|&other| other != axis));
        self.cut(axis, index, 1, 1).permuted(&others)
    }

    /// Adds an outermost axis.
    pub(crate) fn stacked(&self, size: usize, stride: usize) -> Self {
        let with = |first: usize, rest: &SizeList| {
            [first.into()].into_iter().chain(rest.iter().cloned()).collect()
        };
        self.with_axes(with(size, &self.dims), with(stride, &self.open_strides))
    }

    /// Repeats the elements to fill a shape that this one broadcasts to.
    pub fn broadcast(&self, shape: &(impl AsSizes + ?Sized)) -> Self {
        self.broadcast_to(shape.to_sizes())
    }

    fn broadcast_to(&self, dims: SizeList) -> Self {
        let mut strides = SizeList::from_elem(Size::ZERO, dims.len());
        let axes = self.dims.iter().zip(&self.open_strides).rev();
        for ((new_stride, target), (size, stride)) in strides.iter_mut().zip(&dims).rev().zip(axes)
        {
            *new_stride = match size == target && *size != 1 {
                true => stride.clone(),
                // An open size is broadcast only in the runs in which it is 1, so its stride is 0
                // in those.
                false => {
                    _ = size.must_broadcast_to(target);
                    stride * (Size::ONE - size.equals(1))
                }
            };
        }
        self.with_axes(dims, strides)
    }

    /// A view of the elements in another shape, if strides can express that in every run.
    pub fn reshaped(&self, shape: &(impl AsSizes + ?Sized)) -> Option<Self> {
        self.reshaped_to(shape.to_sizes())
    }

    fn reshaped_to(&self, dims: SizeList) -> Option<Self> {
        let mut strides = dense_strides(&dims);
        if self.is_dense() || dims.contains(&Size::ZERO) {
            return Some(self.with_axes(dims, strides));
        }
        let mut old =
            self.dims.iter().zip(&self.open_strides).rev().filter(|(size, _)| **size != 1);
        // `left` elements of the old axes, `stride` apart, have yet to be covered by new axes.
        let (mut left, mut stride) = (Size::ONE, Size::ONE);
        for (size, new_stride) in dims.iter().zip(&mut strides).rev() {
            left = loop {
                if let Some(rest) = left.exactly_over(size) {
                    break rest;
                }
                let (next_size, next_stride) = old.next()?;
                if left == 1 {
                    stride = next_stride.clone();
                } else if *next_stride != &stride * &left {
                    return None;
                }
                left = left * next_size;
            };
            *new_stride = stride.clone();
            stride = stride * size;
        }
        Some(self.with_axes(dims, strides))
    }
}
