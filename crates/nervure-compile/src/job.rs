//! What passes are told about the compilation in hand.

use nervure_ops::TargetIsa;
use std::sync::Arc;

use bevy_ecs::prelude::*;
use nervure_exec::KeptState;
use nervure_exec::{Scope, Size};
use nervure_graph::{Graph, OpId, ShapeValues, TensorType};
use nervure_kernels::Isa;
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
    /// Whether to round the weights of products to `f16`.
    pub half_weights: bool,
    /// The most bytes that a plan's arena, or a run's outputs, may take.
    pub memory_limit: usize,
    /// The most signatures that the dispatcher keeps.
    pub max_signatures: usize,
    /// The most trips that all the loops of one run may make.
    pub loop_limit: u64,
}

impl Settings {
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

/// The resource that passes read.
#[derive(Resource, Clone, Debug)]
pub struct Job {
    /// The model's settings.
    pub settings: Settings,
    /// Unset for a model as a whole.
    pub signature: Option<Vec<InputBinding>>,
    /// What gathers the guards on the signature's open sizes.
    pub scope: Option<Arc<Scope>>,
    /// The states that stay in place.
    pub states: Arc<[KeptState]>,
    /// Set when the plan is for tiles of rows.
    pub tile: Option<Tile>,
    /// The user's passes.
    pub added_passes: Arc<[AddedPass]>,
    /// Whether the graph is to be saved, so that folding mustn't make it larger or less portable.
    pub is_for_saving: bool,
    /// Whether the plans are only to be measured, so that deferred constants needn't be made.
    pub is_dry: bool,
}

/// What is taken for granted of one input.
#[derive(Clone, Debug)]
pub struct InputBinding {
    /// Its type, whose sizes may be open.
    pub ty: TensorType,
    /// Its value, if that decides a shape and is fixed.
    pub value: Option<Tensor>,
    /// Its elements, if they decide a shape and some are open.
    pub followed: Option<ShapeValues>,
}

/// The tile that a plan is for.
#[derive(Clone, Debug)]
pub struct Tile {
    /// Its rows, which are at least 1.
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
            is_dry: false,
        }
    }

    /// Makes it the job that passes over a graph read.
    pub(crate) fn attach(self, graph: &mut Graph) {
        graph.world_mut().insert_resource(TargetIsa(self.settings.isa));
        graph.world_mut().insert_resource(self);
    }

    /// Names an operator as the source of the latest guards and pins.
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
