//! Moving bytes between agents' entities and a batch.

use bevy_ecs::entity_disabling::Disabled;
use bevy_ecs::prelude::*;
use nervure_tensor::{ensure, error};

use super::Server;
use crate::ecs::access::Link;
use crate::ecs::agent::Mind;
use crate::ecs::policy::Source;
use crate::ecs::turns::Turn;
use crate::engine::{Batch, Column};
use crate::{Error, Result, Stream};

impl Server {
    /// Whether a turn is still that of one of its agents.
    pub(super) fn is_current(&self, world: &mut World, turn: Turn) -> bool {
        entity(world, turn).is_some_and(|mut entity| {
            self.mind(&mut entity).is_some_and(|mind| Turn::of(turn.entity, &mind) == turn)
        })
    }

    #[inline]
    fn mind<'a>(&self, entity: &'a mut EntityMut<'_>) -> Option<Mut<'a, Mind>> {
        (self.role.mind)(entity).filter(|mind| mind.crowd == self.crowd)
    }

    /// Starts a batch with up to `room` agents.
    pub(super) fn gather(
        &mut self,
        world: &mut World,
        batch: &mut Batch,
        room: usize,
        last_rank: i64,
    ) {
        batch.streams.clear();
        let disabled = world.component_id::<Disabled>();
        while self.members.len() < room
            && self.turns.peek().is_some_and(|turn| turn.rank <= last_rank)
        {
            let Some(turn) = self.turns.pop() else { break };
            let Some(mut entity) = entity(world, turn) else { continue };
            let is_disabled = disabled.is_some_and(|id| entity.contains_id(id));
            let (row, slots) = (self.members.len(), &self.policy.home.slots);
            let read = self.read_components(&entity, batch, row);
            let Some(mut mind) =
                self.mind(&mut entity).filter(|mind| Turn::of(turn.entity, mind) == turn)
            else {
                continue;
            };
            let mind = mind.bypass_change_detection();
            if is_disabled {
                // Nothing tells when it is enabled again, so it is looked at in each frame.
                mind.due = self.frame + 1;
                self.turns.add(turn.entity, mind, self.frame);
                continue;
            }
            mind.has_asked = false;
            if let Err(error) = read.and_then(|()| self.check_state(mind)) {
                self.conclude(turn, mind, Some(error));
                continue;
            }
            for (source, column) in self.policy.sources.iter().zip(&mut batch.inputs) {
                if let Source::State(slot) = *source {
                    mind.memory.read(&slots[slot], column.row_mut(row));
                }
            }
            batch.streams.push(mind.stream);
            self.members.push(turn);
        }
        batch.start();
        self.gathered_in = Some(self.frame);
    }

    #[inline]
    fn read_components(&self, entity: &EntityMut<'_>, batch: &mut Batch, row: usize) -> Result<()> {
        let read = |link: &Link| {
            (link.read)(entity).ok_or_else(|| error!(InvalidInput, "it has no `{}`", link.name))
        };
        for (source, column) in self.policy.sources.iter().zip(&mut batch.inputs) {
            if let Source::Component(link) = source {
                column.row_mut(row).copy_from_slice(read(link)?);
            }
        }
        self.policy.outputs.iter().try_for_each(|link| read(link).map(drop))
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
    pub(super) fn scatter(&mut self, world: &mut World, batch: &mut Batch) -> usize {
        let (mut members, mut errors) =
            (std::mem::take(&mut self.members), std::mem::take(&mut batch.errors));
        let mut failures = errors.drain(..).peekable();
        let (outputs, states) = batch.results.split_at(self.policy.outputs.len());
        for (row, &turn) in members.iter().enumerate() {
            let error = failures.next_if(|failure| failure.0 == row).map(|failure| failure.1);
            let Some(mut entity) = entity(world, turn) else { continue };
            let Some(mut mind) = self.mind(&mut entity) else { continue };
            // Whoever changed the agent since has given it a new turn.
            if self
                .gathered_in
                .is_none_or(|frame| frame != self.frame && !self.is_as_read(&mind, batch, row))
            {
                continue;
            }
            let is_decided = error.is_none();
            if is_decided {
                mind.memory.write(states.iter().map(|column| column.row(row)));
                mind.stream = Stream::new(mind.stream.id(), mind.stream.step().wrapping_add(1));
            }
            self.conclude(turn, &mut mind, error);
            for (link, column) in self.policy.outputs.iter().zip(outputs).filter(|_| is_decided) {
                (link.write)(&mut entity, column.row(row));
            }
        }
        let count = members.len();
        members.clear();
        drop(failures);
        (self.members, batch.errors) = (members, errors);
        count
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
    #[inline]
    fn conclude(&mut self, turn: Turn, mind: &mut Mind, error: Option<Error>) {
        let report = &mut self.report;
        report.longest_wait = report.longest_wait.max(self.frame.saturating_sub(turn.due()));
        match &error {
            None => report.served += 1,
            Some(error) => {
                report.failed += 1;
                report.first_failure.get_or_insert_with(|| (turn.entity, error.clone()));
            }
        }
        (mind.error, mind.due) = (error, mind.due_after(self.frame));
        self.turns.add(turn.entity, mind, self.frame);
    }
}

#[inline]
fn entity(world: &mut World, turn: Turn) -> Option<EntityMut<'_>> {
    world.get_entity_mut(turn.entity).ok().map(EntityMut::from)
}
