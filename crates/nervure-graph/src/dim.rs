//! Sizes that may not be known yet.

use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

/// The size of each axis.
pub type Dims = SmallVec<[Dim; 4]>;

/// The size of an axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Dim {
    /// The same in every run.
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

    /// The size if every open one were 1.
    #[doc(hidden)]
    pub fn least(&self) -> usize {
        match *self {
            Self::Known(size) | Self::Named { factor: size, .. } => size,
            Self::Unknown => 1,
        }
    }

    /// The product of some sizes. It saturates, far past the limit on any shape.
    pub fn product<'a>(dims: impl IntoIterator<Item = &'a Self>) -> Self {
        dims.into_iter().fold(Self::Known(1), |product, dim| match (product, dim.clone()) {
            (Self::Known(0), _) | (_, Self::Known(0)) => Self::Known(0),
            (Self::Known(a), Self::Known(b)) => Self::Known(a.saturating_mul(b)),
            (Self::Known(by), Self::Named { name, factor })
            | (Self::Named { name, factor }, Self::Known(by)) => {
                Self::Named { name, factor: factor.saturating_mul(by) }
            }
            _ => Self::Unknown,
        })
    }

    /// The sum of two sizes.
    pub fn plus(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::Known(0), sum) | (sum, Self::Known(0)) => sum.clone(),
            (Self::Known(a), Self::Known(b)) => Self::Known(a.saturating_add(*b)),
            (Self::Named { name, factor: a }, Self::Named { name: same, factor: b })
                if name == same =>
            {
                Self::Named { name: name.clone(), factor: a.saturating_add(*b) }
            }
            _ => Self::Unknown,
        }
    }

    /// The quotient, if it is certainly whole.
    pub fn over(&self, divisor: &Self) -> Option<Self> {
        let exactly = |a: usize, b: usize| (a.checked_rem(b)? == 0).then(|| a / b);
        Some(match (self, divisor) {
            (Self::Known(a), Self::Known(b)) => Self::Known(exactly(*a, *b)?),
            (Self::Named { name, factor }, Self::Known(b)) => {
                Self::Named { name: name.clone(), factor: exactly(*factor, *b)? }
            }
            (Self::Named { name, factor: a }, Self::Named { name: same, factor: b })
                if name == same =>
            {
                Self::Known(exactly(*a, *b)?)
            }
            _ => return None,
        })
    }

    /// What is known of two sizes that must be equal, unless they can't be.
    ///
    /// A known size wins over a named one, which tells the row proof that the rows are pinned.
    pub fn merge(&self, other: &Self) -> Option<Self> {
        Some(match (self, other) {
            (Self::Known(a), Self::Known(b)) if a != b => return None,
            (known @ Self::Known(_), _) | (_, known @ Self::Known(_)) => known.clone(),
            (Self::Named { factor: a, .. }, Self::Named { factor: b, .. }) if a != b => {
                Self::Unknown
            }
            (Self::Unknown, dim) | (dim, _) => dim.clone(),
        })
    }

    /// The size that two broadcast to, unless they can't.
    pub fn broadcast(&self, other: &Self) -> Option<Self> {
        match (self, other) {
            (Self::Known(1), dim) | (dim, Self::Known(1)) => Some(dim.clone()),
            (Self::Known(_), _) | (_, Self::Known(_)) => self.merge(other),
            _ => Some(if self == other { self.clone() } else { Self::Unknown }),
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
        }
    }
}
