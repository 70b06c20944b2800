//! A step's code, in two phases: `resize` when sizes change, and `run` in every run.

use std::sync::Arc;

use nervure_tensor::{Result, Shape};
use smallvec::SmallVec;

use crate::plan::open::OpenOperand;
use crate::{Io, Partition, Slot};

/// What a step costs, which decides whether it is worth a thread. A bare number is a rough one.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Work {
    /// About as much as this many multiply-adds.
    Roughly(usize),
    /// Exactly this many multiply-adds, which a profile reports.
    Products(usize),
    /// About as much as this many multiply-adds for each element of its first output.
    PerElement(usize),
}

impl From<usize> for Work {
    fn from(work: usize) -> Self {
        Self::Roughly(work)
    }
}

/// What a step's `resize` tells the executor: the cost, the partition and the scratch space.
#[derive(Clone, Copy, Debug)]
pub struct Needs {
    /// The cost of the whole step at these sizes.
    pub work: Work,
    /// How the first output is cut into chunks, if it is. The step's `run` is then called for each
    /// chunk, perhaps on several threads at once, and must write only its [`Io::block`].
    pub partition: Option<Partition>,
    /// The bytes of scratch space for each chunk. This must not grow when the sizes shrink.
    pub scratch: usize,
}

impl Needs {
    /// The needs of a step that runs as a single call, with no scratch space.
    pub fn whole(work: impl Into<Work>) -> Self {
        Self { work: work.into(), partition: None, scratch: 0 }
    }

    /// The needs of a step whose chunks can be spread over threads and frames.
    pub fn divided(work: impl Into<Work>, partition: Partition) -> Self {
        Self { partition: Some(partition), ..Self::whole(work) }
    }

    /// The needs of a step that can compute each row of its first output separately. A row has
    /// `width` elements, and `work` is the cost of the whole step in multiply-adds.
    pub fn of_rows(shapes: &Shapes<'_>, width: usize, work: usize) -> Self {
        Self::divided(work, Partition::of_rows([shapes.output(0).elements() / width, width], work))
    }

    /// Asks for `len` elements of scratch space for each chunk. The step's last output must be a
    /// view from `Lowering::scratch`, and `run` gets its chunk's share from [`Io::output`].
    pub fn with_scratch<T>(self, len: usize) -> Self {
        Self { scratch: len.saturating_mul(size_of::<T>()), ..self }
    }
}

/// An operand's shape and strides as plain numbers, for the sizes of the coming run.
#[derive(Clone, Debug)]
pub struct Geometry {
    /// The size of each axis.
    pub shape: SmallVec<[usize; Shape::MAX_RANK]>,
    /// The distance in elements between neighbours along each axis.
    pub strides: SmallVec<[isize; Shape::MAX_RANK]>,
}

impl Geometry {
    /// The number of elements.
    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// The sizes of the last `N` axes. It panics if there are fewer.
    pub fn last<const N: usize>(&self) -> [usize; N] {
        *self.shape.last_chunk().expect("lowering gave it that many axes")
    }
}

/// The shapes of a step's operands in the coming run, which its `resize` is given. Operands are
/// numbered in the order that the step listed them.
#[derive(Clone, Copy)]
pub struct Shapes<'a> {
    pub(crate) values: &'a [i64],
    pub(crate) inputs: &'a [OpenOperand],
    pub(crate) outputs: &'a [OpenOperand],
    pub(crate) sizes: &'a [Slot],
    pub(crate) is_open: bool,
}

impl Shapes<'_> {
    /// The shape and strides of the input at `position`.
    pub fn input(&self, position: usize) -> Geometry {
        self.inputs[position].geometry(self.values)
    }

    /// The shape and strides of each input.
    pub fn inputs(&self) -> impl ExactSizeIterator<Item = Geometry> + Clone {
        self.inputs.iter().map(|input| input.geometry(self.values))
    }

    /// The shape and strides of the output at `position`.
    pub fn output(&self, position: usize) -> Geometry {
        self.outputs[position].geometry(self.values)
    }

    /// The values of the extra sizes that were given to `Lowering::open_step`.
    pub fn sizes(&self) -> impl ExactSizeIterator<Item = i64> + Clone {
        self.sizes.iter().map(|slot| slot.get(self.values))
    }

    /// The value of the extra size at `position`.
    pub fn size(&self, position: usize) -> i64 {
        self.sizes[position].get(self.values)
    }

    /// Whether the step may be resized again. If so, it should allocate now what smaller sizes
    /// need.
    pub fn is_open(&self) -> bool {
        self.is_open
    }
}

/// A step's code, with the state that it has prepared for the current sizes.
pub trait Kernel: Send + Sync {
    /// A kernel with the same code, which has yet to be resized.
    fn fresh(&self) -> Box<dyn Kernel>;

    /// Prepares for new sizes. It may allocate only if they are larger than before.
    fn resize(&mut self, shapes: &Shapes<'_>) -> Result<Needs>;

    /// Computes the results.
    fn run(&self, io: &Io<'_>) -> Result<()>;
}

impl Clone for Box<dyn Kernel> {
    fn clone(&self) -> Self {
        self.fresh()
    }
}

/// Makes a kernel of two closures. `resize` gets its last state, so that it can reuse the memory.
pub fn kernel<S: Send + Sync + 'static>(
    resize: impl Fn(&Shapes<'_>, Option<S>) -> Result<(S, Needs)> + Send + Sync + 'static,
    run: impl Fn(&S, &Io<'_>) -> Result<()> + Send + Sync + 'static,
) -> Box<dyn Kernel> {
    Box::new(ClosureKernel { code: Arc::new((resize, run)), state: None })
}

struct ClosureKernel<S, Resize, Run> {
    code: Arc<(Resize, Run)>,
    state: Option<S>,
}

impl<S, Resize, Run> Kernel for ClosureKernel<S, Resize, Run>
where
    S: Send + Sync + 'static,
    Resize: Fn(&Shapes<'_>, Option<S>) -> Result<(S, Needs)> + Send + Sync + 'static,
    Run: Fn(&S, &Io<'_>) -> Result<()> + Send + Sync + 'static,
{
    fn fresh(&self) -> Box<dyn Kernel> {
        Box::new(Self { code: self.code.clone(), state: None })
    }

    fn resize(&mut self, shapes: &Shapes<'_>) -> Result<Needs> {
        let (resize, _) = &*self.code;
        let (state, needs) = resize(shapes, self.state.take())?;
        self.state = Some(state);
        Ok(needs)
    }

    fn run(&self, io: &Io<'_>) -> Result<()> {
        let (_, run) = &*self.code;
        run(self.state.as_ref().expect("a step is resized before it runs"), io)
    }
}
