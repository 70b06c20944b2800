//! Keeping a crowd compiled from an asset.

use std::collections::HashMap;

use bevy_asset::LoadState;
use bevy_asset::prelude::*;
use bevy_ecs::lifecycle::HookContext;
use bevy_ecs::prelude::*;
use bevy_ecs::world::DeferredWorld;
use bevy_tasks::futures::check_ready;
use bevy_tasks::{AsyncComputeTaskPool, Task};
use nervure::ecs::{Crowd, CrowdStatus, Wiring};
use nervure::{Error, ErrorKind, Result};

use crate::ModelAsset;

/// Gives its entity a [`Crowd`] once an asset has loaded, and a new one whenever that changes.
///
/// Each crowd is compiled on another thread, and takes over between frames. Agents wait for the
/// first, and get an [error](crate::Agent::error) if it fails. If a later one fails, the error is
/// logged and the last good crowd goes on. Removing this component removes the crowd too.
#[derive(Component, Debug)]
#[require(CrowdStatus)]
#[component(on_remove = remove_crowd)]
pub struct CrowdModel {
    model: Handle<ModelAsset>,
    wiring: Wiring,
    /// The revision of the asset that was last sent to be compiled.
    revision: Option<u64>,
    task: Option<Task<Result<Crowd>>>,
    error: Option<Error>,
}

impl CrowdModel {
    /// A model, and how it connects to its agents.
    pub fn new(model: Handle<ModelAsset>, wiring: Wiring) -> Self {
        Self { model, wiring, revision: None, task: None, error: None }
    }

    /// The model's asset.
    pub fn model(&self) -> &Handle<ModelAsset> {
        &self.model
    }

    /// Why the model has never loaded, or why the one that last loaded doesn't fit the wiring.
    pub fn error(&self) -> Option<&Error> {
        self.error.as_ref()
    }
}

fn remove_crowd(mut world: DeferredWorld<'_>, HookContext { entity, .. }: HookContext) {
    world.commands().queue(move |world: &mut World| {
        if let Ok(mut entity) = world.get_entity_mut(entity)
            && !entity.contains::<CrowdModel>()
        {
            entity.remove::<(Crowd, CrowdStatus)>();
        }
    });
}

/// Counts each asset's revisions, since a crowd that is disabled during a change misses the event.
pub(crate) fn compile_crowds(
    mut commands: Commands,
    mut crowds: Query<(Entity, &mut CrowdModel, Option<&mut CrowdStatus>)>,
    mut events: MessageReader<AssetEvent<ModelAsset>>,
    mut revisions: Local<HashMap<AssetId<ModelAsset>, u64>>,
    assets: Res<Assets<ModelAsset>>,
    server: Res<AssetServer>,
) {
    for event in events.read() {
        match *event {
            AssetEvent::Added { id } | AssetEvent::Modified { id } => {
                *revisions.entry(id).or_default() += 1
            }
            AssetEvent::Unused { id } => _ = revisions.remove(&id),
            _ => {}
        }
    }
    for (entity, mut crowd, status) in &mut crowds {
        let revision = Some(revisions.get(&crowd.model.id()).copied().unwrap_or(0));
        match assets.get(&crowd.model) {
            Some(ModelAsset(model)) if crowd.revision != revision => {
                let (model, wiring) = (model.clone(), crowd.wiring.clone());
                let compile = async move { Crowd::new(&model, &wiring) };
                (crowd.task, crowd.revision) =
                    (Some(AsyncComputeTaskPool::get().spawn(compile)), revision);
            }
            None if crowd.revision.is_none() && crowd.error.is_none() => {
                if let Some(error) = load_failure(&server, &crowd.model) {
                    crowd.error = Some(error);
                }
            }
            _ => {}
        }
        if let Some(compiled) = crowd.bypass_change_detection().task.as_mut().and_then(check_ready)
        {
            (crowd.task, crowd.error) = (None, compiled.as_ref().err().cloned());
            match (compiled, crowd.model.path()) {
                (Ok(compiled), _) => _ = commands.entity(entity).try_insert(compiled),
                (Err(error), Some(path)) => {
                    tracing::error!("crowd {entity} can't use `{path}`: {error}")
                }
                (Err(error), None) => {
                    tracing::error!("crowd {entity} can't use its model: {error}")
                }
            }
        }
        if let Some(mut status) = status.filter(|_| crowd.is_changed()) {
            status
                .set_if_neq(crowd.error.clone().map_or(CrowdStatus::Loading, CrowdStatus::Failed));
        }
    }
}

/// The reason why a missing asset will never arrive, or `None` while it is loading.
fn load_failure(server: &AssetServer, model: &Handle<ModelAsset>) -> Option<Error> {
    match server.load_state(model) {
        LoadState::Failed(error) => Some(Error::new(ErrorKind::Io, error)),
        LoadState::Loading => None,
        _ => Some(Error::new(
            ErrorKind::InvalidInput,
            "no asset has its handle, and none is loading",
        )),
    }
}
