//! A plan in the making: steps in order, over buffers that have no addresses yet.

use std::ops::Range;
use std::sync::Arc;

use bevy_ecs::entity::EntityHashMap;
use bevy_ecs::prelude::*;
use nervure_exec::{Kernel, Place};
use nervure_kernels::walk::Walk;
use nervure_kernels::{Isa, copy};
use nervure_tensor::{DType, Result, Shape, Tensor, error};

use crate::{Constant, Graph, Id, Lowering, OpId, TensorId, View};

/// A position among a draft's buffers.
pub type BufferId = usize;

/// A block of memory. At most one step writes it.
#[derive(Debug)]
pub struct Buffer {
    /// What it is part of.
    pub place: Place,
    /// Its size.
    pub bytes: usize,
}

/// Some bytes of a buffer.
#[derive(Debug)]
pub struct Access {
    /// The buffer.
    pub buffer: BufferId,
    /// The bytes within it.
    pub bytes: Range<usize>,
}

/// A [`Step`](nervure_exec::Step) whose operands are in buffers.
#[allow(missing_docs)]
pub struct DraftStep {
    pub kernel: Kernel,
    pub inputs: Vec<Access>,
    pub outputs: Vec<Access>,
    pub label: String,
    pub origin: Arc<str>,
    pub work: u64,
    pub multiply_adds: u64,
}

/// What lowering has made so far.
#[derive(Resource)]
pub struct Draft {
    /// Every buffer.
    pub buffers: Vec<Buffer>,
    /// Every step, each after those that it reads from.
    pub steps: Vec<DraftStep>,
    pub(crate) isa: Isa,
    pub(crate) tile_rows: usize,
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
            views: EntityHashMap::default(),
        }
    }

    /// Says that a tensor is the caller's input at `port`.
    pub fn bind_input(&mut self, graph: &Graph, tensor: TensorId, port: usize) -> Result<()> {
        let (dtype, shape) = graph.known_type(tensor)?;
        let view = self.buffer(Place::Input(port), dtype, &shape)?;
        self.views.insert(tensor.entity(), view);
        Ok(())
    }

    /// Adds the steps of an operator whose inputs are all constant, bound or lowered.
    pub fn lower(&mut self, graph: &Graph, op: OpId) -> Result<()> {
        Lowering::run(self, graph.node(op)).map_err(|error| error.context(graph.describe(op)))
    }

    /// Delivers a tensor as the caller's output at `port`: in place if it can be, or else by a copy.
    pub fn bind_output(&mut self, graph: &Graph, tensor: TensorId, port: usize) -> Result<()> {
        let mut view = self.view(graph, tensor)?;
        let Buffer { place, bytes } = &self.buffers[view.buffer];
        if !matches!(place, Place::Arena) || !view.is_dense() || view.bytes() != (0..*bytes) {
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
        self.buffers.push(Buffer { place, bytes: Shape::new(shape)?.elements() * dtype.size() });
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
        let target = self.buffer(Place::Arena, source.dtype(), source.shape())?;
        let (walk, size) = (
            Walk::new(source.shape(), [source.strides(), target.strides()]),
            source.dtype().size(),
        );
        let kernel: Kernel = Box::new(move |io| {
            copy::strided(&walk, size, io.input(0), io.output(0));
            Ok(())
        });
        let (inputs, outputs) = (accesses([source]), accesses([&target]));
        self.push(DraftStep {
            kernel,
            inputs,
            outputs,
            label: "copy".into(),
            origin,
            work: 4 * target.elements() as u64,
            multiply_adds: 0,
        });
        Ok(target)
    }

    /// Adds a step, unless it writes nothing. So no kernel has to handle an empty result.
    pub(crate) fn push(&mut self, step: DraftStep) {
        if step.outputs.first().is_some_and(|result| !result.bytes.is_empty()) {
            self.steps.push(step);
        }
    }
}

pub(crate) fn accesses<'a>(views: impl IntoIterator<Item = &'a View>) -> Vec<Access> {
    views.into_iter().map(|view| Access { buffer: view.buffer, bytes: view.bytes() }).collect()
}
