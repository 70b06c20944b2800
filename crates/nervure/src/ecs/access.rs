//! Type-erased access to agents, so that the executor isn't generic over their roles.

use std::any::{TypeId, type_name};

use bevy_ecs::archetype::Archetype;
use bevy_ecs::change_detection::Tick;
use bevy_ecs::component::ComponentId;
use bevy_ecs::entity_disabling::DefaultQueryFilters;
use bevy_ecs::lifecycle::HookContext;
use bevy_ecs::prelude::*;
use bevy_ecs::query::QueryData;
use bevy_ecs::world::DeferredWorld;

use super::Agent;
use super::agent::AgentState;

/// The components that hide an entity from queries.
pub(super) fn disabling(world: &World) -> impl Iterator<Item = ComponentId> {
    world.get_resource().into_iter().flat_map(DefaultQueryFilters::disabling_ids)
}

/// A query that disabled entities match too.
pub(super) fn query<D: QueryData>(world: &mut World) -> QueryState<D> {
    let (ids, mut builder) = (Vec::from_iter(disabling(world)), QueryBuilder::new(world));
    for id in ids {
        builder.or(|either| _ = either.with_id(id).without_id(id));
    }
    builder.build()
}

/// One type of [`Agent`].
#[derive(Clone, Copy)]
pub(super) struct Role {
    pub id: TypeId,
    pub name: &'static str,
    pub open: fn(&mut World) -> Box<dyn AgentQuery>,
}

impl Role {
    pub fn of<R: 'static>() -> Self {
        let open =
            |world: &mut World| -> Box<dyn AgentQuery> { Box::new(query::<Member<R>>(world)) };
        Self { id: TypeId::of::<R>(), name: type_name::<R>(), open }
    }
}

impl Default for Role {
    fn default() -> Self {
        Self::of::<()>()
    }
}

/// Every role that an agent has had in a world. It lets agents that no crowd serves get an error.
#[derive(Resource, Default)]
pub(super) struct Roles(pub Vec<Role>);

impl Roles {
    fn has(&self, role: Role) -> bool {
        self.0.iter().any(|known| known.id == role.id)
    }

    pub fn add(&mut self, role: Role) {
        if !self.has(role) {
            self.0.push(role);
        }
    }

    /// The hook for an agent that is added to an entity.
    pub fn note<R: 'static>(mut world: DeferredWorld<'_>, _: HookContext) {
        if !world.get_resource::<Self>().is_some_and(|roles| roles.has(Role::of::<R>())) {
            let add = |world: &mut World| world.get_resource_or_init::<Self>().add(Role::of::<R>());
            world.commands().queue(add);
        }
    }
}

/// A type-erased query for all the agents in one role.
pub(super) trait AgentQuery: Send + Sync {
    fn count(&mut self, world: &World) -> usize;

    /// Lists the agents that have changed since a tick, or all of them if there is no tick.
    fn list(&mut self, world: &mut World, since: Option<Tick>, entities: &mut Vec<Entity>);

    /// Calls `work` with a way to look up agents by entity.
    fn open(&mut self, world: &mut World, work: &mut dyn FnMut(&mut dyn AgentLookup));
}

/// Finds an entity's agent, and the archetype that says which other components it has.
pub(super) trait AgentLookup {
    fn find(&mut self, entity: Entity) -> Option<(Mut<'_, AgentState>, &Archetype)>;
}

type Member<R> = (Entity, &'static mut Agent<R>, &'static Archetype);

impl<R: 'static> AgentQuery for QueryState<Member<R>> {
    fn count(&mut self, world: &World) -> usize {
        self.iter(world).size_hint().1.unwrap_or(0)
    }

    fn list(&mut self, world: &mut World, since: Option<Tick>, entities: &mut Vec<Entity>) {
        let now = world.change_tick();
        self.iter_mut(world).for_each(|(entity, agent, _)| {
            if since.is_none_or(|since| agent.last_changed().is_newer_than(since, now)) {
                entities.push(entity);
            }
        });
    }

    fn open(&mut self, world: &mut World, work: &mut dyn FnMut(&mut dyn AgentLookup)) {
        work(&mut self.query_mut(world));
    }
}

impl<R: 'static> AgentLookup for Query<'_, '_, Member<R>> {
    fn find(&mut self, entity: Entity) -> Option<(Mut<'_, AgentState>, &Archetype)> {
        let (_, agent, archetype) = self.get_mut(entity).ok()?;
        Some((agent.map_unchanged(|agent| &mut agent.inner), archetype))
    }
}
