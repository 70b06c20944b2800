//! A step's operands as slices.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ops::Range;

use bytemuck::Pod;
use nervure_kernels::Block;
use nervure_kernels::random::Key;
use nervure_tensor::Result;

use crate::{Live, Operand, Place, Randomness, Step};

/// An address that may cross threads. Whoever makes one answers for how it is used.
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
    pub lengths: &'a [usize],
}

impl Frame<'_> {
    /// Runs one cell of a step, or all of it.
    ///
    /// # Safety
    ///
    /// The step's plan must fit the frame: the arena and each port must be as large as the plan
    /// says, and apart from each other. Only other parts of the same stage may use the frame meanwhile.
    #[inline]
    pub unsafe fn run(&self, step: &Step, cell: Option<usize>) -> Result<()> {
        let cell = cell.filter(|_| step.cells() > 1);
        (0..step.repeats)
            .try_for_each(|repeat| {
                (step.kernel)(&Io { frame: self, step, cell, repeat, taken: Cell::new(0) })
            })
            .map_err(|error| error.context(&step.origin))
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

impl Step {
    /// Runs a step that reads only constants, whose outputs are the whole of ports 0, 1 and so on.
    ///
    /// # Panics
    ///
    /// If it has other operands, or repeats.
    pub fn run_alone(&self, outputs: &mut [&mut [u8]]) -> Result<()> {
        let is_constant = |Operand { place, bytes, .. }: &Operand| matches!(place, Place::Constant(value) if value.as_bytes().get(bytes.clone()).is_some());
        let is_port = |(port, Operand { place, bytes, .. }): (usize, &Operand)| {
            matches!(place, Place::Output(own) if *own == port)
                && *bytes == (0..outputs[port].len())
        };
        assert!(
            self.inputs.iter().all(is_constant) && self.outputs.iter().enumerate().all(is_port)
        );
        assert!(self.repeats == 1 && outputs.len() <= Io::MAX_OUTPUTS);
        let frame = Frame {
            arena: Address(std::ptr::null_mut()),
            inputs: &[],
            outputs: &Vec::from_iter(outputs.iter_mut().map(|bytes| Address(bytes.as_mut_ptr()))),
            first_row: 0,
            randomness: &Randomness::default(),
            lengths: &[],
        };
        // SAFETY: every operand was just checked, and the outputs are borrowed exclusively.
        nervure_kernels::in_default_float_mode(|| unsafe { frame.run(self, None) })
    }
}

/// What a kernel reads and writes during one call.
pub struct Io<'a> {
    frame: &'a Frame<'a>,
    step: &'a Step,
    cell: Option<usize>,
    repeat: usize,
    taken: Cell<u64>,
}

impl<'a> Io<'a> {
    pub(crate) const MAX_OUTPUTS: usize = u64::BITS as usize;

    /// The input at `position`. Any input can be read as `u8`, and a `bool` one must be.
    #[inline]
    pub fn input<T: Pod>(&self, position: usize) -> &'a [T] {
        let operand = &self.step.inputs[position];
        // Even no bytes must be aligned, since a kernel may cast them again.
        if operand.bytes.is_empty() {
            return bytemuck::cast_slice::<u64, _>(&[]);
        }
        // SAFETY: `Plan::new` checked that it is in bounds and that this stage doesn't write it.
        let bytes = unsafe {
            std::slice::from_raw_parts(
                self.frame.address(operand, self.repeat),
                operand.bytes.len(),
            )
        };
        bytemuck::cast_slice(bytes)
    }

    /// The output at `position`, whose old contents are arbitrary.
    ///
    /// # Panics
    ///
    /// If the kernel has taken it already.
    #[inline]
    pub fn output<T: Pod>(&self, position: usize) -> &'a mut [T] {
        let (mut start, mut len) = self.take(position);
        if let Some(cell) = self.cell {
            assert!(position > 0, "a cell has only a block of its step's result");
            len /= self.step.cells();
            start = start.wrapping_add(cell * len);
        }
        if len == 0 {
            return bytemuck::cast_slice_mut::<u64, _>(&mut []);
        }
        // SAFETY: `Plan::new` checked that it is in bounds and writable, and that no other step in
        // this stage touches it. Each cell has its own share, which is handed out once.
        bytemuck::cast_slice_mut(unsafe { std::slice::from_raw_parts_mut(start, len) })
    }

    /// What this call is to compute of the first output, for a step that has a grid.
    #[doc(hidden)]
    #[inline]
    pub fn block<T: Pod>(&self) -> Block<'a, T> {
        let (grid, (start, len)) = (self.step.grid.expect("the step has a grid"), self.take(0));
        let (start, [height, width]) = (start.cast::<T>(), grid.size);
        let bytes = height.checked_mul(width).and_then(|len| len.checked_mul(size_of::<T>()));
        assert!(start.is_aligned() && bytes == Some(len));
        let mut ranges = self.cell.map_or([0..height, 0..width], |cell| grid.cell(cell));
        if let Some(Live { length, capacity }) = self.step.live {
            let needed = (height as u128 * self.length(length) as u128).div_ceil(capacity as u128);
            let Range { start, end } = ranges[0];
            ranges[0].end = (needed as usize).clamp(start, end);
        }
        // SAFETY: as for `output`, and cells don't overlap.
        unsafe { Block::from_raw(start, grid.size, ranges) }
    }

    #[inline]
    fn take(&self, position: usize) -> (*mut u8, usize) {
        let operand = &self.step.outputs[position];
        let taken = self.taken.replace(self.taken.get() | 1 << position);
        assert!(taken & 1 << position == 0, "a kernel took an output twice");
        (self.frame.address(operand, self.repeat), operand.bytes.len())
    }

    /// One of the run's sizes that depend on data.
    #[doc(hidden)]
    #[inline]
    pub fn length(&self, position: usize) -> usize {
        self.frame.lengths[position]
    }

    /// The random sequence of an operator for one row of this tile.
    #[inline]
    #[doc(hidden)]
    pub fn random_key(&self, operator: Key, row: usize) -> Key {
        self.frame.randomness.key(operator, self.frame.first_row + self.repeat + row)
    }
}
