//! What passes know about the current compilation.

use std::sync::Arc;

use bevy_ecs::prelude::*;
use nervure_exec::{InPlaceState, Scope, Size};
use nervure_graph::{Graph, OpId, ShapeValues, TensorType};
use nervure_kernels::Isa;
use nervure_ops::TargetIsa;
use nervure_ops::dynamic::Results;
use nervure_tensor::{Result, Tensor, ensure};

use crate::AddedPass;

/// The number of the symbol for a tile's rows. Those of the other open sizes follow it.
pub const ROWS: usize = 0;

/// The choices that hold for a whole model.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// The instruction set for kernels.
    pub isa: Isa,
    /// Whether to run the passes that only make a model faster.
    pub optimize: bool,
    /// Whether to round matmul weights to `f16`.
    pub half_weights: bool,
    /// Whether to round the weights of large dense layers to int8.
    pub int8_weights: bool,
    /// The most bytes that a plan's arena, or a run's outputs, may take.
    pub memory_limit: usize,
    /// The most signatures that the dispatcher keeps.
    pub max_signatures: usize,
    /// The most trips that all the loops of one run may make.
    pub loop_limit: u64,
}

impl Settings {
    /// Wraps the tensors that an operator which runs between plans is to write.
    pub fn results(self, tensors: &mut [Tensor]) -> Results<'_> {
        Results { tensors, memory_limit: self.memory_limit, isa: self.isa }
    }

    /// Checks a size against the memory limit.
    pub fn ensure_fits(self, bytes: usize, what: impl FnOnce() -> String) -> Result<()> {
        let limit = self.memory_limit;
        ensure!(
            bytes <= limit,
            Limit,
            "{} would take {bytes} bytes, and the memory limit is {limit}",
            what()
        );
        Ok(())
    }
}

/// One compilation's settings and signature, as a resource of the graph's world.
#[derive(Resource, Clone, Debug)]
pub struct Job {
    /// The model's settings.
    pub settings: Settings,
    /// The inputs to specialise for. It is unset in the passes that run once for a model.
    pub signature: Option<Vec<InputBinding>>,
    /// Collects the guards and pins on the signature's open sizes.
    pub scope: Option<Arc<Scope>>,
    /// The states that stay in place.
    pub states: Arc<[InPlaceState]>,
    /// Set when the plan is for tiles of rows.
    pub tile: Option<Tile>,
    /// The user's passes.
    pub added_passes: Arc<[AddedPass]>,
    /// Whether the graph is to be saved, so that folding mustn't make it larger or less portable.
    pub is_for_saving: bool,
    /// Whether the plans will only be inspected, so that deferred constants needn't be made.
    pub is_dry_run: bool,
}

/// What a signature fixes about one input.
#[derive(Clone, Debug)]
pub struct InputBinding {
    /// Its type, whose sizes may be open.
    pub ty: TensorType,
    /// Its value, if that decides a shape and is fixed.
    pub value: Option<Tensor>,
    /// Its elements as expressions, if they decide a shape and some are open.
    pub shape_values: Option<ShapeValues>,
}

/// The tile that a plan is for.
#[derive(Clone, Debug)]
pub struct Tile {
    /// The number of rows, which is at least 1.
    pub rows: Size,
    /// Whether the graph is for one row, and the plan is to add the axis of rows.
    pub is_lifted: bool,
}

impl Job {
    /// The job for a model as a whole.
    pub fn new(settings: Settings, added_passes: Arc<[AddedPass]>) -> Self {
        Self {
            settings,
            signature: None,
            scope: None,
            states: Arc::default(),
            tile: None,
            added_passes,
            is_for_saving: false,
            is_dry_run: false,
        }
    }

    /// Inserts the job into a graph's world, for passes to read.
    pub(crate) fn attach(self, graph: &mut Graph) {
        graph.world_mut().insert_resource(TargetIsa(self.settings.isa));
        graph.world_mut().insert_resource(self);
    }

    /// Attributes the guards and pins that were added since the last call to an operator.
    pub(crate) fn attribute(graph: &Graph, op: OpId) {
        if let Some(Self { scope: Some(scope), .. }) = graph.world().get_resource() {
            scope.attribute(|| graph.label(op));
        }
    }

    /// The job of a graph that is being compiled.
    pub fn of(graph: &Graph) -> &Self {
        graph.world().resource()
    }
}
