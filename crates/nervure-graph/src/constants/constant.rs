//! Constants, shared by every copy of a graph.

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use bevy_ecs::prelude::*;
use nervure_tensor::{
    DType, Element, Error, ErrorKind, Result, Shape, Tensor, ensure, in_default_float_mode,
};

use crate::constants::stored_value::StoredValue;
use crate::{TensorType, WeightLayout};

/// What a maker may fail with: any error, or a message.
pub type MakerError = Box<dyn std::error::Error + Send + Sync>;

/// A tensor's value, known before any run. Clones share it.
///
/// A *deferred* one has a maker instead, which is called only to save it or to compile it.
#[derive(Component, Clone)]
#[component(storage = "SparseSet")]
pub struct Constant {
    pub(crate) identity: u64,
    source: Source,
}

#[derive(Clone)]
enum Source {
    Stored(Arc<StoredValue>),
    Deferred(Arc<Deferred>),
}

struct Deferred {
    dtype: DType,
    shape: Shape,
    maker: Box<dyn Fn() -> Result<Tensor, MakerError> + Send + Sync>,
    /// The value that the maker gave, for as long as a compiled model keeps it alive.
    made: Mutex<Weak<StoredValue>>,
}

impl Constant {
    /// Wraps a value.
    pub fn new(value: Tensor) -> Self {
        Self::of(Source::Stored(Arc::new(StoredValue::new(value))))
    }

    /// A deferred constant whose maker returns a tensor of this type and shape.
    pub fn deferred(
        dtype: DType,
        shape: &[usize],
        maker: impl Fn() -> Result<Tensor, MakerError> + Send + Sync + 'static,
    ) -> Result<Self> {
        let (shape, maker, made) = (Shape::new(shape)?, Box::new(maker), Mutex::default());
        Ok(Self::of(Source::Deferred(Arc::new(Deferred { dtype, shape, maker, made }))))
    }

    /// A deferred constant whose maker fills a buffer of zeros, in row-major order.
    pub fn deferred_fill<T: Element>(
        shape: &[usize],
        fill: impl Fn(&mut [T]) -> Result<(), MakerError> + Send + Sync + 'static,
    ) -> Result<Self> {
        let checked_shape = Shape::new(shape)?;
        Self::deferred(T::DTYPE, shape, move || {
            let mut tensor = Tensor::zeros(T::DTYPE, &checked_shape)?;
            fill(tensor.as_mut_slice()?).map(|()| tensor)
        })
    }

    fn of(source: Source) -> Self {
        static NEXT_IDENTITY: AtomicU64 = AtomicU64::new(0);
        Self { identity: NEXT_IDENTITY.fetch_add(1, Relaxed), source }
    }

    /// Whether it has a maker instead of a value.
    pub fn is_deferred(&self) -> bool {
        matches!(self.source, Source::Deferred(_))
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        match &self.source {
            Source::Stored(stored) => stored.dtype(),
            Source::Deferred(deferred) => deferred.dtype,
        }
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        match &self.source {
            Source::Stored(stored) => stored.shape(),
            Source::Deferred(deferred) => &deferred.shape,
        }
    }

    /// Its type.
    pub fn tensor_type(&self) -> TensorType {
        TensorType::new(self.dtype(), self.shape().iter().copied())
    }

    /// Its size in memory, in row-major form.
    pub fn bytes(&self) -> usize {
        self.shape().iter().product::<usize>() * self.dtype().size()
    }

    /// The value. If it is deferred, each call makes it afresh and nothing is kept.
    pub fn value(&self) -> Result<Arc<Tensor>> {
        match &self.source {
            Source::Stored(stored) => stored.value(),
            Source::Deferred(deferred) => deferred.make().map(Arc::new),
        }
    }

    /// A clone whose value has been made. All such clones that are alive at once share one value.
    #[doc(hidden)]
    pub fn materialised(&self) -> Result<Self> {
        Ok(Self { identity: self.identity, source: Source::Stored(self.stored()?) })
    }

    /// A number that is equal for constants that are known to have the same value.
    #[doc(hidden)]
    pub fn identity(&self) -> u64 {
        self.identity
    }

    /// The value, packed in a kernel's layout. Each layout is made once, and all plans share it.
    pub fn packed(&self, layout: impl WeightLayout + PartialEq) -> Result<Arc<Tensor>> {
        self.stored()?.packed(layout)
    }

    pub(crate) fn stored(&self) -> Result<Arc<StoredValue>> {
        let deferred = match &self.source {
            Source::Stored(stored) => return Ok(stored.clone()),
            Source::Deferred(deferred) => deferred,
        };
        let mut made = deferred.made.lock().unwrap_or_else(PoisonError::into_inner);
        let stored = made
            .upgrade()
            .map_or_else(|| deferred.make().map(StoredValue::new).map(Arc::new), Ok)?;
        *made = Arc::downgrade(&stored);
        Ok(stored)
    }

    pub(crate) fn from_cache(identity: u64, stored: Arc<StoredValue>) -> Self {
        Self { identity, source: Source::Stored(stored) }
    }
}

impl Deferred {
    fn make(&self) -> Result<Tensor> {
        let Self { dtype, shape, .. } = self;
        let value = in_default_float_mode(&self.maker).map_err(|cause| {
            match cause.downcast::<Error>() {
                Ok(error) => *error,
                Err(other) => Error::from_source(ErrorKind::InvalidInput, other),
            }
        })?;
        ensure!(
            (value.dtype(), value.shape()) == (*dtype, shape),
            InvalidInput,
            "it is declared as {dtype}{shape:?}, but its maker gave {}",
            TensorType::of(&value)
        );
        Ok(value)
    }
}

impl From<Tensor> for Constant {
    fn from(value: Tensor) -> Self {
        Self::new(value)
    }
}

impl fmt::Debug for Constant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let deferred = if self.is_deferred() { "deferred " } else { "" };
        write!(f, "Constant({deferred}{})", self.tensor_type())
    }
}
