//! Moving bytes between agents' entities and a batch.

use std::sync::Arc;

use bevy_ecs::archetype::Archetype;
use bevy_ecs::component::ComponentId;
use bevy_ecs::prelude::*;
use bevy_ecs::world::WorldId;
use nervure_tensor::error;

use super::Server;
use crate::ecs::access::{Minds, Roster, disabling};
use crate::ecs::agent::Mind;
use crate::ecs::link::{Carrier, Link};
use crate::ecs::memory::Progress;
use crate::ecs::policy::{Policy, Source};
use crate::ecs::turns::Turn;
use crate::engine::{Batch, Column};
use crate::{Error, Stream};

/// A crowd's way to its components in one world.
pub(super) struct Access {
    pub world: WorldId,
    /// Each with the position of its column.
    inputs: Vec<(usize, Box<dyn Carrier>)>,
    outputs: Vec<Box<dyn Carrier>>,
    needs: Needs,
}

/// What an entity must have for a turn, and what it mustn't.
struct Needs {
    wired: Vec<(ComponentId, &'static str)>,
    disabling: Vec<ComponentId>,
}

enum Hindrance {
    Disabled,
    Lacks(&'static str),
}

/// Whom a batch takes, and where their inputs come from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reading {
    /// Up to this many agents, from their components. Any paused run of theirs is dropped.
    Afresh { room: usize },
    /// One agent, from its paused run if it has one.
    OneRun,
}

impl Access {
    pub fn new(world: &mut World, policy: &Policy) -> Self {
        let mut needs = Needs { wired: Vec::new(), disabling: disabling(world).collect() };
        let mut open = |link: &Link| {
            let (id, carrier) = (link.open)(world);
            needs.wired.push((id, link.name));
            carrier
        };
        let inputs =
            policy.sources.iter().enumerate().filter_map(|(column, source)| match source {
                Source::Component(link) => Some((column, open(link))),
                Source::State(_) => None,
            });
        let (inputs, outputs) = (inputs.collect(), policy.outputs.iter().map(open).collect());
        Self { world: world.id(), inputs, outputs, needs }
    }
}

impl Needs {
    fn hindrance(&self, archetype: &Archetype) -> Option<Hindrance> {
        if self.disabling.iter().any(|&id| archetype.contains(id)) {
            return Some(Hindrance::Disabled);
        }
        let lacking = self.wired.iter().find(|&&(id, _)| !archetype.contains(id));
        lacking.map(|&(_, name)| Hindrance::Lacks(name))
    }
}

impl Server {
    /// The agent whose turn it is, unless it has had another since.
    #[inline]
    pub(super) fn owner<'a>(
        &self,
        minds: &'a mut dyn Minds,
        turn: Turn,
    ) -> Option<(Mut<'a, Mind>, &'a Archetype)> {
        let found = minds.find(turn.entity());
        found.filter(|(mind, _)| mind.crowd == self.crowd && Turn::of(turn.entity(), mind) == turn)
    }

    /// Starts a batch, or finds that it already holds the paused run that is next.
    pub(super) fn gather(
        &mut self,
        world: &mut World,
        roster: &mut dyn Roster,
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
        // Neighbours in the queue mostly have the same components.
        let (mut last_fit, mut is_resumed) = (None, false);
        roster.open(world, &mut |minds| {
            while self.members.turns.len() < room
                && let Some(turn) = self.turns.pop_up_to(last_rank)
            {
                let Some((mut mind, archetype)) = self.owner(minds, turn) else { continue };
                let is_known = last_fit == Some(archetype.id());
                let hindrance = if is_known { None } else { access.needs.hindrance(archetype) };
                last_fit = hindrance.is_none().then_some(archetype.id());
                let mind = mind.bypass_change_detection();
                if self.is_fit(turn, mind, hindrance) {
                    is_resumed = self.admit(batch, turn.entity(), mind, reading);
                }
            }
        });
        self.members.errors.resize(self.members.turns.len(), None);
        if !is_resumed {
            self.paused_run = None;
            for (column, carrier) in &mut access.inputs {
                carrier.carry(world, &mut self.members, &mut batch.inputs[*column]);
            }
        }
        if self.paused_run.is_none() {
            batch.start();
        }
        (self.access, self.gathered_in) = (Some(access), Some(self.frame));
    }

    /// Says whether an agent can run, and ends its turn if it can't.
    #[inline]
    fn is_fit(&mut self, turn: Turn, mind: &mut Mind, hindrance: Option<Hindrance>) -> bool {
        let checked = match hindrance {
            Some(Hindrance::Disabled) => {
                // Nothing tells when it is enabled again, so it is looked at in each frame.
                mind.memory.end_run();
                mind.due = self.frame.saturating_add(1);
                self.turns.add(turn.entity(), mind, self.frame);
                return false;
            }
            Some(Hindrance::Lacks(name)) => Err(error!(InvalidInput, "it has no `{name}`")),
            None => mind.memory.move_to(&self.policy.home),
        };
        let Err(error) = checked else { return true };
        mind.has_asked = false;
        self.conclude(turn, mind, Some(error));
        false
    }

