//! A step's operands as slices.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ops::Range;

use bytemuck::Pod;
use nervure_tensor::{Block, RandomKey, Result};

use crate::{Operand, Place, Randomness, Step};

/// A pointer that may be sent between threads. Whoever makes one must see that its uses are safe.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Address(pub *mut u8);

// SAFETY: an address alone gives no access.
unsafe impl Send for Address {}
// SAFETY: as above.
unsafe impl Sync for Address {}

/// Where one tile's memory is.
pub(crate) struct Frame<'a> {
    pub arena: Address,
    pub inputs: &'a [Address],
    pub outputs: &'a [Address],
    pub first_row: usize,
    pub randomness: &'a Randomness,
}

impl Frame<'_> {
    /// Runs some chunks of a step that [form a block](crate::Partition::joinable), or all of it.
    ///
    /// # Safety
    ///
    /// The step's plan must fit the frame: the arena and each port must be as large as the plan
    /// says, and apart from each other. Only other parts of the same stage may use the frame meanwhile.
    #[inline]
    pub unsafe fn run(&self, step: &Step, chunks: Option<Range<usize>>) -> Result<()> {
        let chunks = chunks.as_ref().filter(|chunks| chunks.len() < step.chunks());
        (0..step.repeats)
            .try_for_each(|repeat| {
                step.kernel.run(&Io { frame: self, step, chunks, repeat, taken: Cell::new(0) })
            })
            .map_err(|error| error.at(&step.origin))
    }

    #[inline]
    fn address(&self, operand: &Operand, repeat: usize) -> *mut u8 {
        let block = match &operand.place {
            Place::Arena => self.arena.0,
            Place::Input(port) => self.inputs[*port].0,
            Place::Output(port) => self.outputs[*port].0,
            Place::Constant(tensor) => tensor.as_bytes().as_ptr().cast_mut(),
        };
        block.wrapping_add(operand.bytes.start + repeat * operand.stride)
    }
}

/// What a kernel reads and writes during one call.
pub struct Io<'a> {
    frame: &'a Frame<'a>,
    step: &'a Step,
    chunks: Option<&'a Range<usize>>,
    repeat: usize,
    taken: Cell<u64>,
}

impl<'a> Io<'a> {
    pub(crate) const MAX_OUTPUTS: usize = u64::BITS as usize;

    /// The input at `position`. Any input can be read as `u8`, and a `bool` one must be.
    #[inline]
    pub fn input<T: Pod>(&self, position: usize) -> &'a [T] {
        let operand = &self.step.inputs[position];
        // Even an empty slice must be aligned, since a kernel may cast it again.
        if operand.bytes.is_empty() {
            return bytemuck::cast_slice::<u64, _>(&[]);
        }
        let start = self.frame.address(operand, self.repeat);
        // SAFETY: `Plan::check` saw that it is in bounds and that this stage doesn't write it.
        bytemuck::cast_slice(unsafe { std::slice::from_raw_parts(start, operand.bytes.len()) })
    }

    /// The output at `position`, whose old contents are arbitrary. A step that has a partition
    /// takes its first output with [`Self::block`] instead.
    ///
    /// # Panics
    ///
    /// If the kernel has taken it already.
    #[inline]
    pub fn output<T: Pod>(&self, position: usize) -> &'a mut [T] {
        let (mut start, mut len) = self.take(position);
        if let Some(chunks) = self.chunks {
            assert!(position > 0, "a chunk has only a block of its step's result");
            let share = len / self.step.chunks();
            (start, len) = (start.wrapping_add(chunks.start * share), chunks.len() * share);
        }
        if len == 0 {
            return bytemuck::cast_slice_mut::<u64, _>(&mut []);
        }
        // SAFETY: `Plan::check` saw that it is in bounds and writable, and that no other step in
        // this stage touches it. Each chunk has its own share, which is handed out once.
        bytemuck::cast_slice_mut(unsafe { std::slice::from_raw_parts_mut(start, len) })
    }

    /// The rows and columns of the first output that this call must write. That is one chunk of the
    /// step's [`Partition`](crate::Partition), several adjacent ones, or all of the output.
    ///
    /// # Panics
    ///
    /// If the step has no partition, if that doesn't match the output, or on a second call.
    #[inline]
    pub fn block<T: Pod>(&self) -> Block<'a, T> {
        let partition = self.step.partition.expect("the step has a partition");
        let (start, len) = self.take(0);
        let (start, [height, width]) = (start.cast::<T>(), partition.size);
        let bytes = height.checked_mul(width).and_then(|len| len.checked_mul(size_of::<T>()));
        assert!(start.is_aligned() && bytes == Some(len));
        let ranges = self.chunks.map_or([0..height, 0..width], |chunks| partition.block(chunks));
        // SAFETY: as for `output`, and chunks don't overlap.
        unsafe { Block::from_raw(start, partition.size, ranges) }
    }

    #[inline]
    fn take(&self, position: usize) -> (*mut u8, usize) {
        let operand = &self.step.outputs[position];
        let taken = self.taken.replace(self.taken.get() | 1 << position);
        assert!(taken & 1 << position == 0, "a kernel took an output twice");
        (self.frame.address(operand, self.repeat), operand.bytes.len())
    }

    /// The random sequence of an operator for one row of this tile.
    #[inline]
    #[doc(hidden)]
    pub fn random_key(&self, operator: RandomKey, row: usize) -> RandomKey {
        self.frame.randomness.key(operator, self.frame.first_row + self.repeat + row)
    }
}
