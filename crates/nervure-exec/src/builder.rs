//! Building a plan: steps in order, over buffers that have no addresses yet.

mod folding;
mod lifting;
mod moves;
mod stages;
mod state;
mod view;

use std::sync::Arc;

use nervure_tensor::{DType, NodeLabel, Result, Shape, Tensor};
use slotmap::{SecondaryMap, SlotMap};
pub use state::InPlaceState;
pub use view::{AsSizes, Sizes, View};

use self::state::StateBuffer;
use crate::plan::spec::{Buffer, BufferId};
use crate::{Kernel, Place, Size, SizeList, StepSpec};

slotmap::new_key_type! {
    struct StepId;
}

/// Makes a kernel that copies strided elements, of a size in bytes, to a dense output.
pub type CopyKernel = Box<dyn Fn(usize) -> Box<dyn Kernel>>;

/// The steps and buffers that lowering has added so far. Its optimisations may remove some again.
pub struct PlanBuilder {
    buffers: SlotMap<BufferId, Buffer>,
    steps: SlotMap<StepId, StepSpec>,
    /// Each step comes after those that it reads from. One that has been removed is skipped.
    order: Vec<StepId>,
    copy_kernel: CopyKernel,
    /// The number of rows in a tile.
    pub tile_rows: Size,
    /// The number of rows that a batch-1 graph is lifted to, or 1 if it isn't lifted.
    lifted_rows: usize,
    /// Whether new steps are repeated for each lifted row, even if their inputs are the same.
    pub is_for_each_row: bool,
    states: Vec<StateBuffer>,
    /// The buffers that steps have written from what depends on an input.
    varying: SecondaryMap<BufferId, ()>,
}

impl PlanBuilder {
    /// An empty plan for tiles of `tile_rows` rows.
    pub fn new(copy_kernel: CopyKernel, tile_rows: Size) -> Self {
        Self {
            buffers: SlotMap::with_key(),
            steps: SlotMap::with_key(),
            order: Vec::new(),
            copy_kernel,
            tile_rows,
            lifted_rows: 1,
            is_for_each_row: false,
            states: Vec::new(),
            varying: SecondaryMap::new(),
        }
    }

    /// An empty plan for `rows` rows of a graph that was written for one.
    pub fn lifted(copy_kernel: CopyKernel, rows: usize) -> Self {
        Self { lifted_rows: rows, ..Self::new(copy_kernel, Size::ONE) }
    }

    /// Adds a buffer for the caller's input at `port`.
    pub fn input(&mut self, port: usize, dtype: DType, dims: SizeList) -> Result<View> {
        self.buffer(Place::Input(port), dtype, dims).inspect(|view| self.lift(view.buffer))
    }

    /// Makes a view the caller's output at `port`. It is copied unless it is a whole arena buffer.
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

    /// Adds a scratch buffer, whose size its step chooses when it is resized.
    pub fn scratch(&mut self) -> View {
        let buffer = self.buffers.insert(Buffer { place: Place::Arena, bytes: None, row_bytes: 0 });
        View::whole(buffer, DType::U8, SizeList::new())
    }

    /// Adds a buffer that holds a constant.
    pub fn constant(&mut self, value: Arc<Tensor>) -> Result<View> {
        self.buffer(Place::Constant(value.clone()), value.dtype(), value.shape().to_sizes())
    }

    /// Adds a placeholder for a deferred constant, in a dry run. A plan that has one can't be run.
    pub fn placeholder(&mut self, dtype: DType, shape: &[usize]) -> Result<View> {
        self.buffer(Place::Input(usize::MAX), dtype, shape.to_sizes())
    }

    /// The constant tensor that a view points into, if it points into one.
    pub fn constant_behind(&self, view: &View) -> Option<&Tensor> {
        match &self.buffers[view.buffer].place {
            Place::Constant(value) => Some(value),
            _ => None,
        }
    }

    /// Whether a view's elements depend on those of an input. If not, they are constant, or would
    /// be if every step had been folded.
    pub fn varies(&self, view: &View) -> bool {
        self.buffer_varies(view.buffer)
    }

    fn buffer_varies(&self, buffer: BufferId) -> bool {
        matches!(self.buffers[buffer].place, Place::Input(_) | Place::Output(_))
            || self.varying.contains_key(buffer)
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

    /// Adds a step that copies `source` to `target`, which must be dense.
    pub fn copy_into(&mut self, source: &View, target: &View, origin: &NodeLabel) {
        let kernel = (self.copy_kernel)(source.dtype().size());
        let (inputs, outputs) = (&mut [source].into_iter(), &mut [target].into_iter());
        let step = StepSpec::new("copy".into(), origin.clone(), inputs, outputs, kernel);
        self.push(StepSpec { is_move: source.is_dense(), ..step });
    }

    /// Adds a step, unless its result is empty in every run.
    pub fn push(&mut self, mut step: StepSpec) {
        if step.inputs.iter().any(|input| self.buffer_varies(input.buffer)) {
            self.varying.extend(step.outputs.iter().map(|output| (output.buffer, ())));
        }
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
