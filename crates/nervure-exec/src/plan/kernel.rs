//! A step's code: what it works out when sizes change, and what it does in each run.

use std::sync::Arc;

use nervure_tensor::{Result, Shape};
use smallvec::SmallVec;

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

/// What a step needs at some sizes.
#[derive(Clone, Copy, Debug)]
pub struct Needs {
    /// Its cost.
    pub work: Work,
    /// How its first output divides, if it does. The kernel then computes [`Io::block`].
    pub partition: Option<Partition>,
    /// The bytes of scratch space for each chunk. No smaller sizes may need more.
    pub scratch: usize,
}

impl Needs {
    /// Those of a step that is one call.
    pub fn whole(work: impl Into<Work>) -> Self {
        Self { work: work.into(), partition: None, scratch: 0 }
    }

    /// Those of a step that divides into chunks.
    pub fn divided(work: impl Into<Work>, partition: Partition) -> Self {
        Self { partition: Some(partition), ..Self::whole(work) }
    }

    /// Those of a step whose first output divides into rows of `width` elements.
    pub fn of_rows(shapes: &Shapes<'_>, width: usize, work: usize) -> Self {
        Self::divided(work, Partition::of_rows([shapes.output(0).elements() / width, width], work))
    }

    /// The same, with `len` elements of scratch space for each chunk.
    pub fn with_scratch<T>(self, len: usize) -> Self {
        Self { scratch: len.saturating_mul(size_of::<T>()), ..self }
    }
}

/// An operand's shape and strides at some sizes.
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

    /// The sizes of its last `N` axes.
    pub fn last<const N: usize>(&self) -> [usize; N] {
        *self.shape.last_chunk().expect("lowering gave it that many axes")
    }
}

/// What a step is resized from.
#[derive(Clone, Copy)]
pub struct Shapes<'a> {
    pub(crate) values: &'a [i64],
    /// Each operand's sizes, and then its strides.
    pub(crate) inputs: &'a [crate::plan::open::OpenOperand],
    pub(crate) outputs: &'a [crate::plan::open::OpenOperand],
    pub(crate) sizes: &'a [Slot],
    pub(crate) is_open: bool,
}

impl Shapes<'_> {
    /// The input at `position`.
    pub fn input(&self, position: usize) -> Geometry {
        self.inputs[position].geometry(self.values)
    }

    /// Every input.
    pub fn inputs(&self) -> impl ExactSizeIterator<Item = Geometry> + Clone {
        self.inputs.iter().map(|input| input.geometry(self.values))
    }

    /// The output at `position`.
    pub fn output(&self, position: usize) -> Geometry {
        self.outputs[position].geometry(self.values)
    }

    /// The other sizes that the step asked for.
    pub fn sizes(&self) -> impl ExactSizeIterator<Item = i64> + Clone {
        self.sizes.iter().map(|slot| slot.get(self.values))
    }

    /// One of those.
    pub fn size(&self, position: usize) -> i64 {
        self.sizes[position].get(self.values)
    }

    /// Whether the step may be resized again, so that it should make room for smaller sizes now.
    pub fn is_open(&self) -> bool {
        self.is_open
    }
}

/// A step's code, with what it has worked out for the sizes in hand.
pub trait Kernel: Send + Sync {
    /// The same code, with nothing worked out yet.
    fn fresh(&self) -> Box<dyn Kernel>;

    /// Takes new sizes. It may allocate only if they are larger than before.
    fn resize(&mut self, shapes: &Shapes<'_>) -> Result<Needs>;

    /// Computes the results.
    fn run(&self, io: &Io<'_>) -> Result<()>;
}

impl Clone for Box<dyn Kernel> {
    fn clone(&self) -> Self {
        self.fresh()
    }
}

/// A kernel from its two phases. `resize` is given its last state, whose memory it can reuse.
pub fn kernel<S: Send + Sync + 'static>(
    resize: impl Fn(&Shapes<'_>, Option<S>) -> Result<(S, Needs)> + Send + Sync + 'static,
    run: impl Fn(&S, &Io<'_>) -> Result<()> + Send + Sync + 'static,
) -> Box<dyn Kernel> {
    Box::new(Phases { code: Arc::new((resize, run)), state: None })
}

struct Phases<S, Resize, Run> {
    code: Arc<(Resize, Run)>,
    state: Option<S>,
}

impl<S, Resize, Run> Kernel for Phases<S, Resize, Run>
where
    S: Send + Sync + 'static,
    Resize: Fn(&Shapes<'_>, Option<S>) -> Result<(S, Needs)> + Send + Sync + 'static,
    Run: Fn(&S, &Io<'_>) -> Result<()> + Send + Sync + 'static,
{
    fn fresh(&self) -> Box<dyn Kernel> {
        Box::new(Self { code: self.code.clone(), state: None })
    }

    fn resize(&mut self, shapes: &Shapes<'_>) -> Result<Needs> {
        let (state, needs) = (self.code.0)(shapes, self.state.take())?;
        self.state = Some(state);
        Ok(needs)
    }

    fn run(&self, io: &Io<'_>) -> Result<()> {
        (self.code.1)(self.state.as_ref().expect("a step is resized before it runs"), io)
    }
}
