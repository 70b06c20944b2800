//! What inference knows about a tensor: its type and, if it is a short list of integers, its value.

use std::fmt;

use bevy_ecs::prelude::*;
use nervure_tensor::{DType, Result, Shape, Tensor, join};

use crate::{Dim, Dims, Sizes};

/// A tensor's element type and shape. A tensor lacks it until even its rank is known.
#[derive(Component, Clone, Debug, PartialEq, Eq, Hash)]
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

    /// The number of elements, if it is known.
    pub fn elements(&self) -> Option<usize> {
        Dim::product(&self.dims).known()
    }

    /// Checks what is known of the shape against the limits on rank and size.
    #[doc(hidden)]
    pub fn check_limits(&self) -> Result<()> {
        Shape::new(&self.dims.iter().map(Dim::least).collect::<Sizes>()).map(drop)
    }
}

/// Shows `f32[batch, 8]`.
impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", self.dtype, join(&self.dims))
    }
}

/// An integer that inference follows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Int {
    /// The same in every run.
    Known(i64),
    /// The size of an axis that isn't known yet, so not negative.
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

    /// It as the size of an axis, unless it is negative.
    pub fn to_dim(&self) -> Option<Dim> {
        match self {
            Self::Known(value) => usize::try_from(*value).ok().map(Dim::Known),
            Self::Size(dim) => Some(dim.clone()),
        }
    }
}

impl From<Dim> for Int {
    fn from(dim: Dim) -> Self {
        dim.known().and_then(|size| size.try_into().ok()).map_or(Self::Size(dim), Self::Known)
    }
}

/// The elements of a computed tensor that holds a shape, or a piece of one.
#[derive(Component, Clone, Debug, PartialEq, Eq)]
pub struct Followed(pub Vec<Int>);

impl Followed {
    /// Whether tensors of this type are followed.
    pub fn applies_to(ty: &TensorType) -> bool {
        let is_short = ty.elements().is_some_and(|len| len <= 2 * Shape::MAX_RANK);
        matches!(ty.dtype, DType::I64 | DType::I32 | DType::Bool) && ty.rank() <= 1 && is_short
    }

    /// The elements, if all of them are known.
    pub fn known(&self) -> Option<Vec<i64>> {
        self.0.iter().map(Int::known).collect()
    }
}
