//! The memory of a state that stays in place, such as a key-value cache or a convolution's history.
//!
//! Its items lie one after another, and a run writes the new ones after them. A window slides along the
//! buffer, and is moved back to the start only when it reaches the end.

use std::sync::{Mutex, OnceLock, PoisonError};

use nervure_dispatch::InputView;
use nervure_exec::KeptState;
use nervure_tensor::{AlignedBytes, DType, Shape};

use crate::engine::transpose;
use crate::{Result, Tensor};

pub(crate) struct InPlace {
    pub ports: KeptState,
    /// Whether the session still has it as its state, so that it must outlive a run that fails.
    pub is_current: bool,
    dtype: DType,
    /// That of the state, as the last run that succeeded left it.
    shape: Shape,
    /// Where the items start in `bytes`.
    start: usize,
    bytes: AlignedBytes,
    /// Whether those are that state's. Otherwise a run is starting from another, and only `dense` has it.
    has_items: bool,
    /// The state as a tensor, once anyone has asked, and until then the memory for that.
    dense: OnceLock<Tensor>,
    spare: Mutex<Tensor>,
}

impl InPlace {
    pub fn new(ports: KeptState) -> Self {
        let (shape, bytes, dense, spare) = Default::default();
        Self {
            ports,
            is_current: false,
            dtype: DType::F32,
            shape,
            start: 0,
            bytes,
            has_items: false,
            dense,
            spare,
        }
    }

    /// The blocks before the axis, and the items along it.
    fn matrix(&self, shape: &[usize]) -> [usize; 2] {
        [shape[..self.ports.axis].iter().product(), shape[self.ports.axis]]
    }

    fn len(&self) -> usize {
        if self.has_items { self.shape.elements() * self.dtype.size() } else { 0 }
    }

    /// The state as a tensor. The first call after a run copies it.
    pub fn tensor(&self) -> &Tensor {
        self.dense.get_or_init(|| {
            let mut tensor =
                std::mem::take(&mut *self.spare.lock().unwrap_or_else(PoisonError::into_inner));
            if self.has_items {
                let ([blocks, items], target) =
                    (self.matrix(&self.shape), tensor.resize(self.dtype, &self.shape));
                transpose(
                    [items, blocks],
                    &self.bytes[self.start..][..self.len()],
                    target.expect("there is memory for a copy of the state"),
                );
            }
            tensor
        })
    }

    /// Makes room for runs that leave up to `bytes` in its buffer, and for reading a window of `read`.
    pub fn reserve(&mut self, bytes: usize, read: usize) -> Result<()> {
        // With room for twice as much, moving a window back costs no more than writing its items did.
        if bytes > self.bytes.len() || (read < bytes && 2 * bytes > self.bytes.len()) {
            self.bytes.resize(2 * bytes)?;
        }
        let spare = self
            .dense
            .get_mut()
            .unwrap_or(self.spare.get_mut().unwrap_or_else(PoisonError::into_inner));
        spare.reserve(if read < bytes { read } else { 0 })
    }

    /// Readies the buffer for a run from `old`, which has no bytes if it is the state in place.
    pub fn begin(&mut self, old: InputView<'_>, [bytes, read]: [usize; 2]) -> Result<()> {
        let is_given = !self.is_current || !old.bytes.is_empty() || *old.shape != *self.shape;
        if is_given && self.is_current {
            self.tensor();
        }
        self.reserve(bytes, read)?;
        if is_given || !self.has_items {
            let (matrix, kept) =
                (self.matrix(old.shape), self.dense.get().map_or(&[][..], Tensor::as_bytes));
            (self.start, self.has_items) = (0, !is_given);
            transpose(matrix, if is_given { old.bytes } else { kept }, &mut self.bytes);
        } else if self.start + bytes > self.bytes.len() {
            let items = self.start..self.start + self.len();
            self.bytes.copy_within(items, 0);
            self.start = 0;
        }
        Ok(())
    }

    /// The old items, and room for the new ones.
    pub fn buffer(&mut self, bytes: usize) -> &mut [u8] {
        &mut self.bytes[self.start..][..bytes]
    }

    /// Takes the tail of the `bytes` that a run has left as the new state.
    pub fn finish(&mut self, bytes: usize, dtype: DType, shape: Shape) {
        (self.dtype, self.shape, self.has_items) = (dtype, shape, true);
        self.start += bytes - self.len();
        if let Some(tensor) = self.dense.take() {
            *self.spare.get_mut().unwrap_or_else(PoisonError::into_inner) = tensor;
        }
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> Shape {
        self.shape
    }
}
