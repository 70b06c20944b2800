//! A plan in the making: steps in order, over buffers that have no addresses yet.

mod lifting;
mod margins;
mod moves;
mod settling;

use std::ops::Range;
use std::sync::Arc;

use bevy_ecs::entity::EntityHashMap;
use bevy_ecs::prelude::*;
pub use margins::can_fill;
use nervure_exec::{Grid, Kernel, Place, Step};
use nervure_kernels::walk::Walk;
use nervure_kernels::{Isa, copy};
use nervure_tensor::{DType, Result, Shape, Tensor, error};

use crate::{Constant, Graph, Id, Lowering, OpId, TensorId, View};

/// A position among a draft's buffers.
pub type BufferId = usize;

/// A block of memory. At most one step writes each of its bytes, margins aside.
#[derive(Debug)]
pub struct Buffer {
    /// What it is part of.
    pub place: Place,
    /// Its size.
    pub bytes: usize,
    /// The size of one row, if it has been lifted, or else 0.
    pub row_bytes: usize,
}

/// Some bytes of a buffer.
#[derive(Debug)]
pub struct Access {
    /// The buffer.
    pub buffer: BufferId,
    /// The bytes within it.
    pub bytes: Range<usize>,
}

/// A step whose operands are in buffers.
pub type DraftStep = Step<Access>;

/// What lowering has made so far.
#[derive(Resource)]
pub struct Draft {
    /// Every buffer.
    pub buffers: Vec<Buffer>,
    /// Every step, each after those that it reads from.
    pub steps: Vec<DraftStep>,
    pub(crate) isa: Isa,
    pub(crate) tile_rows: usize,
    /// The rows that a graph for one row is lifted to, or 1.
    lifted_rows: usize,
    /// Whether new steps differ from row to row, whatever they read.
    is_for_each_row: bool,
    /// Whether a margin has been filled.
    fills_margins: bool,
    pub(crate) views: EntityHashMap<View>,
}

impl Draft {
    /// An empty draft for tiles of `tile_rows` rows.
    pub fn new(isa: Isa, tile_rows: usize) -> Self {
        Self {
            buffers: Vec::new(),
            steps: Vec::new(),
            isa,
            tile_rows,
            lifted_rows: 1,
            is_for_each_row: false,
            fills_margins: false,
            views: EntityHashMap::default(),
        }
    }

    /// An empty draft for `rows` rows of a graph that was written for one.
    pub fn lifted(isa: Isa, rows: usize) -> Self {
        Self { lifted_rows: rows, ..Self::new(isa, 1) }
    }

    /// Says that a tensor is the caller's input at `port`.
    pub fn bind_input(&mut self, graph: &Graph, tensor: TensorId, port: usize) -> Result<()> {
        let (dtype, shape) = graph.known_type(tensor)?;
        let view = self.buffer(Place::Input(port), dtype, &shape)?;
        self.lift(view.buffer);
        self.views.insert(tensor.entity(), view);
        Ok(())
    }

    /// Adds the steps of an operator whose inputs are all constant, bound or lowered.
    pub fn lower(&mut self, graph: &Graph, op: OpId) -> Result<()> {
        self.fill_margins(graph, op)?;
        self.is_for_each_row = graph.operator(op).is_random();
        let before = self.steps.len();
        Lowering::run(self, graph.node(op)).map_err(|error| error.context(graph.describe(op)))?;
        if self.steps.len() > before {
            self.skip_margin(graph, op);
        }
        Ok(())
    }

    /// Delivers a tensor as the caller's output at `port`: in place if it can be, or else by a copy.
    pub fn bind_output(&mut self, graph: &Graph, tensor: TensorId, port: usize) -> Result<()> {
        let mut view = self.view(graph, tensor)?;
        let Buffer { ref place, bytes, row_bytes } = self.buffers[view.buffer];
        let whole = 0..if self.lifted_rows > 1 { row_bytes } else { bytes };
        if !matches!(place, Place::Arena)
            || !view.is_dense()
            || view.bytes() != whole
            || whole.is_empty()
        {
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

    pub(crate) fn buffer(&mut self, place: Place, dtype: DType, shape: &[usize]) -> Result<View> {
        let bytes = Shape::new(shape)?.elements() * dtype.size();
        self.buffers.push(Buffer { place, bytes, row_bytes: 0 });
        Ok(View::whole(self.buffers.len() - 1, dtype, shape))
    }

    pub(crate) fn constant(&mut self, value: Arc<Tensor>) -> Result<View> {
        self.buffer(Place::Constant(value.clone()), value.dtype(), value.shape())
    }

    /// Stands for a deferred constant, in a plan that is only surveyed. No plan that runs accepts it.
    pub(crate) fn unmade(&mut self, dtype: DType, shape: &[usize]) -> Result<View> {
        self.buffer(Place::Input(usize::MAX), dtype, shape)
    }

    pub(crate) fn copy(&mut self, source: &View, origin: Arc<str>) -> Result<View> {
        if self.is_lifted(source) {
            let (sources, rows) = self.show_rows(std::slice::from_ref(source));
            let target = self.copy(&sources[0], origin);
            return self.hide_rows(target, rows);
        }
        let target = self.buffer(Place::Arena, source.dtype(), source.shape())?;
        self.copy_into(source, &target, origin);
        Ok(target)
    }

    /// Copies to a dense view.
    pub(crate) fn copy_into(&mut self, source: &View, target: &View, origin: Arc<str>) {
        let walk = Walk::new(source.shape(), [source.strides(), target.strides()]);
        let quickest = walk.clone().in_any_order();
        let kernel: Kernel = Box::new(move |io| {
            copy::to_block([&quickest, &walk], io.input(0), io.block());
            Ok(())
        });
        let work = 4 * target.elements();
        self.push(Step {
            inputs: accesses([source]),
            outputs: accesses([target]),
            grid: Some(Grid::of_rows([target.elements(), source.dtype().size()], work)),
            is_move: source.is_dense(),
            ..Step::new("copy".into(), origin, work as u64, kernel)
        });
    }

    /// Adds a step, unless it writes nothing. So no kernel has to handle an empty result.
    pub(crate) fn push(&mut self, mut step: DraftStep) {
        if step.outputs.first().is_some_and(|result| !result.bytes.is_empty()) {
            self.repeat(&mut step);
            self.steps.push(step);
        }
    }
}

pub(crate) fn accesses<'a>(views: impl IntoIterator<Item = &'a View>) -> Vec<Access> {
    views.into_iter().map(|view| Access { buffer: view.buffer, bytes: view.bytes() }).collect()
}
