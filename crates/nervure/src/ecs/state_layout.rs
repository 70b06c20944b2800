//! How a crowd's states are laid out, and the buffers that hold them.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::BytesMut;

use super::fingerprint::Fingerprint;
use super::memory::Progress;
use crate::{DType, Tensor};

/// Buffers are cut from blocks of up to this size. Cutting touches no page, so enrolling is quick.
const BLOCK_BYTES: usize = 4 << 20;

/// Each buffer starts at a multiple of this within its block, so that it can be read as any element.
const ALIGNMENT: usize = 16;

/// Where one recurrent state lies in an agent's bytes. The input that it feeds identifies it.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Slot {
    pub input: String,
    pub dtype: DType,
    pub bytes: Range<usize>,
    /// A variable's initial value. Any other state starts as zeros.
    pub initial: Option<Arc<Tensor>>,
}

impl Slot {
    #[inline]
    pub fn start(&self, target: &mut [u8]) {
        match &self.initial {
            Some(initial) => target.copy_from_slice(initial.as_bytes()),
            None => target.fill(0),
        }
    }
}

/// The facts about a crowd that are needed to serialise one of its agents.
#[derive(Clone, Debug)]
pub(super) struct Format {
    pub fingerprint: Fingerprint,
    pub states: Vec<Span>,
    /// The inputs that components feed.
    pub inputs: Vec<Span>,
}

/// A run of bytes that holds elements of one size.
#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    pub element_bytes: u8,
    pub bytes: usize,
}

impl Span {
    pub fn new(dtype: DType, bytes: usize) -> Self {
        Self { element_bytes: dtype.size() as u8, bytes }
    }
}

/// The layout of a crowd's states, and a pool of buffers for them. Every agent and snapshot holds a
/// reference, so it may outlive the crowd.
#[derive(Debug)]
pub(super) struct StateLayout {
    pub slots: Vec<Slot>,
    pub format: Format,
    /// Whether [`Self::release_pool`] has replaced it, so that returned buffers are freed.
    is_released: AtomicBool,
    pool: Mutex<Pool>,
}

/// The buffers that no agent is using.
#[derive(Debug, Default)]
struct Pool {
    buffers: Vec<BytesMut>,
    /// The part of the last block that hasn't been cut.
    block: BytesMut,
    /// How many buffers all blocks hold.
    made: usize,
    #[expect(clippy::vec_box, reason = "an agent takes the box itself")]
    progress: Vec<Box<Progress>>,
}

impl StateLayout {
    pub fn new(slots: Vec<Slot>, format: Format) -> Self {
        let layout = Self { slots, format, is_released: false.into(), pool: Mutex::default() };
        // Allocate one record now, since the first run to pause may come long after the crowd is warm.
        layout.keep_progress(layout.take_progress());
        layout
    }

    /// The size of all of an agent's states.
    #[inline]
    pub fn size(&self) -> usize {
        self.slots.last().map_or(0, |slot| slot.bytes.end)
    }

    /// The size of all the inputs that an agent's components feed.
    pub fn input_size(&self) -> usize {
        self.format.inputs.iter().map(|span| span.bytes).sum()
    }

    /// Makes room in the pool for that many returned buffers, so that despawning doesn't allocate.
    pub fn reserve(&self, agents: usize) {
        if self.size() > 0 {
            self.pool().buffers.reserve(agents);
        }
    }

    /// An empty buffer with room for an agent's states.
    pub fn take_buffer(&self) -> BytesMut {
        let stride = self.size().next_multiple_of(ALIGNMENT);
        if stride == 0 {
            return BytesMut::new();
        }
        let pool = &mut *self.pool();
        pool.buffers.pop().unwrap_or_else(|| {
            if pool.block.capacity() < stride {
                let count = pool.made.min(BLOCK_BYTES / stride).max(1);
                (pool.block, pool.made) =
                    (BytesMut::with_capacity(count * stride), pool.made + count);
                pool.buffers.reserve(pool.made);
            }
            let rest = pool.block.split_off(stride);
            std::mem::replace(&mut pool.block, rest)
        })
    }

    pub fn keep_buffer(&self, mut buffer: BytesMut) {
        if self.size() > 0 && !self.is_released() {
            buffer.clear();
            self.pool().buffers.push(buffer);
        }
    }

    /// The record of a run that has just begun, with room for its inputs.
    pub fn take_progress(&self) -> Box<Progress> {
        let inputs = || Vec::with_capacity(self.input_size());
        let new = || Box::new(Progress { inputs: inputs(), ..Progress::default() });
        self.pool().progress.pop().unwrap_or_else(new)
    }

    pub fn keep_progress(&self, mut progress: Box<Progress>) {
        progress.inputs.clear();
        *progress =
            Progress { inputs: std::mem::take(&mut progress.inputs), ..Progress::default() };
        self.pool().progress.push(progress);
    }

    /// Frees the pool, and returns the same layout with a new one. The old blocks are freed once
    /// all agents have moved to that.
    pub fn release_pool(&self) -> Self {
        self.is_released.store(true, Relaxed);
        *self.pool() = Pool::default();
        Self::new(self.slots.clone(), self.format.clone())
    }

    pub fn is_released(&self) -> bool {
        self.is_released.load(Relaxed)
    }

    fn pool(&self) -> MutexGuard<'_, Pool> {
        self.pool.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
