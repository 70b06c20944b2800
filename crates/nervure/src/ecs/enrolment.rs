//! Updates the crowds' queues with the agents that have changed since the last frame.
//!
//! An agent that has changed gets a turn in its crowd's queue, or an error if no crowd will serve it.
//! Enrolling one that hasn't changed alters nothing, so a queue can be built afresh in any frame.

use std::sync::Arc;

use bevy_ecs::change_detection::Tick;
use bevy_ecs::prelude::*;
use nervure_tensor::error;

use super::access::{AgentQuery, Role};
use super::budget::Allowance;
use super::directory::{Directory, Entry};
use super::server::Intake;
use crate::Error;

/// How many agents are enrolled between two readings of the clock.
const AGENTS_AT_ONCE: usize = 512;

/// The progress of enrolling the agents in one role.
pub(super) struct Enrolment {
    pub role: Role,
    pub query: Box<dyn AgentQuery>,
    /// The agents that were last listed. Under a budget of time they may take several frames.
    backlog: Vec<Entity>,
    /// How many of those have been enrolled.
    done: usize,
    /// The frame in which they were listed.
    listed_in: u64,
    /// An agent in the backlog counts as changed if it changed after this tick.
    listed_since: Tick,
    /// Changes after this tick haven't been listed yet.
    seen: Tick,
    has_listed: bool,
    /// Whether every agent must be enrolled again, as after a crowd has come or gone.
    pub wants_all: bool,
}

impl Enrolment {
    pub fn new(world: &mut World, role: Role) -> Self {
        Self {
            role,
            query: (role.open)(world),
            backlog: Vec::new(),
            done: 0,
            listed_in: 0,
            listed_since: world.change_tick(),
            seen: world.change_tick(),
            has_listed: false,
            wants_all: true,
        }
    }

    /// Enrols every agent that needs it, unless that would take over half of a budget of time.
    pub fn run(
        &mut self,
        world: &mut World,
        directory: &mut Directory,
        frame: u64,
        allowance: &Allowance,
    ) {
        let agents = self.query.count(world);
        for server in directory.servers_in(self.role) {
            server.reserve(agents, allowance);
            if std::mem::take(&mut server.has_shrunk) {
                (self.backlog, self.done) = (self.backlog.split_off(self.done), 0);
                self.backlog.shrink_to_fit();
            }
        }
        self.backlog.reserve(agents.saturating_sub(self.backlog.len()));
        self.has_listed = false;
        loop {
            if self.done == self.backlog.len() {
                self.wants_all |=
                    directory.servers_in(self.role).any(|server| server.intake == Intake::WantsAll);
                if self.has_listed && !self.wants_all {
                    return;
                }
                self.list(world, directory, frame);
            }
            self.enrol_some(world, directory, frame);
            if self.done < self.backlog.len() && allowance.is_half_of_time_spent() {
                return;
            }
        }
    }

    /// Ends the frame. Any change to an agent after `now` was made by the user, not by the executor.
    pub fn end(&mut self, now: Tick) {
        if self.has_listed {
            self.seen = now;
        }
    }

    fn list(&mut self, world: &mut World, directory: &mut Directory, frame: u64) {
        for server in directory.servers_in(self.role) {
            server.intake =
                if server.intake == Intake::WantsAll { Intake::All } else { Intake::Changed };
        }
        self.backlog.clear();
        self.query.list(world, (!self.wants_all).then_some(self.seen), &mut self.backlog);
        (self.done, self.listed_in, self.listed_since) = (0, frame, self.seen);
        (self.has_listed, self.wants_all) = (true, false);
    }

    fn enrol_some(&mut self, world: &mut World, directory: &mut Directory, frame: u64) {
        let entities = &self.backlog[self.done..self.backlog.len().min(self.done + AGENTS_AT_ONCE)];
        self.done += entities.len();
        let (now, waiting_from) = (world.change_tick(), self.listed_in.min(frame));
        // Consecutive agents mostly name the same crowd, so they can share one error.
        let mut last_orphan: Option<(Entity, Option<Arc<Error>>)> = None;
        self.query.open(world, &mut |agents| {
            for &entity in entities {
                let Some((mut agent, _)) = agents.find(entity) else { continue };
                let (crowd, entry) = (agent.crowd, directory.find(agent.crowd));
                match entry {
                    Entry::Server(server) if server.role.id == self.role.id => {
                        if agent.is_orphan {
                            (agent.error, agent.is_orphan) = (None, false);
                        }
                        let is_changed = agent.last_changed().is_newer_than(self.listed_since, now);
                        if server.intake.takes(is_changed) {
                            server.enrol(entity, agent.bypass_change_detection(), waiting_from);
                        }
                    }
                    _ => {
                        last_orphan.take_if(|(last, _)| *last != crowd);
                        let explained = || (crowd, explain(crowd, entry, self.role).map(Arc::new));
                        let (_, error) = last_orphan.get_or_insert_with(explained);
                        if *error != agent.error && (error.is_some() || agent.is_orphan) {
                            (agent.error, agent.is_orphan) = (error.clone(), error.is_some());
                        }
                    }
                }
            }
        });
    }
}

/// Why no crowd serves an agent, or `None` if its crowd is still loading.
fn explain(crowd: Entity, entry: Entry<'_>, role: Role) -> Option<Error> {
    Some(match entry {
        Entry::Loading => return None,
        Entry::Failed(error) => {
            error.clone().context(format_args!("its crowd {crowd} has no model"))
        }
        Entry::Disabled => error!(InvalidInput, "its crowd {crowd} is disabled"),
        Entry::Nothing => {
            error!(InvalidInput, "its crowd {crowd} has been despawned, or has no `Crowd`")
        }
        Entry::Server(server) => error!(
            InvalidInput,
            "its role is `{}`, but its crowd {crowd} is wired to the role `{}`",
            role.name,
            server.role.name
        ),
    })
}
