//! What inference knows about a tensor: its type and, if it is a short list of integers, its value.

use std::fmt;

use bevy_ecs::prelude::*;
use nervure_exec::{Size, SizeList};
use nervure_tensor::{DType, Result, Shape, Tensor, join};

use crate::{Dim, Dims, Sizes};

/// A tensor's element type and shape. A tensor lacks it until even its rank is known.
#[derive(Component, Clone, Debug, PartialEq, Eq, Hash)]
#[component(storage = "SparseSet")]
pub struct TensorType {
    /// The type of its elements.
    pub dtype: DType,
    /// The size of each axis.
    pub dims: Dims,
}

impl TensorType {
    /// A type from its parts.
    pub fn new(dtype: DType, dims: impl IntoIterator<Item = impl Into<Dim>>) -> Self {
        Self { dtype, dims: dims.into_iter().map(Into::into).collect() }
    }

    /// The type of a value.
    pub fn of(tensor: &Tensor) -> Self {
        Self::new(tensor.dtype(), tensor.shape().iter().copied())
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.dims.len()
    }

    /// The shape, if all of it is known.
    pub fn sizes(&self) -> Option<Sizes> {
        self.dims.iter().map(Dim::known).collect()
    }

    /// The shape as expressions, unless nothing is known of some size.
    #[doc(hidden)]
    pub fn open_sizes(&self) -> Option<SizeList> {
        self.dims.iter().map(Dim::size).collect()
    }

    /// The number of elements, if it is known.
    pub fn elements(&self) -> Option<usize> {
        let mut sizes = self.dims.iter().map(Dim::known);
        if sizes.clone().any(|size| size == Some(0)) {
            return Some(0);
        }
        sizes.try_fold(1usize, |product, size| Some(product.saturating_mul(size?)))
    }

    /// Checks what is known of the shape against the limits on rank and size.
    #[doc(hidden)]
    pub fn check_limits(&self) -> Result<()> {
        Shape::new(&self.dims.iter().map(Dim::least).collect::<Sizes>())?;
        // Only several open sizes can overflow. A tile has few rows, so those don't count.
        let sizes = self.dims.iter().filter_map(Dim::size);
        let open = sizes.filter(|size| size.has_scope() && size.bounds()[0] < 1);
        if open.clone().count() > 1 {
            let known = self.dims.iter().filter_map(Dim::known).map(|size| Size::from(size.max(1)));
            let elements: Size = open.map(|size| size.at_least(1)).chain(known).product();
            let most = Size::from(Shape::MAX_ELEMENTS);
            // `Shape::new` has just checked the example inputs, so this only adds the guard.
            let fits = most.reaches(&elements);
            _ = fits.is_required("{} elements are past the limit of {}", [&elements, &most]);
        }
        Ok(())
    }
}

/// Shows `f32[batch, 8]`.
impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", self.dtype, join(&self.dims))
    }
}

/// An element of a shape tensor, as far as inference knows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Int {
    /// An integer that is the same in every run.
    Known(i64),
    /// It depends on the run. Unless it is [`Dim::Open`], it is an axis's size, and so not
    /// negative.
    Size(Dim),
}

impl Int {
    /// The integer, if it is the same in every run.
    pub fn known(&self) -> Option<i64> {
        match *self {
            Self::Known(value) => Some(value),
            Self::Size(_) => None,
        }
    }

    /// The integer as an expression, unless it is unknown.
    pub fn size(&self) -> Option<Size> {
        match self {
            Self::Known(value) => Some((*value).into()),
            Self::Size(dim) => dim.size(),
        }
    }

    /// The integer as an expression, unless it is unknown or depends on a file's names for sizes.
    pub fn exact(&self) -> Option<Size> {
        self.size().filter(|size| size.known().is_some() || size.has_scope())
    }

    /// The integer as the size of an axis, unless it is negative.
    pub fn to_dim(&self) -> Option<Dim> {
        match self {
            Self::Known(value) => usize::try_from(*value).ok().map(Dim::Known),
            Self::Size(Dim::Open(size)) => size.must_reach(0).then(|| size.clone().into()),
            Self::Size(dim) => Some(dim.clone()),
        }
    }
}

impl From<Size> for Int {
    fn from(size: Size) -> Self {
        size.known().map_or_else(|| Self::Size(size.into()), Self::Known)
    }
}

impl From<Dim> for Int {
    fn from(dim: Dim) -> Self {
        dim.known().and_then(|size| size.try_into().ok()).map_or(Self::Size(dim), Self::Known)
    }
}

/// The elements of a computed tensor that holds a shape, or a piece of one. Those of a tensor of floats
/// are whole numbers.
#[derive(Component, Clone, Debug, PartialEq, Eq)]
#[component(storage = "SparseSet")]
pub struct ShapeValues(pub Vec<Int>);

impl ShapeValues {
    /// Whether inference tracks the elements of tensors of this type.
    pub fn applies_to(ty: &TensorType) -> bool {
        let is_short = ty.elements().is_some_and(|len| len <= 2 * Shape::MAX_RANK);
        matches!(ty.dtype, DType::I64 | DType::I32 | DType::Bool | DType::F32)
            && ty.rank() <= 2
            && is_short
    }

    /// The elements as expressions, if [`Int::exact`] gives one for each.
    pub fn exact(&self) -> Option<Vec<Size>> {
        self.0.iter().map(Int::exact).collect()
    }

    /// The elements, if all of them are known.
    pub fn known(&self) -> Option<Vec<i64>> {
        self.0.iter().map(Int::known).collect()
    }
}
