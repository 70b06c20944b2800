//! The inputs that one specialisation accepts.

use std::fmt;

use nervure_exec::PortLayout;
use nervure_graph::{Dim, Graph, RowAxis, Sizes, TensorId, TensorType};
use nervure_tensor::{DType, Result, Shape, Tensor, TensorView};

/// What the row count is called in types.
const ROWS: &str = "rows";

/// A caller's input.
#[derive(Clone, Copy, Debug)]
pub struct Given<'a> {
    /// The type of its elements.
    pub dtype: DType,
    /// Its shape.
    pub shape: &'a [usize],
    /// Its elements.
    pub bytes: &'a [u8],
}

impl<'a> Given<'a> {
    /// It as a view.
    pub fn view(self) -> TensorView<'a> {
        TensorView::from_parts(self.dtype, self.shape, self.bytes)
    }

    /// Makes a tensor a copy of it.
    pub fn copy_to(self, tensor: &mut Tensor) -> Result<()> {
        tensor.resize(self.dtype, self.shape).map(|bytes| bytes.copy_from_slice(self.bytes))
    }
}

impl<'a> From<&'a Tensor> for Given<'a> {
    #[inline]
    fn from(tensor: &'a Tensor) -> Self {
        Self { dtype: tensor.dtype(), shape: tensor.shape(), bytes: tensor.as_bytes() }
    }
}

/// A port's type in a signature, with the row count left open.
#[derive(Clone, Debug)]
pub struct Pattern {
    dtype: DType,
    /// The shape when there is one row.
    shape: Sizes,
    rows: Option<RowAxis>,
    /// Set for an input that decides a shape.
    pub(crate) value: Option<Tensor>,
}

impl Pattern {
    pub(crate) fn of_input(
        given: Given<'_>,
        row_axis: Option<usize>,
        decides_shape: bool,
    ) -> Result<Self> {
        let mut shape = Sizes::from(given.shape);
        row_axis.inspect(|&axis| shape[axis] = 1);
        let mut value = decides_shape.then(Tensor::default);
        if let Some(value) = &mut value {
            given.copy_to(value)?;
        }
        Ok(Self {
            dtype: given.dtype,
            shape,
            rows: row_axis.map(|axis| RowAxis { axis, inner: 1 }),
            value,
        })
    }

    /// The pattern of a tensor whose shape is known, but for a row axis that has been proved.
    pub(crate) fn of_tensor(graph: &Graph, tensor: TensorId) -> Result<Self> {
        let rows = graph.get::<RowAxis>(tensor).copied();
        let (dtype, shape) = match graph.get::<TensorType>(tensor).filter(|_| rows.is_some()) {
            Some(ty) => (ty.dtype, ty.dims.iter().map(Dim::least).collect()),
            None => graph.known_type(tensor)?,
        };
        Ok(Self { dtype, shape, rows, value: None })
    }

    /// The size of an axis that isn't the rows'.
    pub(crate) fn size(&self, axis: usize) -> usize {
        self.shape[axis]
    }

    pub(crate) fn set_size(&mut self, axis: usize, size: usize) {
        self.shape[axis] = size;
    }

    /// The pattern of any number of these, along a new first axis.
    pub(crate) fn lifted(&self) -> Result<Self> {
        let shape = Shape::collect([1].iter().chain(&self.shape).copied().map(Ok))?;
        Ok(Self {
            shape: shape[..].into(),
            rows: Some(RowAxis { axis: 0, inner: 1 }),
            ..self.clone()
        })
    }

    /// Has the rows of a lifted pattern take the place of a batch of 1 that follows them.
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
        self.rows.inspect(|own| sizes[own.axis] = sizes[own.axis].saturating_mul(rows));
        Shape::new(&sizes[..self.shape.len()])
    }

    /// The size when there are `rows` rows.
    pub fn bytes(&self, rows: usize) -> usize {
        let bytes = self.shape.iter().product::<usize>() * self.dtype.size();
        if self.rows.is_some() { bytes.saturating_mul(rows) } else { bytes }
    }

    /// The type, with the row count as a named size.
    pub fn to_type(&self) -> TensorType {
        let mut ty = TensorType::new(self.dtype, self.shape.iter().copied());
        self.rows.inspect(|rows| {
            ty.dims[rows.axis] = Dim::product([&ty.dims[rows.axis], &Dim::named(ROWS)])
        });
        ty
    }

    /// Whether an input fits, with as many rows as earlier ones had if any did.
    #[inline]
    pub(crate) fn admits(&self, given: Given<'_>, rows: &mut Option<usize>) -> bool {
        let row_axis = self.rows.map_or(usize::MAX, |rows| rows.axis);
        self.admits_with(given, |axis, size, own| {
            size == if axis == row_axis { *rows.get_or_insert(size) } else { own }
        })
    }

    /// Whether an input fits, where `fits` judges each axis by its given size and its own.
    #[inline]
    pub(crate) fn admits_with(
        &self,
        given: Given<'_>,
        mut fits: impl FnMut(usize, usize, usize) -> bool,
    ) -> bool {
        given.dtype == self.dtype
            && given.shape.len() == self.shape.len()
            && given
                .shape
                .iter()
                .zip(&self.shape)
                .enumerate()
                .all(|(axis, (&size, &own))| fits(axis, size, own))
            && self.value.as_ref().is_none_or(|value| value.as_bytes() == given.bytes)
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
impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.value {
            Some(value) => write!(f, "{value:?}"),
            None => self.to_type().fmt(f),
        }
    }
}
