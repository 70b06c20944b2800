//! Agents by their ids, in a world of their own. They are the same entities as in a game.

use std::collections::{BTreeMap, HashSet};

use nervure::ecs::bevy_ecs::prelude::*;
use nervure::ecs::{Agent, Cadence, Crowd, run_models};
use nervure::{Error, ErrorKind, Result};

use super::columns::Row;
use crate::error::invalid;

pub struct Population {
    world: World,
    crowd: Entity,
    agents: BTreeMap<u64, Entity>,
    /// The ids of the last call, row by row. Only these agents want decisions.
    active_ids: Vec<u64>,
    active: Vec<Entity>,
}

impl Population {
    pub fn new() -> Self {
        let mut world = World::new();
        let crowd = world.spawn_empty().id();
        Self { world, crowd, agents: BTreeMap::new(), active_ids: Vec::new(), active: Vec::new() }
    }

    pub fn set_crowd(&mut self, crowd: Crowd) {
        self.world.entity_mut(self.crowd).insert(crowd);
    }

    pub fn ids(&self) -> Vec<u64> {
        self.agents.keys().copied().collect()
    }

    pub fn agent(&self, id: u64) -> Option<&Agent> {
        self.world.get(*self.agents.get(&id)?)
    }

    pub fn known_agent(&self, id: u64) -> Result<&Agent> {
        let unknown = || Error::new(ErrorKind::UnknownKey, format_args!("there is no agent {id}"));
        self.agent(id).ok_or_else(unknown)
    }

    pub fn reset(&mut self, id: u64) {
        if let Some(&entity) = self.agents.get(&id) {
            self.agent_mut(entity).reset_state();
        }
    }

    pub fn remove(&mut self, id: u64) {
        if let Some(entity) = self.agents.remove(&id) {
            self.deactivate();
            self.world.despawn(entity);
        }
    }

    /// An agent's bytes, as those of one that decides in every frame.
    pub fn save(&self, id: u64) -> Result<Vec<u8>> {
        let mut agent = self.known_agent(id)?.clone().with_cadence(Cadence::Every(1));
        agent.set_due(None);
        Ok(agent.to_bytes())
    }

    /// Adds or replaces an agent, and returns its id. One that is trusted is of this model for certain.
    pub fn load(&mut self, bytes: &[u8], is_trusted: bool) -> Result<u64> {
        let mut agent = Agent::from_bytes(self.crowd, bytes)?.with_cadence(Cadence::OnDemand);
        agent.set_due(None);
        if is_trusted {
            let state = agent.state().to_vec();
            agent.set_state(&state);
        }
        self.world.get::<Crowd>(self.crowd).map_or(Ok(()), |crowd| crowd.check(&agent))?;
        let id = agent.stream().id();
        self.remove(id);
        self.agents.insert(id, self.world.spawn((agent, Row(0))).id());
        Ok(id)
    }

    /// Gives each id its row, and spawns those that are new.
    pub fn activate(&mut self, ids: &[u64]) -> Result<()> {
        if self.active_ids == ids {
            return Ok(());
        }
        let mut seen = HashSet::with_capacity(ids.len());
        if let Some(id) = ids.iter().find(|&id| !seen.insert(id)) {
            return Err(invalid(format_args!("agent {id} is given twice")));
        }
        self.deactivate();
        for (row, &id) in ids.iter().enumerate() {
            let spawn = || self.world.spawn((Agent::new(self.crowd, id), Row(row))).id();
            let entity = *self.agents.entry(id).or_insert_with(spawn);
            self.world.get_mut::<Row>(entity).expect("each agent has one").0 = row;
            self.set_cadence(entity, Cadence::Every(1));
            self.active.push(entity);
        }
        self.active_ids.extend_from_slice(ids);
        Ok(())
    }

    /// Resets the states of the active agents whose rows are marked.
    pub fn reset_rows(&mut self, mask: &[bool]) {
        for row in (0..self.active.len()).filter(|&row| mask.get(row) == Some(&true)) {
            self.agent_mut(self.active[row]).reset_state();
        }
    }

    /// Has each active agent decide, and returns the rows of those that failed.
    pub fn decide(&mut self) -> Vec<(usize, Error)> {
        run_models(&mut self.world);
        // This is the upkeep that an app would do between frames.
        self.world.clear_trackers();
        self.world.check_change_ticks();

        let report = self.world.get::<Crowd>(self.crowd).expect("it is wired").report();
        assert_eq!(report.served + report.failed, self.active.len(), "each agent had one turn");
        if report.failed == 0 {
            return Vec::new();
        }
        let error = |(row, &entity)| Some((row, self.world.get::<Agent>(entity)?.error()?.clone()));
        self.active.iter().enumerate().filter_map(error).collect()
    }

    fn deactivate(&mut self) {
        self.active_ids.clear();
        while let Some(entity) = self.active.pop() {
            self.set_cadence(entity, Cadence::OnDemand);
        }
    }

    fn set_cadence(&mut self, entity: Entity, cadence: Cadence) {
        let mut agent = self.agent_mut(entity);
        agent.set_cadence(cadence);
        agent.set_due(None);
    }

    fn agent_mut(&mut self, entity: Entity) -> Mut<'_, Agent> {
        self.world.get_mut(entity).expect("it is an agent")
    }
}
