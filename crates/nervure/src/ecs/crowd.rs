//! The agents that one model decides for.

use std::fmt;
use std::time::Duration;

use bevy_ecs::prelude::*;

use super::Wiring;
use super::server::Server;
use crate::{Error, Model, Result};

/// A model, compiled to decide for every [`Agent`](super::Agent) that names this entity.
///
/// It holds nothing that agents would miss. To swap the model, insert another crowd on the same
/// entity: each agent keeps every state that has the same name and size there.
#[derive(Component)]
pub struct Crowd {
    /// It is out while the executor has it.
    pub(super) server: Option<Box<Server>>,
    pub(super) report: Report,
    is_batched: bool,
}

/// What a crowd did in the last frame.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// The agents that got a decision.
    pub served: usize,
    /// The agents that got an [error](super::Agent::error) instead.
    pub failed: usize,
    /// The first of those.
    pub first_failure: Option<(Entity, Error)>,
    /// The most frames by which a decision was late, or by which the next in line already is.
    pub longest_wait: u64,
    /// The time that it took of the frame.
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
