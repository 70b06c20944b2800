//! What passes are told about the compilation in hand.

use std::sync::Arc;

use bevy_ecs::prelude::*;
use nervure_exec::PortLayout;
use nervure_graph::{Graph, TensorType};
use nervure_kernels::Isa;
use nervure_tensor::{Result, Tensor, ensure};

use crate::pipeline::AddedPass;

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
    /// Each input's type, and its value if that decides a shape. Unset for a model as a whole.
    pub signature: Option<Vec<(TensorType, Option<Tensor>)>>,
    /// Set when the plan is for tiles of rows.
    pub tile: Option<Tile>,
    /// The user's passes.
    pub added_passes: Arc<[AddedPass]>,
    /// Whether the graph is to be saved, so that folding mustn't make it larger or less portable.
    pub is_for_saving: bool,
    /// Whether the plans are only to be measured, so that deferred constants needn't be made.
    pub is_dry: bool,
}

/// The tile that a plan is for.
#[derive(Clone, Debug)]
pub struct Tile {
    /// Its rows. A tile of none is compiled as one row, without the outputs that have rows.
    pub rows: usize,
    /// Whether the graph is for one row, and the plan is to add the axis of rows.
    pub is_lifted: bool,
    /// How each input divides into rows.
    pub inputs: Vec<PortLayout>,
    /// How each output does.
    pub outputs: Vec<PortLayout>,
}

impl Job {
    /// The job for a model as a whole.
    pub fn new(settings: Settings, added_passes: Arc<[AddedPass]>) -> Self {
        Self {
            settings,
            signature: None,
            tile: None,
            added_passes,
            is_for_saving: false,
            is_dry: false,
        }
    }

    pub(crate) fn of(graph: &Graph) -> &Self {
        graph.world().resource()
    }
}
