//! A step's operands as slices.

#![allow(unsafe_code)]

use std::cell::Cell;

use bytemuck::Pod;
use nervure_kernels::random::Key;
use nervure_tensor::Result;

use crate::{Operand, Place, Randomness, Step};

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
}

impl Frame<'_> {
    /// Runs a step.
    ///
    /// # Safety
    ///
    /// The step's plan must fit the frame: the arena and each port must be as large as the plan
    /// says, and apart from each other. Only steps of the same stage may use the frame meanwhile.
    #[inline]
    pub unsafe fn run(&self, step: &Step) -> Result<()> {
        let io = Io { frame: self, step, taken: Cell::new(0) };
        (step.kernel)(&io).map_err(|error| error.context(&step.origin))
    }

    #[inline]
    fn address(&self, operand: &Operand) -> *mut u8 {
        let block = match &operand.place {
            Place::Arena => self.arena.0,
            Place::Input(port) => self.inputs[*port].0,
            Place::Output(port) => self.outputs[*port].0,
            Place::Constant(tensor) => tensor.as_bytes().as_ptr().cast_mut(),
        };
        block.wrapping_add(operand.bytes.start)
    }
}

/// What a kernel reads and writes during one call.
pub struct Io<'a> {
    frame: &'a Frame<'a>,
    step: &'a Step,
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
        let bytes =
            unsafe { std::slice::from_raw_parts(self.frame.address(operand), operand.bytes.len()) };
        bytemuck::cast_slice(bytes)
    }

    /// The output at `position`, whose old contents are arbitrary.
    ///
    /// # Panics
    ///
    /// If the kernel has taken it already.
    #[inline]
    pub fn output<T: Pod>(&self, position: usize) -> &'a mut [T] {
        let operand = &self.step.outputs[position];
        let taken = self.taken.replace(self.taken.get() | 1 << position);
        assert!(taken & 1 << position == 0, "a kernel took an output twice");
        if operand.bytes.is_empty() {
            return bytemuck::cast_slice_mut::<u64, _>(&mut []);
        }
        // SAFETY: `Plan::new` checked that it is in bounds and writable, and that nothing else in
        // this stage touches it. It is handed out once.
        let bytes = unsafe {
            std::slice::from_raw_parts_mut(self.frame.address(operand), operand.bytes.len())
        };
        bytemuck::cast_slice_mut(bytes)
    }

    /// The random sequence of an operator for one row of this tile.
    #[inline]
    pub fn random_key(&self, operator: Key, row: usize) -> Key {
        self.frame.randomness.key(operator, self.frame.first_row + row)
    }
}
