//! The inputs that one specialisation accepts.

use std::fmt;

use nervure_exec::{PortLayout, Size};
use nervure_graph::{Dim, Dims, Graph, RowAxis, Sizes, TensorId, TensorType};
use nervure_tensor::{DType, Result, Shape, Tensor};

use crate::signature::size_source::element;
use crate::{InputPart, InputView, SizeSource};

/// A port's type in a signature. The row count is left open, and other sizes may be.
#[derive(Clone, Debug)]
pub struct PortSignature {
    dtype: DType,
    /// The shape when there is one row, for the inputs that were compiled for or have been resized to.
    pub(crate) shape: Sizes,
    /// The sizes to display, with names for the open ones, if any is open.
    shown: Option<Dims>,
    /// A bit for each axis of an input that is open, and for each element of its value that is.
    open_axes: u32,
    open_elements: u32,
    rows: Option<RowAxis>,
    /// The input's value, if that decides a shape.
    pub(crate) value: Option<Tensor>,
}

impl PortSignature {
    pub(crate) fn of_input(
        input: InputView<'_>,
        row_axis: Option<usize>,
        decides_shape: bool,
    ) -> Result<Self> {
        let mut shape = Sizes::from(input.shape);
        row_axis.inspect(|&axis| shape[axis] = 1);
        let mut value = decides_shape.then(Tensor::default);
        value.iter_mut().try_for_each(|value| input.copy_to(value))?;
        let (dtype, rows) = (input.dtype, row_axis.map(|axis| RowAxis { axis, inner: 1 }));
        Ok(Self { dtype, shape, rows, value, shown: None, open_axes: 0, open_elements: 0 })
    }

    /// Leaves a part of an input open.
    pub(crate) fn open(&mut self, SizeSource { part, .. }: SizeSource, size: &Size) {
        match part {
            InputPart::Element(index) => self.open_elements |= 1 << index,
            InputPart::Axis(axis) => {
                let dims = self.to_type().dims;
                self.shown.get_or_insert(dims)[axis] = Dim::from(size.clone()).declarable();
                self.open_axes |= 1 << axis;
            }
        }
    }

    /// The signature of a tensor whose shape has been inferred.
    pub(crate) fn of_tensor(graph: &Graph, tensor: TensorId) -> Result<Self> {
        let (dtype, sizes) = graph.open_type(tensor)?;
        let dims = Dims::from_iter(sizes.into_iter().map(Dim::from));
        let shape = dims.iter().map(Dim::least).collect();
        let is_open = dims.iter().any(|dim| dim.known().is_none());
        let shown = is_open.then(|| dims.iter().map(Dim::declarable).collect());
        let rows = graph.get::<RowAxis>(tensor).copied();
        Ok(Self { dtype, shape, rows, value: None, shown, open_axes: 0, open_elements: 0 })
    }

    /// The input that it was made from, with one row and with no elements unless they decide a shape.
    pub(crate) fn example(&self) -> InputView<'_> {
        InputView::of_parts(self.dtype, &self.shape, self.value.as_ref())
    }

    /// The axis along which its rows lie, if it has any.
    pub fn row_axis(&self) -> Option<usize> {
        self.rows.map(|rows| rows.axis)
    }

    /// The signature of a batch of such tensors, along a new first axis.
    pub(crate) fn lifted(&self) -> Result<Self> {
        let shape = Shape::collect([1].iter().chain(&self.shape).copied().map(Ok))?;
        let rows = Some(RowAxis { axis: 0, inner: 1 });
        Ok(Self { shape: shape[..].into(), rows, ..self.clone() })
    }

    /// Drops the batch axis of 1 that follows a lifted signature's rows, if there is one.
    pub(crate) fn merge_batch(&mut self) {
        if self.shape.get(1) == Some(&1) {
            self.shape.remove(1);
        }
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The shape when there are `rows` rows. It doesn't allocate.
    pub fn shape(&self, rows: usize) -> Result<Shape> {
        let mut sizes = [0; Shape::MAX_RANK];
        sizes[..self.shape.len()].copy_from_slice(&self.shape);
        self.row_axis().inspect(|&axis| sizes[axis] = sizes[axis].saturating_mul(rows));
        Shape::new(&sizes[..self.shape.len()])
    }

    /// Gives a tensor this port's type and its shape for `rows` rows, and returns its bytes.
    #[inline]
    pub fn resize<'a>(&self, tensor: &'a mut Tensor, rows: usize) -> Result<&'a mut [u8]> {
        tensor.resize(self.dtype, &self.shape(rows)?)
    }

    /// The size in bytes when there are `rows` rows.
    pub fn bytes(&self, rows: usize) -> usize {
        let bytes = self.shape.iter().product::<usize>() * self.dtype.size();
        if self.rows.is_some() { bytes.saturating_mul(rows) } else { bytes }
    }

    /// The type, with a name for each open size. The row count is called `rows`.
    pub fn to_type(&self) -> TensorType {
        match &self.shown {
            Some(dims) => TensorType::new(self.dtype, dims.iter().cloned()),
            None => self.type_with(&Size::named("rows".into())),
        }
    }

    /// The type that was compiled for, with `count` rows.
    pub(crate) fn type_with(&self, count: &Size) -> TensorType {
        let mut ty = TensorType::new(self.dtype, self.shape.iter().copied());
        self.rows.inspect(|rows| ty.dims[rows.axis] = (count * self.shape[rows.axis]).into());
        ty
    }

    /// Whether an input fits. The first input that has rows sets `rows`, and later ones must match.
    #[inline]
    pub(crate) fn admits(&self, input: InputView<'_>, rows: &mut Option<usize>) -> bool {
        let row_axis = self.rows.map_or(usize::MAX, |rows| rows.axis);
        let fits = |(axis, (&size, &example)): (usize, (&usize, &usize))| match axis == row_axis {
            true => size == *rows.get_or_insert(size),
            false => {
                size == example || (self.open_axes >> axis & 1 == 1 && size as i64 <= Size::MOST)
            }
        };
        input.dtype == self.dtype
            && input.shape.len() == self.shape.len()
            && input.shape.iter().zip(&self.shape).enumerate().all(fits)
            && self.value.as_ref().is_none_or(|value| self.admits_value(value, input))
    }

    fn admits_value(&self, value: &Tensor, input: InputView<'_>) -> bool {
        let fits = |index: usize| match self.open_elements >> index & 1 {
            0 => element(input, index) == element(value.into(), index),
            _ => (0..=Size::MOST).contains(&element(input, index)),
        };
        value.as_bytes() == input.bytes
            || (self.open_elements != 0 && (0..self.shape.iter().product()).all(fits))
    }

    pub(crate) fn layout(&self) -> PortLayout {
        let count = |sizes: &[usize]| sizes.iter().product::<usize>();
        match self.rows {
            None => PortLayout::Shared { bytes: count(&self.shape) * self.dtype.size() },
            Some(RowAxis { axis, inner }) => PortLayout::Rows {
                blocks: count(&self.shape[..=axis]) / inner,
                bytes: inner * count(&self.shape[axis + 1..]) * self.dtype.size(),
            },
        }
    }
}

/// Shows `f32[rows, 8]`, or the value if that is part of the signature.
impl fmt::Display for PortSignature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.value.as_ref().filter(|_| self.open_elements == 0) {
            Some(value) => write!(f, "{value:?}"),
            None => self.to_type().fmt(f),
        }
    }
}
