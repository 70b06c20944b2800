//! Buffers and steps as lowering gives them, with sizes left open and no addresses.

use std::sync::Arc;

use crate::{Kernel, Place, Size, SizeList};

/// A block of memory. At most one step writes each of its bytes.
#[derive(Clone, Debug)]
pub struct Buffer {
    /// What it is part of.
    pub place: Place,
    /// Its size, unless it is scratch space, which its step sizes.
    pub bytes: Option<Size>,
    /// The size of one row, if it has been lifted, or else 0.
    pub row_bytes: usize,
}

/// Some elements of a buffer.
#[derive(Clone, Debug)]
pub struct Access {
    /// The buffer's position.
    pub buffer: usize,
    /// The bytes in an element.
    pub element_size: usize,
    /// The byte at which the first element starts.
    pub start: Size,
    /// The size of each axis.
    pub shape: SizeList,
    /// The distance in elements between neighbours along each axis.
    pub strides: SizeList,
}

/// A step whose operands are in buffers.
#[derive(Clone)]
pub struct DraftStep {
    /// The code.
    pub kernel: Box<dyn Kernel>,
    /// What it reads.
    pub inputs: Vec<Access>,
    /// What it writes. It is skipped while the first is empty.
    pub outputs: Vec<Access>,
    /// Any other sizes that its kernel is resized from.
    pub sizes: Vec<Size>,
    /// What it does, such as `gemm 1×8×128`.
    pub label: Arc<str>,
    /// The nodes that it came from, for errors and profiles.
    pub origin: Arc<str>,
    /// How often the kernel is called: once, or once for each row if it was written for one row.
    pub repeats: usize,
    /// Whether it only copies its one input to its one output, byte for byte.
    pub is_move: bool,
}

/// When a step runs.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// Its stage.
    pub stage: usize,
    /// Whether an output that has no rows needs it, so that it runs even when there are none.
    pub is_shared: bool,
}
