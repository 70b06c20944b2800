//! The memory of a state that stays in place, such as a key-value cache or a convolution's history.
//!
//! Its items lie one after another, and a run writes the new ones after them. A window slides along the
//! buffer, and is moved back to the start only when it reaches the end.

use std::sync::{Mutex, OnceLock, PoisonError};

use nervure_dispatch::{InputView, SizedPlans};
use nervure_exec::InPlaceState;
use nervure_tensor::{AlignedBytes, DType, Shape};

use crate::engine::transpose;
use crate::{Result, Tensor};

/// The sizes, in bytes, that a run gives an in-place state.
struct StateBytes {
    /// The old items and the new ones together.
    total: usize,
    /// The tail of those that is the new state.
    kept: usize,
}

pub(crate) struct InPlace {
    pub ports: InPlaceState,
    /// Whether this is still the session's state, so that it must survive a run that fails.
    pub is_current: bool,
    dtype: DType,
    /// The state's shape, as the last run that succeeded left it.
    shape: Shape,
    /// Where the items start in `bytes`.
    start: usize,
    bytes: AlignedBytes,
    /// Whether `bytes` holds that state. If not, a run is starting from another value, and only
    /// `dense` has the state.
    has_items: bool,
    /// The state as a dense tensor, once it has been read. Until then, `spare` keeps the memory.
    dense: OnceLock<Tensor>,
    spare: Mutex<Tensor>,
}

impl InPlace {
    pub fn new(ports: InPlaceState) -> Self {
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

    /// A shape as `[blocks, items]`: the product of the axes before the growing one, and that one.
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
                let [blocks, items] = self.matrix(&self.shape);
                let target = tensor.resize(self.dtype, &self.shape);
                let target = target.expect("there is memory for a copy of the state");
                transpose([items, blocks], &self.bytes[self.start..][..self.len()], target);
            }
            tensor
        })
    }

    /// The sizes that a run on these plans gives the state.
    fn sizes(&self, plans: &SizedPlans) -> StateBytes {
        let port = self.ports.output;
        let total = plans.program().outputs()[port].bytes(1);
        StateBytes { total, kept: plans.outputs()[port].bytes(1) }
    }

    /// Reserves memory for a run, and for reading the new state if that is a sliding window.
    pub fn reserve(&mut self, plans: &SizedPlans) -> Result<()> {
        let StateBytes { total, kept } = self.sizes(plans);
        // With twice the capacity, moving a window back costs no more than writing its items did.
        let needed = if kept < total { 2 * total } else { total };
        self.bytes.resize(needed.max(self.bytes.len()))?;
        let spare = self.spare.get_mut().unwrap_or_else(PoisonError::into_inner);
        self.dense.get_mut().unwrap_or(spare).reserve(if kept < total { kept } else { 0 })
    }

    /// Prepares the buffer for a run that starts from `old`, which has no bytes if it is this
    /// state.
    pub fn begin(&mut self, old: InputView<'_>, plans: &SizedPlans) -> Result<()> {
        let is_replaced = !self.is_current || !old.bytes.is_empty() || *old.shape != *self.shape;
        if is_replaced && self.is_current {
            self.tensor();
        }
        // A state that outgrows its memory will probably go on growing.
        if let total = self.sizes(plans).total
            && total > self.bytes.len()
        {
            self.bytes.resize(2 * total)?;
        }
        self.reserve(plans)?;
        if is_replaced || !self.has_items {
            let matrix = self.matrix(old.shape);
            let kept = self.dense.get().map_or(&[][..], Tensor::as_bytes);
            (self.start, self.has_items) = (0, !is_replaced);
            transpose(matrix, if is_replaced { old.bytes } else { kept }, &mut self.bytes);
        } else if self.start + self.sizes(plans).total > self.bytes.len() {
            let items = self.start..self.start + self.len();
            self.bytes.copy_within(items, 0);
            self.start = 0;
        }
        Ok(())
    }

    /// The old items, and room for the new ones.
    pub fn buffer(&mut self, plans: &SizedPlans) -> &mut [u8] {
        let total = self.sizes(plans).total;
        &mut self.bytes[self.start..][..total]
    }

    /// Makes the tail of what a run has left in the buffer the new state.
    pub fn finish(&mut self, plans: &SizedPlans, rows: usize) -> Result<()> {
        let output = &plans.outputs()[self.ports.output];
        (self.dtype, self.shape, self.has_items) = (output.dtype(), output.shape(rows)?, true);
        self.start += self.sizes(plans).total - self.len();
        self.forget_dense();
        Ok(())
    }

    /// Keeps the first `len` items, and says whether it could, which is when the buffer has the state.
    pub fn truncate(&mut self, len: usize) -> bool {
        if self.has_items {
            let (old, axis) = (self.shape, self.ports.axis);
            let sizes =
                (0..old.len()).map(|at| Ok(if at == axis { len.min(old[at]) } else { old[at] }));
            self.shape = Shape::collect(sizes).expect("it is no larger than it was");
            self.forget_dense();
        }
        self.has_items
    }

    fn forget_dense(&mut self) {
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

impl Clone for InPlace {
    fn clone(&self) -> Self {
        let dense = if self.has_items { OnceLock::new() } else { self.dense.clone() };
        Self { bytes: self.bytes.clone(), dense, spare: Mutex::default(), ..*self }
    }
}
