//! How a crowd's states are laid out, and the buffers that hold them.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::BytesMut;

use super::fingerprint::Fingerprint;
use super::memory::Progress;
use crate::{DType, Tensor};

/// Buffers are cut from blocks of up to this size. That touches no page, so enrolling is quick.
const BLOCK_BYTES: usize = 4 << 20;

/// Each buffer starts at a multiple of this within its block, so that it can be read as any element.
const ALIGNMENT: usize = 16;

/// One state, known by the input that it feeds.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Slot {
    pub input: String,
    pub dtype: DType,
    pub bytes: Range<usize>,
    /// What a variable starts as. Any other state starts as zeros.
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

/// All that must be known of a crowd to write one of its agents as bytes.
#[derive(Clone, Debug)]
pub(super) struct Format {
    pub fingerprint: Fingerprint,
    pub states: Vec<Span>,
    /// The inputs that components feed.
    pub inputs: Vec<Span>,
}

/// Some bytes that hold elements of one size.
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

/// What a crowd's agents share. It lasts for as long as any of them, or any snapshot, does.
#[derive(Debug)]
pub(super) struct Home {
    pub slots: Vec<Slot>,
    pub format: Format,
    /// Whether its memory is being given back, so that it keeps no spares.
    is_retired: AtomicBool,
    spares: Mutex<Spares>,
}

/// What no agent has at present.
#[derive(Debug, Default)]
struct Spares {
    buffers: Vec<BytesMut>,
    /// The part of the last block that hasn't been cut.
    block: BytesMut,
    /// How many buffers all blocks hold.
    made: usize,
    #[expect(clippy::vec_box, reason = "an agent takes the box itself")]
    progress: Vec<Box<Progress>>,
}

impl Home {
    pub fn new(slots: Vec<Slot>, format: Format) -> Self {
        let home = Self { slots, format, is_retired: false.into(), spares: Mutex::default() };
        // The first run to pause may come long after the crowd is warm.
        home.keep_progress(home.take_progress());
        home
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

    /// Makes room to take back the buffers of that many agents.
    pub fn reserve(&self, agents: usize) {
        if self.size() > 0 {
            self.spares().buffers.reserve(agents);
        }
    }

    /// An empty buffer with room for an agent's states.
    pub fn take_buffer(&self) -> BytesMut {
        let stride = self.size().next_multiple_of(ALIGNMENT);
        if stride == 0 {
            return BytesMut::new();
        }
        let spares = &mut *self.spares();
        spares.buffers.pop().unwrap_or_else(|| {
            if spares.block.capacity() < stride {
                let count = spares.made.min(BLOCK_BYTES / stride).max(1);
                (spares.block, spares.made) =
                    (BytesMut::with_capacity(count * stride), spares.made + count);
                spares.buffers.reserve(spares.made);
            }
            let rest = spares.block.split_off(stride);
            std::mem::replace(&mut spares.block, rest)
        })
    }

    pub fn keep_buffer(&self, mut buffer: BytesMut) {
        if self.size() > 0 && !self.is_retired() {
            buffer.clear();
            self.spares().buffers.push(buffer);
        }
    }

    /// The record of a run that has just begun, with room for its inputs.
    pub fn take_progress(&self) -> Box<Progress> {
        let new = || Box::new(Progress::new(Vec::with_capacity(self.input_size())));
        self.spares().progress.pop().unwrap_or_else(new)
    }

    pub fn keep_progress(&self, mut progress: Box<Progress>) {
        progress.inputs.clear();
        *progress = Progress::new(std::mem::take(&mut progress.inputs));
        self.spares().progress.push(progress);
    }

    /// Frees its spares, and gives a home like it. Agents that move there let go of its blocks.
    pub fn retire(&self) -> Self {
        self.is_retired.store(true, Relaxed);
        *self.spares() = Spares::default();
        Self::new(self.slots.clone(), self.format.clone())
    }

    pub fn is_retired(&self) -> bool {
        self.is_retired.load(Relaxed)
    }

    fn spares(&self) -> MutexGuard<'_, Spares> {
        self.spares.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
