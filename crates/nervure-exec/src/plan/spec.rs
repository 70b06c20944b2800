//! Buffers and steps as lowering gives them, with sizes left open and no addresses.

use std::sync::Arc;

use nervure_tensor::NodeLabel;

use crate::{Kernel, Place, Size, SizeList, View};

slotmap::new_key_type! {
    /// A buffer of a plan that is being built.
    pub struct BufferId;
}

/// A block of memory. At most one step writes each of its bytes.
#[derive(Clone, Debug)]
pub struct Buffer {
    /// Where the buffer lives.
    pub place: Place,
    /// Its size in bytes. Scratch space has none, since its step chooses that.
    pub bytes: Option<Size>,
    /// The size of one row, if it has been lifted, or else 0.
    pub row_bytes: usize,
}

/// The strided elements of a buffer that a step reads or writes.
#[derive(Clone, Debug)]
pub struct Access {
    /// The buffer.
    pub buffer: BufferId,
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
pub struct StepSpec {
    /// The code.
    pub kernel: Box<dyn Kernel>,
    /// What it reads.
    pub inputs: Vec<Access>,
    /// What it writes. The step is skipped in runs in which the first of these is empty.
    pub outputs: Vec<Access>,
    /// The extra sizes that its kernel reads when it is resized.
    pub sizes: Vec<Size>,
    /// What it does, such as `gemm 1×8×128`.
    pub label: Arc<str>,
    /// The nodes that it came from, for errors and profiles.
    pub origin: NodeLabel,
    /// How often the kernel is called: once, or once for each row of a lifted plan.
    pub repeats: usize,
    /// Whether it only copies its one input to its one output, byte for byte.
    pub is_move: bool,
}

impl StepSpec {
    /// A step that calls a kernel once.
    pub fn new<'a>(
        label: Arc<str>,
        origin: NodeLabel,
        inputs: &mut dyn Iterator<Item = &'a View>,
        outputs: &mut dyn Iterator<Item = &'a View>,
        kernel: Box<dyn Kernel>,
    ) -> Self {
        let inputs = inputs.map(View::access).collect();
        let outputs = outputs.map(View::access).collect();
        let sizes = Vec::new();
        Self { kernel, inputs, outputs, sizes, label, origin, repeats: 1, is_move: false }
    }

    pub(crate) fn accesses(&self) -> impl Iterator<Item = &Access> {
        self.inputs.iter().chain(&self.outputs)
    }
}

impl Access {
    /// Whether its elements, which must be dense, are all of its buffer in every run.
    pub fn covers(&self, buffer: &Buffer) -> bool {
        self.start == 0
            && buffer.bytes == Some(self.shape.iter().product::<Size>() * self.element_size)
    }
}

/// When a step runs.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// Its stage.
    pub stage: usize,
    /// Whether an output that has no rows needs it, so that it runs even when there are none.
    pub is_shared: bool,
}
