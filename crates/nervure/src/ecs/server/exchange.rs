//! Gathering agents' inputs into a batch, and scattering the results back.

use std::sync::Arc;

use bevy_ecs::archetype::Archetype;
use bevy_ecs::component::ComponentId;
use bevy_ecs::prelude::*;
use bevy_ecs::world::WorldId;
use nervure_tensor::error;

use super::Server;
use crate::ecs::access::{AgentLookup, AgentQuery, disabling};
use crate::ecs::agent::AgentState;
use crate::ecs::link::{Link, RowCopier};
use crate::ecs::memory::Progress;
use crate::ecs::policy::{Policy, Source};
use crate::ecs::turns::Turn;
use crate::engine::{Batch, Column};
use crate::{Error, Stream};

/// A crowd's queries for its wired components, in one world.
pub(super) struct Access {
    pub world: WorldId,
    /// The gather of each input, with the position of its column.
    inputs: Vec<(usize, RowCopier)>,
    outputs: Vec<RowCopier>,
    requirements: Requirements,
}

/// The components that an entity must have to be served, and those that it mustn't have.
struct Requirements {
    wired: Vec<(ComponentId, &'static str)>,
    disabling: Vec<ComponentId>,
}

enum Obstacle {
    Disabled,
    Lacks(&'static str),
}

/// Which agents a batch takes, and where their inputs come from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reading {
    /// Up to this many agents, from their components. Any paused run of theirs is dropped.
    Afresh { room: usize },
    /// One agent, from its paused run if it has one.
    OneRun,
}

impl Access {
    pub fn new(world: &mut World, policy: &Policy) -> Self {
        let mut requirements =
            Requirements { wired: Vec::new(), disabling: disabling(world).collect() };
        let mut open = |link: &Link| {
            let (id, copier) = (link.open)(world);
            requirements.wired.push((id, link.name));
            copier
        };
        let inputs =
            policy.sources.iter().enumerate().filter_map(|(column, source)| match source {
                Source::Component(link) => Some((column, open(link))),
                Source::State(_) => None,
            });
        let (inputs, outputs) = (inputs.collect(), policy.outputs.iter().map(open).collect());
        Self { world: world.id(), inputs, outputs, requirements }
    }
}

impl Requirements {
    fn obstacle(&self, archetype: &Archetype) -> Option<Obstacle> {
        if self.disabling.iter().any(|&id| archetype.contains(id)) {
            return Some(Obstacle::Disabled);
        }
        let lacking = self.wired.iter().find(|&&(id, _)| !archetype.contains(id));
        lacking.map(|&(_, name)| Obstacle::Lacks(name))
    }
}

impl Server {
    /// The agent whose turn this is, or `None` if the turn is stale.
    #[inline]
    pub(super) fn agent_for<'a>(
        &self,
        agents: &'a mut dyn AgentLookup,
        turn: Turn,
    ) -> Option<(Mut<'a, AgentState>, &'a Archetype)> {
        let found = agents.find(turn.entity());
        found.filter(|(agent, _)| {
            agent.crowd == self.crowd && Turn::of(turn.entity(), agent) == turn
        })
    }

    /// Starts a batch, or finds that it already holds the paused run that is next.
    pub(super) fn gather(
        &mut self,
        world: &mut World,
        query: &mut dyn AgentQuery,
        batch: &mut Batch,
        reading: Reading,
        last_rank: i64,
    ) {
        let mut room = 1;
        if let Reading::Afresh { room: wanted } = reading {
            self.paused_run = None;
            self.fit_batch(batch);
            room = wanted.min(batch.capacity());
        }
        batch.streams.clear();
        let mut access = self.access.take().expect("the frame has begun");
        // Consecutive agents mostly share an archetype, so the last one that passed isn't checked
        // again.
        let (mut last_fit, mut is_resumed) = (None, false);
        query.open(world, &mut |agents| {
            while self.members.turns.len() < room
                && let Some(turn) = self.turns.pop_up_to(last_rank)
            {
                let Some((mut agent, archetype)) = self.agent_for(agents, turn) else { continue };
                let is_known = last_fit == Some(archetype.id());
                let obstacle =
                    if is_known { None } else { access.requirements.obstacle(archetype) };
                last_fit = obstacle.is_none().then_some(archetype.id());
                let agent = agent.bypass_change_detection();
                if self.can_run(turn, agent, obstacle) {
                    is_resumed = self.admit(batch, turn.entity(), agent, reading);
                }
            }
        });
        self.members.errors.resize(self.members.turns.len(), None);
        if !is_resumed {
            self.paused_run = None;
            for (column, gather) in &mut access.inputs {
                gather(world, &mut self.members, &mut batch.inputs[*column]);
            }
        }
        if self.paused_run.is_none() {
            batch.start();
        }
        (self.access, self.gathered_in) = (Some(access), Some(self.frame));
    }

    /// Says whether an agent can run, and ends its turn if it can't.
    #[inline]
    fn can_run(&mut self, turn: Turn, agent: &mut AgentState, obstacle: Option<Obstacle>) -> bool {
        let checked = match obstacle {
            Some(Obstacle::Disabled) => {
                // No event says when an entity is enabled again, so it is checked in each frame.
                agent.memory.end_run();
                agent.due = self.frame.saturating_add(1);
                self.turns.add(turn.entity(), agent, self.frame);
                return false;
            }
            Some(Obstacle::Lacks(name)) => Err(error!(InvalidInput, "it has no `{name}`")),
            None => agent.memory.move_to(&self.policy.layout),
        };
        let Err(error) = checked else { return true };
        agent.has_asked = false;
        self.conclude(turn, agent, Some(error));
        false
    }

