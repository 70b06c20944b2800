//! Moving bytes between agents' entities and a batch.

use bevy_ecs::archetype::Archetype;
use bevy_ecs::change_detection::Tick;
use bevy_ecs::component::ComponentId;
use bevy_ecs::prelude::*;
use bevy_ecs::world::WorldId;
use nervure_tensor::{ensure, error};

use super::Server;
use crate::ecs::access::{Carrier, Link, Minds, Role, Roster, disabling};
use crate::ecs::agent::Mind;
use crate::ecs::policy::{Policy, Source};
use crate::ecs::turns::Turn;
use crate::engine::{Batch, Column};
use crate::{Error, Result, Stream};

/// A crowd's way into one world.
pub(super) struct Access {
    pub world: WorldId,
    pub roster: Box<dyn Roster>,
    /// When the roster was last looked at.
    pub seen: Tick,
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

impl Access {
    pub fn new(world: &mut World, role: Role, policy: &Policy) -> Self {
        let mut needs = Needs { wired: Vec::new(), disabling: disabling(world) };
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
        let (roster, seen) = (role.0(world), world.change_tick());
        Self { world: world.id(), roster, seen, inputs, outputs, needs }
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

    /// Starts a batch with up to `room` agents.
    pub(super) fn gather(
        &mut self,
        (world, access): (&mut World, &mut Access),
        batch: &mut Batch,
        room: usize,
        last_rank: i64,
    ) {
        batch.streams.clear();
        let Access { roster, inputs, needs, .. } = access;
        // Neighbours in the queue mostly have the same components.
        let mut last_fit = None;
        roster.open(world, &mut |minds| {
            while self.members.len() < room
                && let Some(turn) = self.turns.pop_up_to(last_rank)
            {
                let Some((mut mind, archetype)) = self.owner(minds, turn) else { continue };
                let is_known = last_fit == Some(archetype.id());
                let hindrance = if is_known { None } else { needs.hindrance(archetype) };
                last_fit = hindrance.is_none().then_some(archetype.id());
                self.admit(batch, turn, mind.bypass_change_detection(), hindrance);
            }
        });
        for (column, carrier) in inputs {
            carrier.carry(world, &self.members, &mut batch.inputs[*column]);
        }
        batch.start();
        self.gathered_in = Some(self.frame);
    }

    /// Gives an agent a row and copies its state there, or else ends its turn.
    #[inline]
    fn admit(
        &mut self,
        batch: &mut Batch,
        turn: Turn,
        mind: &mut Mind,
        hindrance: Option<Hindrance>,
    ) {
        let checked = match hindrance {
            Some(Hindrance::Disabled) => {
                // Nothing tells when it is enabled again, so it is looked at in each frame.
                mind.due = self.frame + 1;
                return self.turns.add(turn.entity(), mind, self.frame);
            }
            Some(Hindrance::Lacks(name)) => Err(error!(InvalidInput, "it has no `{name}`")),
            None => self.check_state(mind),
        };
        mind.has_asked = false;
        if let Err(error) = checked {
            return self.conclude(turn, mind, Some(error));
        }
        for (source, column) in self.policy.sources.iter().zip(&mut batch.inputs) {
            if let Source::State(slot) = *source {
                mind.memory.read(&self.policy.home.slots[slot], column.row_mut(self.members.len()));
            }
        }
        batch.streams.push(mind.stream);
        self.members.push(turn);
    }

    #[inline]
    fn check_state(&self, mind: &Mind) -> Result<()> {
        let (own, needed) = (mind.memory.bytes().len(), self.policy.home.size());
        ensure!(
            own == needed || own == 0,
            InvalidInput,
            "its state has {own} bytes, but the model's has {needed}"
        );
        Ok(())
    }

    /// Gives the agents of a batch their results, and gives their number.
    pub(super) fn scatter(
        &mut self,
        (world, access): (&mut World, &mut Access),
        batch: &mut Batch,
    ) -> usize {
        let (mut members, mut errors) =
            (std::mem::take(&mut self.members), std::mem::take(&mut batch.errors));
        access.roster.open(world, &mut |minds| {
            let mut failures = errors.drain(..).peekable();
            for (row, turn) in members.iter_mut().enumerate() {
                let error = failures.next_if(|failure| failure.0 == row).map(|failure| failure.1);
                if self.settle(minds, (batch, row), *turn, error).is_none() {
                    turn.cancel();
                }
            }
        });
        for (carrier, column) in access.outputs.iter_mut().zip(&mut batch.results) {
            carrier.carry(world, &members, column);
        }
        let count = members.len();
        members.clear();
        (self.members, batch.errors) = (members, errors);
        count
    }

    /// Ends the turn of the agent in a row. It is `Some` if the agent is to get its outputs.
    #[inline]
    fn settle(
        &mut self,
        minds: &mut dyn Minds,
        (batch, row): (&Batch, usize),
        turn: Turn,
        error: Option<Error>,
    ) -> Option<()> {
        let (mut mind, _) = minds.find(turn.entity()).filter(|own| own.0.crowd == self.crowd)?;
        // Whoever changed the agent since has given it a new turn.
        (self.gathered_in? == self.frame || self.is_as_read(&mind, batch, row)).then_some(())?;
        let (mind, is_decided) = (&mut *mind, error.is_none());
        if is_decided {
            let states = &batch.results[self.policy.outputs.len()..];
            mind.memory.write(states.iter().map(|column| column.row(row)));
            mind.stream = Stream::new(mind.stream.id(), mind.stream.step().wrapping_add(1));
        }
        self.conclude(turn, mind, error);
        is_decided.then_some(())
    }

    /// Whether an agent's state and stream are those that its result came from.
    fn is_as_read(&self, mind: &Mind, batch: &Batch, row: usize) -> bool {
        let holds = |(source, column): (&Source, &Column)| match *source {
            Source::State(slot) => {
                mind.memory.holds(&self.policy.home.slots[slot], column.row(row))
            }
            Source::Component(_) => true,
        };
        mind.stream == batch.streams[row]
            && self.check_state(mind).is_ok()
            && self.policy.sources.iter().zip(&batch.inputs).all(holds)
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
        (mind.error, mind.due) = (error, mind.due_after(self.frame));
        self.turns.add(turn.entity(), mind, self.frame);
    }
}
