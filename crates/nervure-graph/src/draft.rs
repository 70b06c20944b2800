//! A plan in the making: steps in order, over buffers that have no addresses yet.

mod lifting;
mod moves;
mod settling;
mod state;

use std::sync::Arc;

use bevy_ecs::entity::EntityHashMap;
use bevy_ecs::prelude::*;
use nervure_exec::draft::{Access, Buffer, DraftStep};
use nervure_exec::{Grid, Kernel, Needs, Place, Shapes, Size, SizeList, kernel};
use nervure_kernels::walk::Walk;
use nervure_kernels::{Isa, copy};
use nervure_tensor::{DType, Result, Shape, Tensor, error};
pub use state::KeptState;

use self::state::StateBuffer;
use crate::{AsSizes, Constant, Graph, Id, Lowering, OpId, Sizes, TensorId, View};

/// A position among a draft's buffers.
pub type BufferId = usize;

/// What lowering has made so far.
#[derive(Resource)]
pub struct Draft {
    /// Every buffer.
    pub buffers: Vec<Buffer>,
    /// Every step, each after those that it reads from.
    pub steps: Vec<DraftStep>,
    pub(crate) isa: Isa,
    pub(crate) tile_rows: Size,
    /// The rows that a graph for one row is lifted to, or 1.
    lifted_rows: usize,
    /// Whether new steps differ from row to row, whatever they read.
    is_for_each_row: bool,
    states: Vec<StateBuffer>,
    pub(crate) views: EntityHashMap<View>,
}

impl Draft {
    /// An empty draft for tiles of `tile_rows` rows.
    pub fn new(isa: Isa, tile_rows: Size) -> Self {
        let (buffers, steps, states, views) = Default::default();
        Self {
            buffers,
            steps,
            isa,
            tile_rows,
            lifted_rows: 1,
            is_for_each_row: false,
            states,
            views,
        }
    }

    /// An empty draft for `rows` rows of a graph that was written for one.
    pub fn lifted(isa: Isa, rows: usize) -> Self {
        Self { lifted_rows: rows, ..Self::new(isa, Size::ONE) }
    }

    /// Says that a tensor is the caller's input at `port`.
    pub fn bind_input(&mut self, graph: &Graph, tensor: TensorId, port: usize) -> Result<()> {
        let (dtype, dims) = graph.open_type(tensor)?;
        let view = self.buffer(Place::Input(port), dtype, dims)?;
        self.lift(view.buffer);
        self.views.insert(tensor.entity(), view);
        Ok(())
    }

    /// Adds the steps of an operator whose inputs are all constant, bound or lowered.
    pub fn lower(&mut self, graph: &Graph, op: OpId) -> Result<()> {
        self.is_for_each_row = graph.operator(op).is_random();
        Lowering::run(self, graph.node(op)).map_err(|error| error.context(graph.describe(op)))
    }

    /// Gives an operator that has pinned a size blank outputs. The draft will be dropped, but the
    /// operators after it can then say what they pin too.
    pub fn skip(&mut self, graph: &Graph, op: OpId) -> Result<()> {
        for &output in graph.outputs(op).iter().flatten() {
            let (dtype, dims) = graph.open_type(output)?;
            let view = self.buffer(Place::Arena, dtype, dims)?;
            self.views.insert(output.entity(), view);
        }
        Ok(())
    }

    /// Delivers a tensor as the caller's output at `port`: in place if it can be, or else by a copy.
    pub fn bind_output(&mut self, graph: &Graph, tensor: TensorId, port: usize) -> Result<()> {
        let mut view = self.view(graph, tensor)?;
        let Buffer { place, bytes, row_bytes } = &self.buffers[view.buffer];
        let whole = if self.lifted_rows > 1 { Some((*row_bytes).into()) } else { bytes.clone() };
        let is_whole = view.offset == 0 && Some(view.count() * view.dtype().size()) == whole;
        if !matches!(place, Place::Arena) || !view.is_dense() || !is_whole || view.is_empty() {
            self.is_for_each_row = true;
            view = self.copy(&view, format!("output {port}").into())?;
        }
        self.buffers[view.buffer].place = Place::Output(port);
        Ok(())
    }

