//! Sizes that may not be known yet.

use std::fmt;
use std::sync::Arc;

use nervure_exec::Size;
use smallvec::SmallVec;

/// The size of each axis.
pub type Dims = SmallVec<[Dim; 4]>;

/// The size of an axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Dim {
    /// A size that is the same in every run.
    Known(usize),
    /// A multiple of a size that the inputs choose, such as `batch`.
    #[non_exhaustive]
    Named {
        /// What the size is called.
        name: Arc<str>,
        /// The multiple, which is at least 1.
        factor: usize,
    },
    /// Any size.
    Unknown,
    /// An expression in the inputs' sizes. It occurs only while a plan is being compiled.
    #[doc(hidden)]
    Open(Size),
}

impl Dim {
    /// The size called `name`.
    pub fn named(name: impl Into<Arc<str>>) -> Self {
        Self::Named { name: name.into(), factor: 1 }
    }

    /// The size, if it is the same in every run.
    pub fn known(&self) -> Option<usize> {
        match *self {
            Self::Known(size) => Some(size),
            _ => None,
        }
    }

    /// A typical size: a named or unknown one counts as 1, and an expression has its example value.
    #[doc(hidden)]
    pub fn least(&self) -> usize {
        match *self {
            Self::Known(size) | Self::Named { factor: size, .. } => size,
            Self::Unknown => 1,
            Self::Open(ref size) => size.example().max(0).try_into().unwrap_or(usize::MAX),
        }
    }

    /// The size as an expression, unless it is unknown.
    pub fn size(&self) -> Option<Size> {
        match self {
            Self::Known(size) => Some((*size).into()),
            Self::Named { name, factor } => Some(Size::named(name.clone()) * *factor),
            Self::Unknown => None,
            Self::Open(size) => Some(size.clone()),
        }
    }

    /// Applies a function to the size. An unknown size stays unknown.
    pub fn map(&self, function: impl FnOnce(Size) -> Size) -> Self {
        self.size().map_or(Self::Unknown, |size| function(size).into())
    }

    /// The nearest size that a file could declare: a number, a multiple of a name, or unknown.
    #[doc(hidden)]
    pub fn declarable(&self) -> Self {
        match self {
            Self::Open(size) => Self::by_name(size),
            _ => self.clone(),
        }
    }

    fn by_name(size: &Size) -> Self {
        size.as_named()
            .map_or(Self::Unknown, |(name, factor)| Self::Named { name: name.clone(), factor })
    }

    /// The product of some sizes. It saturates, far past the limit on any shape.
    pub fn product<'a>(dims: impl IntoIterator<Item = &'a Self>) -> Self {
        dims.into_iter().fold(Self::Known(1), |product, dim| match (product, dim) {
            (Self::Known(0), _) | (_, Self::Known(0)) => Self::Known(0),
            (Self::Known(a), Self::Known(b)) => Self::Known(a.saturating_mul(*b)),
            (product, dim) => {
                product.sizes_with(dim).map_or(Self::Unknown, |(a, b)| (a * b).into())
            }
        })
    }

    /// The sum of two sizes.
    pub fn plus(&self, other: &Self) -> Self {
        self.sizes_with(other).map_or(Self::Unknown, |(a, b)| (a + b).into())
    }

    /// The quotient, if it is certainly whole.
    pub fn over(&self, divisor: &Self) -> Option<Self> {
        let (a, b) = self.sizes_with(divisor)?;
        a.exactly_over(&b).map(Self::from)
    }

    /// Unifies two sizes that must be equal, or returns `None` if they can't be. Where that depends
    /// on the run, each run is checked.
    ///
    /// A known size wins over an open one, which tells the proof of independent rows that they are
    /// fixed.
    pub fn merge(&self, other: &Self) -> Option<Self> {
        Some(match (self, other) {
            (Self::Known(a), Self::Known(b)) => Self::Known((a == b).then_some(*a)?),
            (Self::Unknown, dim) | (dim, Self::Unknown) => dim.clone(),
            (Self::Named { factor: a, .. }, Self::Named { factor: b, .. }) if a != b => {
                Self::Unknown
            }
            _ => self.size()?.merge(&other.size()?)?.into(),
        })
    }

    /// The size that two broadcast to, unless they can't. Where that depends on the run, each run is
    /// checked.
    pub fn broadcast(&self, other: &Self) -> Option<Self> {
        match (self, other) {
            (Self::Known(1), dim) | (dim, Self::Known(1)) => Some(dim.clone()),
            (Self::Known(_), Self::Known(_) | Self::Unknown) | (Self::Unknown, Self::Known(_)) => {
                self.merge(other)
            }
            _ if self == other => Some(self.clone()),
            _ => self
                .sizes_with(other)
                .map_or(Some(Self::Unknown), |(a, b)| a.broadcast(&b).map(Self::from)),
        }
    }

    fn sizes_with(&self, other: &Self) -> Option<(Size, Size)> {
        self.size().zip(other.size())
    }
}

/// Files misuse the names of sizes, so an expression in those names is kept only if it is a
/// multiple.
impl From<Size> for Dim {
    fn from(size: Size) -> Self {
        match size.known() {
            Some(_) => Self::Known(size.pin()),
            None if size.has_scope() => Self::Open(size),
            None => Self::by_name(&size),
        }
    }
}

impl From<usize> for Dim {
    fn from(size: usize) -> Self {
        Self::Known(size)
    }
}

/// Shows `8`, `batch`, `20*batch` or `?`.
impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Known(size) => write!(f, "{size}"),
            Self::Named { name, factor: 1 } => write!(f, "{}", nervure_tensor::Escaped(name)),
            Self::Named { name, factor } => write!(f, "{factor}*{}", nervure_tensor::Escaped(name)),
            Self::Unknown => f.write_str("?"),
            Self::Open(size) => size.fmt(f),
        }
    }
}