    /// Gives an agent a row and copies its state there. It says whether a paused run gave its inputs.
    #[inline]
    fn admit(
        &mut self,
        batch: &mut Batch,
        entity: Entity,
        agent: &mut AgentState,
        reading: Reading,
    ) -> bool {
        match agent.memory.progress().filter(|_| reading == Reading::OneRun) {
            Some(progress) => self.resume(batch, agent, progress),
            None => {
                agent.memory.end_run();
                agent.has_asked = false;
            }
        }
        for (source, column) in self.policy.sources.iter().zip(&mut batch.inputs) {
            if let Source::State(slot) = *source {
                let row = column.row_mut(self.members.turns.len());
                agent.memory.read(&self.policy.layout.slots[slot], row);
            }
        }
        batch.streams.push(agent.stream);
        self.members.turns.push(Turn::of(entity, agent));
        agent.memory.progress().is_some()
    }

    /// Copies a paused run's inputs to the first row. The batch's progress is kept only if it is of
    /// that same run.
    #[inline(never)]
    fn resume(&mut self, batch: &mut Batch, agent: &AgentState, progress: &Progress) {
        let mut is_same = self.paused_run.is_some_and(|run| run.stream == agent.stream)
            && self.has_states_of(agent, batch, 0);
        let mut rest = &progress.inputs[..];
        for column in self.policy.component_columns() {
            let row = batch.inputs[column].row_mut(0);
            let saved = rest.split_off(..row.len()).expect("it was checked when it moved in");
            if row != saved {
                row.copy_from_slice(saved);
                is_same = false;
            }
        }
        self.paused_run.take_if(|_| !is_same);
    }

    /// Writes a batch's results to its agents, and returns how many agents it had.
    pub(super) fn scatter(
        &mut self,
        world: &mut World,
        query: &mut dyn AgentQuery,
        batch: &mut Batch,
    ) -> usize {
        let mut members = std::mem::take(&mut self.members);
        for (row, error) in batch.errors.drain(..) {
            members.errors[row].get_or_insert(error);
        }
        if self.gathered_in != Some(self.frame) {
            query.open(world, &mut |agents| {
                for (row, turn) in members.turns.iter_mut().enumerate() {
                    // An agent that changed since it was gathered has a new turn, so this result is
                    // dropped.
                    let found = agents.find(turn.entity());
                    if !found.is_some_and(|(mut agent, _)| {
                        self.is_unchanged(agent.bypass_change_detection(), batch, row)
                    }) {
                        turn.cancel();
                    }
                }
            });
        }
        let access = self.access.as_mut().expect("the frame has begun");
        for (scatter, column) in access.outputs.iter_mut().zip(&mut batch.results) {
            scatter(world, &mut members, column);
        }
        let states = &batch.results[self.policy.outputs.len()..];
        query.open(world, &mut |agents| {
            for (row, (&turn, error)) in members.turns.iter().zip(&mut members.errors).enumerate() {
                let Some((mut agent, _)) = agents.find(turn.entity()) else { continue };
                let agent = &mut *agent;
                if error.is_none() {
                    agent.memory.write(states.iter().map(|column| column.row(row)));
                    agent.stream =
                        Stream::new(agent.stream.id(), agent.stream.step().wrapping_add(1));
                }
                self.conclude(turn, agent, error.take());
            }
        });
        let count = members.turns.len();
        members.clear();
        self.members = members;
        count
    }

    /// Whether an agent's crowd, state and stream are those that its result came from.
    fn is_unchanged(&self, agent: &mut AgentState, batch: &Batch, row: usize) -> bool {
        self.gathered_in.is_some()
            && (agent.crowd, agent.stream) == (self.crowd, batch.streams[row])
            && agent.memory.move_to(&self.policy.layout).is_ok()
            && self.has_states_of(agent, batch, row)
    }

    fn has_states_of(&self, agent: &AgentState, batch: &Batch, row: usize) -> bool {
        let holds = |(source, column): (&Source, &Column)| match *source {
            Source::State(slot) => {
                agent.memory.holds(&self.policy.layout.slots[slot], column.row(row))
            }
            Source::Component(_) => true,
        };
        self.policy.sources.iter().zip(&batch.inputs).all(holds)
    }

    /// Ends an agent's turn, and queues its next one.
    #[inline(always)]
    fn conclude(&mut self, turn: Turn, agent: &mut AgentState, error: Option<Error>) {
        let report = &mut self.report;
        report.longest_wait = report.longest_wait.max(self.frame.saturating_sub(turn.due));
        match &error {
            None => report.served += 1,
            Some(error) => {
                report.failed += 1;
                report.first_failure.get_or_insert_with(|| (turn.entity(), error.clone()));
            }
        }
        agent.memory.end_run();
        (agent.error, agent.due) = (error.map(Arc::new), agent.due_after(self.frame));
        self.turns.add(turn.entity(), agent, self.frame);
    }
}