    pub(crate) fn view(&mut self, graph: &Graph, tensor: TensorId) -> Result<View> {
        match graph.get::<Constant>(tensor) {
            Some(constant) if constant.is_deferred() => {
                self.unmade(constant.dtype(), constant.shape())
            }
            Some(constant) => self.constant(constant.value()?),
            None => self.views.get(&tensor.entity()).cloned().ok_or_else(|| {
                error!(InvalidModel, "nothing computes tensor {}", graph.describe_tensor(tensor))
            }),
        }
    }

    pub(crate) fn buffer(&mut self, place: Place, dtype: DType, dims: SizeList) -> Result<View> {
        Shape::new(&Sizes::from_iter(dims.iter().map(|size| size.example().max(0) as usize)))?;
        let view = View::whole(self.buffers.len(), dtype, dims);
        self.buffers.push(Buffer { place, bytes: Some(view.count() * dtype.size()), row_bytes: 0 });
        Ok(view)
    }

    pub(crate) fn scratch(&mut self) -> View {
        self.buffers.push(Buffer { place: Place::Arena, bytes: None, row_bytes: 0 });
        View::whole(self.buffers.len() - 1, DType::U8, SizeList::new())
    }

    pub(crate) fn constant(&mut self, value: Arc<Tensor>) -> Result<View> {
        self.buffer(Place::Constant(value.clone()), value.dtype(), value.shape().to_sizes())
    }

    /// Stands for a deferred constant, in a plan that is only surveyed. No plan that runs accepts it.
    pub(crate) fn unmade(&mut self, dtype: DType, shape: &[usize]) -> Result<View> {
        self.buffer(Place::Input(usize::MAX), dtype, shape.to_sizes())
    }

    pub(crate) fn copy(&mut self, source: &View, origin: Arc<str>) -> Result<View> {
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
    pub(crate) fn copy_into(&mut self, source: &View, target: &View, origin: Arc<str>) {
        let size = source.dtype().size();
        let resize = move |shapes: &Shapes<'_>, _| {
            let (source, target) = (shapes.input(0), shapes.output(0));
            let (walk, work) = (
                Walk::new(&target.shape, [&source.strides, &target.strides]),
                4 * target.elements(),
            );
            let needs = Needs::divided(work, Grid::of_rows([target.elements(), size], work));
            Ok(([walk.clone().in_any_order(), walk], needs))
        };
        let copy = kernel(resize, |walks, io| {
            copy::to_block(walks.each_ref(), io.input(0), io.block());
            Ok(())
        });
        let step = new_step("copy".into(), origin, [accesses([source]), accesses([target])], copy);
        self.push(DraftStep { is_move: source.is_dense(), ..step });
    }

    /// Adds a step, unless it never writes anything.
    pub(crate) fn push(&mut self, mut step: DraftStep) {
        if step.outputs.first().is_some_and(|result| !result.shape.contains(&Size::ZERO)) {
            self.repeat(&mut step);
            self.steps.push(step);
        }
    }
}

pub(crate) fn new_step(
    label: Arc<str>,
    origin: Arc<str>,
    [inputs, outputs]: [Vec<Access>; 2],
    kernel: Box<dyn Kernel>,
) -> DraftStep {
    DraftStep {
        kernel,
        inputs,
        outputs,
        sizes: Vec::new(),
        label,
        origin,
        repeats: 1,
        is_move: false,
    }
}

pub(crate) fn accesses<'a>(views: impl IntoIterator<Item = &'a View>) -> Vec<Access> {
    views.into_iter().map(View::access).collect()
}

/// Whether an access to dense elements covers its buffer, in every run.
fn covers(access: &Access, buffer: &Buffer) -> bool {
    access.start == 0
        && buffer.bytes == Some(access.shape.iter().product::<Size>() * access.element_size)
}
