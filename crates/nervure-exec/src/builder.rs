//! Building a plan: steps in order, over buffers that have no addresses yet.

mod folding;
mod lifting;
mod moves;
mod stages;
mod state;
mod view;

use std::sync::Arc;

use nervure_tensor::{DType, NodeLabel, Result, Shape, Tensor};
use slotmap::SlotMap;
pub use state::KeptState;
pub use view::{AsSizes, Sizes, View};

use self::state::StateBuffer;
use crate::plan::spec::{Buffer, BufferId};
use crate::{Kernel, Place, Size, SizeList, StepSpec};

slotmap::new_key_type! {
    struct StepId;
}

/// Makes the kernel that copies strided elements of some size to a dense output.
pub type CopyKernel = fn(usize) -> Box<dyn Kernel>;

/// What lowering has made so far. Its optimisations remove steps and buffers again.
pub struct PlanBuilder {
    buffers: SlotMap<BufferId, Buffer>,
    steps: SlotMap<StepId, StepSpec>,
    /// Each step comes after those that it reads from. One that has been removed is skipped.
    order: Vec<StepId>,
    copy_kernel: CopyKernel,
    /// The rows in a tile.
    pub tile_rows: Size,
    /// The rows that a graph for one row is lifted to, or 1.
    lifted_rows: usize,
    /// Whether new steps differ from row to row, whatever they read.
    pub is_for_each_row: bool,
    states: Vec<StateBuffer>,
}

impl PlanBuilder {
    /// An empty plan for tiles of `tile_rows` rows.
    pub fn new(copy_kernel: CopyKernel, tile_rows: Size) -> Self {
        let (buffers, steps, order, states) = Default::default();
        Self {
            buffers,
            steps,
            order,
            copy_kernel,
            tile_rows,
            lifted_rows: 1,
            is_for_each_row: false,
            states,
        }
    }

    /// An empty plan for `rows` rows of a graph that was written for one.
    pub fn lifted(copy_kernel: CopyKernel, rows: usize) -> Self {
        Self { lifted_rows: rows, ..Self::new(copy_kernel, Size::ONE) }
    }

    /// The caller's input at `port`.
    pub fn input(&mut self, port: usize, dtype: DType, dims: SizeList) -> Result<View> {
        self.buffer(Place::Input(port), dtype, dims).inspect(|view| self.lift(view.buffer))
    }

    /// Delivers a view as the caller's output at `port`: in place if it can be, or else by a copy.
    pub fn output(&mut self, port: usize, mut view: View) -> Result<()> {
        let Buffer { place, bytes, row_bytes } = &self.buffers[view.buffer];
        let whole = if self.lifted_rows > 1 { Some((*row_bytes).into()) } else { bytes.clone() };
        let is_whole = view.offset == 0 && Some(view.count() * view.dtype().size()) == whole;
        if !matches!(place, Place::Arena) || !view.is_dense() || !is_whole || view.is_empty() {
            self.is_for_each_row = true;
            view = self.copy(&view, &NodeLabel::text(format_args!("output {port}")))?;
        }
        self.buffers[view.buffer].place = Place::Output(port);
        Ok(())
    }

    /// A new dense buffer.
    pub fn buffer(&mut self, place: Place, dtype: DType, dims: SizeList) -> Result<View> {
        Shape::collect(dims.iter().map(|size| Ok(size.example().max(0) as usize)))?;
        let bytes = Some(dims.iter().product::<Size>() * dtype.size());
        Ok(View::whole(self.buffers.insert(Buffer { place, bytes, row_bytes: 0 }), dtype, dims))
    }

    /// Scratch space, which its step sizes.
    pub fn scratch(&mut self) -> View {
        let buffer = self.buffers.insert(Buffer { place: Place::Arena, bytes: None, row_bytes: 0 });
        View::whole(buffer, DType::U8, SizeList::new())
    }

    /// A view of a value.
    pub fn constant(&mut self, value: Arc<Tensor>) -> Result<View> {
        self.buffer(Place::Constant(value.clone()), value.dtype(), value.shape().to_sizes())
    }

    /// Stands for a deferred constant, in a plan that is only surveyed. No plan that runs accepts it.
    pub fn placeholder(&mut self, dtype: DType, shape: &[usize]) -> Result<View> {
        self.buffer(Place::Input(usize::MAX), dtype, shape.to_sizes())
    }

    /// The whole of the constant that a view is a part of, if it is one.
    pub fn constant_behind(&self, view: &View) -> Option<&Tensor> {
        if let Place::Constant(value) = &self.buffers[view.buffer].place {
            Some(value)
        } else {
            None
        }
    }

    /// Copies a view to a new dense buffer.
    pub fn copy(&mut self, source: &View, origin: &NodeLabel) -> Result<View> {
        if self.is_lifted(source) {
            let (sources, rows) = self.show_rows(std::slice::from_ref(source));
            let target = self.copy(&sources[0], origin);
            return self.hide_rows(target, rows);
        }
        let target = self.buffer(Place::Arena, source.dtype(), source.dims().into())?;
        self.copy_into(source, &target, origin);
        Ok(target)
    }

    /// Copies to a dense view.
    pub fn copy_into(&mut self, source: &View, target: &View, origin: &NodeLabel) {
        let kernel = (self.copy_kernel)(source.dtype().size());
        let step = StepSpec::new(
            "copy".into(),
            origin.clone(),
            &mut [source].into_iter(),
            &mut [target].into_iter(),
            kernel,
        );
        self.push(StepSpec { is_move: source.is_dense(), ..step });
    }

    /// Adds a step, unless it never writes anything.
    pub fn push(&mut self, mut step: StepSpec) {
        if step.outputs.first().is_some_and(|result| !result.shape.contains(&Size::ZERO)) {
            self.repeat(&mut step);
            self.order.push(self.steps.insert(step));
        }
    }

    /// How many steps have been added, which [`Self::fold_steps_from`] takes.
    pub fn steps_added(&self) -> usize {
        self.order.len()
    }

    fn steps_from(
        &self,
        first: usize,
    ) -> impl DoubleEndedIterator<Item = (StepId, &StepSpec)> + Clone {
        self.order[first..].iter().filter_map(|&id| Some((id, self.steps.get(id)?)))
    }
}