    /// Gives an agent a row and copies its state there. It says whether a paused run gave its inputs.
    #[inline]
    fn admit(
        &mut self,
        batch: &mut Batch,
        entity: Entity,
        mind: &mut Mind,
        reading: Reading,
    ) -> bool {
        match mind.memory.progress().filter(|_| reading == Reading::OneRun) {
            Some(progress) => self.resume(batch, mind, progress),
            None => {
                mind.memory.end_run();
                mind.has_asked = false;
            }
        }
        for (source, column) in self.policy.sources.iter().zip(&mut batch.inputs) {
            if let Source::State(slot) = *source {
                let row = column.row_mut(self.members.turns.len());
                mind.memory.read(&self.policy.home.slots[slot], row);
            }
        }
        batch.streams.push(mind.stream);
        self.members.turns.push(Turn::of(entity, mind));
        mind.memory.progress().is_some()
    }

    /// Copies a paused run's inputs to the first row, and forgets the run there unless it is the same.
    #[inline(never)]
    fn resume(&mut self, batch: &mut Batch, mind: &Mind, progress: &Progress) {
        let mut is_same = self.paused_run.is_some_and(|run| run.stream == mind.stream)
            && self.has_states_of(mind, batch, 0);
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

    /// Gives the agents of a batch their results, and gives their number.
    pub(super) fn scatter(
        &mut self,
        world: &mut World,
        roster: &mut dyn Roster,
        batch: &mut Batch,
    ) -> usize {
        let mut members = std::mem::take(&mut self.members);
        for (row, error) in batch.errors.drain(..) {
            members.errors[row].get_or_insert(error);
        }
        if self.gathered_in != Some(self.frame) {
            roster.open(world, &mut |minds| {
                for (row, turn) in members.turns.iter_mut().enumerate() {
                    // Whoever changed the agent since has given it a new turn.
                    let found = minds.find(turn.entity());
                    if !found.is_some_and(|(mut mind, _)| {
                        self.is_as_read(mind.bypass_change_detection(), batch, row)
                    }) {
                        turn.cancel();
                    }
                }
            });
        }
        let access = self.access.as_mut().expect("the frame has begun");
        for (carrier, column) in access.outputs.iter_mut().zip(&mut batch.results) {
            carrier.carry(world, &mut members, column);
        }
        let states = &batch.results[self.policy.outputs.len()..];
        roster.open(world, &mut |minds| {
            for (row, (&turn, error)) in members.turns.iter().zip(&mut members.errors).enumerate() {
                let Some((mut mind, _)) = minds.find(turn.entity()) else { continue };
                let mind = &mut *mind;
                if error.is_none() {
                    mind.memory.write(states.iter().map(|column| column.row(row)));
                    mind.stream = Stream::new(mind.stream.id(), mind.stream.step().wrapping_add(1));
                }
                self.conclude(turn, mind, error.take());
            }
        });
        let count = members.turns.len();
        members.turns.clear();
        members.errors.clear();
        self.members = members;
        count
    }

    /// Whether an agent's crowd, state and stream are those that its result came from.
    fn is_as_read(&self, mind: &mut Mind, batch: &Batch, row: usize) -> bool {
        self.gathered_in.is_some()
            && (mind.crowd, mind.stream) == (self.crowd, batch.streams[row])
            && mind.memory.move_to(&self.policy.home).is_ok()
            && self.has_states_of(mind, batch, row)
    }

    fn has_states_of(&self, mind: &Mind, batch: &Batch, row: usize) -> bool {
        let holds = |(source, column): (&Source, &Column)| match *source {
            Source::State(slot) => {
                mind.memory.holds(&self.policy.home.slots[slot], column.row(row))
            }
            Source::Component(_) => true,
        };
        self.policy.sources.iter().zip(&batch.inputs).all(holds)
    }

    /// Ends an agent's turn, and gives it its next.
    #[inline(always)]
    fn conclude(&mut self, turn: Turn, mind: &mut Mind, error: Option<Error>) {
        let report = &mut self.report;
        report.longest_wait = report.longest_wait.max(self.frame.saturating_sub(turn.due));
        match &error {
            None => report.served += 1,
            Some(error) => {
                report.failed += 1;
                report.first_failure.get_or_insert_with(|| (turn.entity(), error.clone()));
            }
        }
        mind.memory.end_run();
        (mind.error, mind.due) = (error.map(Arc::new), mind.due_after(self.frame));
        self.turns.add(turn.entity(), mind, self.frame);
    }
}
