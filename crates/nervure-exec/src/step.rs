//! One call of a kernel, and the memory that it touches.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use nervure_tensor::{Result, Tensor};

use crate::{Grid, Io};

/// A step's code, with its sizes already resolved.
pub type Kernel = Box<dyn Fn(&Io<'_>) -> Result<()> + Send + Sync>;

/// A block of memory that steps refer to.
#[derive(Clone, Debug)]
pub enum Place {
    /// The run's own memory.
    Arena,
    /// The caller's input at this position.
    Input(usize),
    /// The caller's output at this position.
    Output(usize),
    /// Weights, shared by every plan and session.
    Constant(Arc<Tensor>),
}

/// Some bytes of a [`Place`].
#[derive(Clone, Debug)]
pub struct Operand {
    /// The block.
    pub place: Place,
    /// The bytes within it.
    pub bytes: Range<usize>,
    /// How far they move from one repeat of the step to the next.
    pub stride: usize,
}

/// One call of a kernel. Its operands are addresses, unless its plan is still being drafted.
pub struct Step<O = Operand> {
    /// The code.
    pub kernel: Kernel,
    /// What it reads.
    pub inputs: Vec<O>,
    /// What it writes, scratch space included.
    pub outputs: Vec<O>,
    /// What it does, such as `gemm 1×8×128`.
    pub label: String,
    /// The nodes that it came from, for errors and profiles.
    pub origin: Arc<str>,
    /// Roughly its cost, in multiply-adds.
    pub work: u64,
    /// Exactly how many multiply-adds it does, if it is a product or a convolution, or else 0.
    pub multiply_adds: u64,
    /// How its first output divides, if it does. Any others are scratch space, in a share for each cell.
    pub grid: Option<Grid>,
    /// How much of the grid is needed, if the rest is a margin.
    pub live: Option<Live>,
    /// How often the kernel is called: once, or once for each row if it was written for one row.
    pub repeats: usize,
    /// Whether it only copies its one input to its one output, byte for byte.
    pub is_move: bool,
}

/// The leading share of a grid's rows that a run needs: one of its lengths, out of `capacity`.
#[derive(Clone, Copy, Debug)]
pub struct Live {
    /// The length's position among the run's.
    pub length: usize,
    /// The length at which every row is needed.
    pub capacity: usize,
}

impl<O> Step<O> {
    /// A step that is called once, for all of its results, and does no products.
    pub fn new(label: String, origin: Arc<str>, work: u64, kernel: Kernel) -> Self {
        let (inputs, outputs, grid, live) = Default::default();
        Self {
            kernel,
            inputs,
            outputs,
            label,
            origin,
            work,
            multiply_adds: 0,
            grid,
            live,
            repeats: 1,
            is_move: false,
        }
    }

    /// The same step with other operands, and those that it had.
    pub fn exchange<P>(self, [inputs, outputs]: [Vec<P>; 2]) -> (Step<P>, [Vec<O>; 2]) {
        let Self {
            kernel, label, origin, work, multiply_adds, grid, live, repeats, is_move, ..
        } = self;
        let step = Step {
            kernel,
            inputs,
            outputs,
            label,
            origin,
            work,
            multiply_adds,
            grid,
            live,
            repeats,
            is_move,
        };
        (step, [self.inputs, self.outputs])
    }

    /// How many calls it may be divided into.
    pub(crate) fn cells(&self) -> usize {
        self.grid.filter(|_| self.repeats == 1).map_or(1, |grid| grid.count())
    }
}

impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.place {
            Place::Arena => write!(f, "arena[{:?}]", self.bytes),
            Place::Input(port) => write!(f, "in{port}[{:?}]", self.bytes),
            Place::Output(port) => write!(f, "out{port}[{:?}]", self.bytes),
            Place::Constant(tensor) => write!(f, "{}{:?}", tensor.dtype(), tensor.shape()),
        }
    }
}
