//! Keeping a crowd compiled from an asset.

use bevy_asset::prelude::*;
use bevy_ecs::prelude::*;
use bevy_tasks::futures::check_ready;
use bevy_tasks::{AsyncComputeTaskPool, Task};
use nervure::ecs::{Crowd, Wiring};
use nervure::{Error, Result};

use crate::ModelAsset;

/// Gives its entity a [`Crowd`] once an asset has loaded, and a new one whenever that changes.
///
/// Each is compiled on another thread, and takes over between frames. Agents wait for the first. If a
/// later one fails, the error is logged and the last good one goes on.
#[derive(Component, Debug)]
pub struct CrowdModel {
    model: Handle<ModelAsset>,
    wiring: Wiring,
    is_stale: bool,
    task: Option<Task<Result<Crowd>>>,
    error: Option<Error>,
}

impl CrowdModel {
    /// A model, and how it connects to its agents.
    pub fn new(model: Handle<ModelAsset>, wiring: Wiring) -> Self {
        Self { model, wiring, is_stale: true, task: None, error: None }
    }

    /// The model's asset.
    pub fn model(&self) -> &Handle<ModelAsset> {
        &self.model
    }

    /// Why the model that last loaded doesn't fit the wiring, if it doesn't. The asset server reports
    /// a file that doesn't load at all.
    pub fn error(&self) -> Option<&Error> {
        self.error.as_ref()
    }
}

pub(crate) fn compile_crowds(
    mut commands: Commands,
    mut crowds: Query<(Entity, &mut CrowdModel)>,
    mut events: MessageReader<AssetEvent<ModelAsset>>,
    assets: Res<Assets<ModelAsset>>,
) {
    for event in events.read() {
        for (_, mut crowd) in &mut crowds {
            if event.is_modified(&crowd.model) {
                crowd.is_stale = true;
            }
        }
    }
    for (entity, mut crowd) in &mut crowds {
        if let Some(ModelAsset(model)) = assets.get(&crowd.model).filter(|_| crowd.is_stale) {
            let (model, wiring) = (model.clone(), crowd.wiring.clone());
            crowd.task =
                Some(AsyncComputeTaskPool::get().spawn(async move { Crowd::new(&model, &wiring) }));
            crowd.is_stale = false;
        }
        let Some(compiled) = crowd.bypass_change_detection().task.as_mut().and_then(check_ready)
        else {
            continue;
        };
        (crowd.task, crowd.error) = (None, compiled.as_ref().err().cloned());
        match (compiled, crowd.model.path()) {
            (Ok(compiled), _) => _ = commands.entity(entity).try_insert(compiled),
            (Err(error), Some(path)) => {
                tracing::error!("crowd {entity} can't use `{path}`: {error}")
            }
            (Err(error), None) => tracing::error!("crowd {entity} can't use its model: {error}"),
        }
    }
}
