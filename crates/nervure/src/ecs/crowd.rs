//! The agents that one model decides for.

use std::fmt;
use std::time::Duration;

use bevy_ecs::prelude::*;

use super::server::Server;
use super::{Agent, Wiring};
use crate::{Error, Model, Result};

/// A model, compiled to decide for every [`Agent`] that names this entity.
///
/// All lasting state is in the agents. To swap the model, insert another crowd on the same entity:
/// each agent keeps every state that has the same name and size in the new model.
#[derive(Component)]
pub struct Crowd {
    /// `None` while the executor is using it.
    pub(super) server: Option<Box<Server>>,
    pub(super) report: Report,
    is_batched: bool,
}

/// Says why an entity that agents name has no [`Crowd`] yet. `CrowdModel` keeps it up to date in an
/// app, and a host that loads models itself can do the same. It is ignored once there is a crowd.
#[derive(Component, Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum CrowdStatus {
    /// Its agents wait, and have no [error](Agent::error).
    #[default]
    Loading,
    /// Its agents get this error.
    Failed(Error),
}

/// What a crowd did in the last frame.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// The agents that got a decision.
    pub served: usize,
    /// The agents that got an [error](Agent::error) instead.
    pub failed: usize,
    /// The first agent that failed, with its error.
    pub first_failure: Option<(Entity, Error)>,
    /// The most frames by which a decision was late, counting the first agent that is still waiting.
    pub longest_wait: u64,
    /// The time that the crowd took in the frame.
    pub time: Duration,
}

impl Crowd {
    /// Checks a wiring against a model, and compiles for any number of agents. Any thread can do it.
    ///
    /// A model that was exported for a batch of 1 is lifted to many rows.
    pub fn new(model: &Model, wiring: &Wiring) -> Result<Self> {
        let server = Box::new(Server::new(model, wiring)?);
        Ok(Self {
            is_batched: server.is_batched(),
            server: Some(server),
            report: Report::default(),
        })
    }

    /// Whether its agents run together. If shapes or branches depend on their data, they go one by one.
    pub fn is_batched(&self) -> bool {
        self.is_batched
    }

    /// Whether it can serve an agent that was [loaded](Agent::from_bytes), or whose state was set.
    /// One that was saved with another model is refused.
    pub fn check<Role>(&self, agent: &Agent<Role>) -> Result<()> {
        let checked = self.server.as_ref().map(|server| agent.inner.memory.check(server.layout()));
        checked.unwrap_or(Ok(())).map_err(|error| error.context("the crowd can't serve the agent"))
    }

    /// Frees the memory that it keeps for its largest population so far. Some of it is freed only
    /// in the next frame, which allocates again for the agents that remain. No decision changes.
    pub fn shrink_to_fit(&mut self) {
        self.server.iter_mut().for_each(|server| server.shrink());
    }

    /// What it did in the last frame.
    pub fn report(&self) -> &Report {
        &self.report
    }
}

impl fmt::Debug for Crowd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Crowd").field("report", &self.report).finish_non_exhaustive()
    }
}
