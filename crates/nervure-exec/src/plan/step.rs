//! One call of a kernel, and the memory that it touches.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use nervure_tensor::{NodeLabel, Tensor};
use smallvec::SmallVec;

use crate::{Kernel, Partition};

/// A block of memory that steps refer to.
#[derive(Clone, Debug)]
pub enum Place {
    /// The run's working memory.
    Arena,
    /// The caller's input at this position.
    Input(usize),
    /// The caller's output at this position.
    Output(usize),
    /// Weights, shared by every plan and session.
    Constant(Arc<Tensor>),
}

/// A range of bytes in a [`Place`].
#[derive(Clone, Debug)]
pub struct Operand {
    /// The block.
    pub place: Place,
    /// The bytes within it.
    pub bytes: Range<usize>,
    /// How many bytes the range moves by from one repeat of the step to the next.
    pub stride: usize,
}

/// One call of a kernel, at some sizes.
pub struct Step {
    pub(crate) kernel: Box<dyn Kernel>,
    pub(crate) inputs: Vec<Operand>,
    /// Its results, and then its scratch space.
    pub(crate) outputs: Vec<Operand>,
    /// What it does, such as `gemm 1×8×128`.
    pub label: Arc<str>,
    /// The nodes that it came from, for errors and profiles.
    pub origin: NodeLabel,
    /// The current shape of its first result, for profiles.
    pub shape: SmallVec<[usize; 4]>,
    /// Roughly its cost, in multiply-adds.
    pub work: u64,
    /// Exactly how many multiply-adds it does if it is a GEMM or a convolution, or else 0.
    pub multiply_adds: u64,
    /// How its first output is cut into chunks. Each chunk gets an equal share of any other output.
    pub(crate) partition: Option<Partition>,
    /// How often the kernel is called: 0 if the result is empty, or else 1, or once a row if
    /// lifted.
    pub(crate) repeats: usize,
    /// Whether its operands have their ranges for its current sizes.
    pub(crate) is_placed: bool,
    /// Whether those have passed the plan's check, and use no port, whose size may have changed since.
    pub(crate) is_checked: bool,
}

impl Step {
    /// The number of parts that it is scheduled as.
    pub(crate) fn chunks(&self) -> usize {
        self.partition
            .filter(|_| self.repeats == 1)
            .map_or(self.repeats.min(1), |partition| partition.count())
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
