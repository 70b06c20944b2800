//! Reaching the user's components without naming their types.

use std::any::type_name;
use std::fmt;

use bevy_ecs::archetype::Archetype;
use bevy_ecs::change_detection::Tick;
use bevy_ecs::component::{ComponentId, Mutable};
use bevy_ecs::entity_disabling::DefaultQueryFilters;
use bevy_ecs::prelude::*;
use bevy_ecs::query::QueryData;
use bytemuck::Pod;

use super::Agent;
use super::agent::Mind;
use super::turns::Turn;
use crate::engine::Column;

/// One type of component, as bytes.
#[derive(Clone, Copy)]
pub(super) struct Link {
    pub name: &'static str,
    pub size: usize,
    pub open: fn(&mut World) -> (ComponentId, Box<dyn Carrier>),
}

impl Link {
    pub fn reading<T: Component + Pod>() -> Self {
        Self {
            name: type_name::<T>(),
            size: size_of::<T>(),
            open: |world| (world.register_component::<T>(), Box::new(query::<&T>(world))),
        }
    }

    pub fn writing<T: Component<Mutability = Mutable> + Pod>() -> Self {
        Self {
            open: |world| (world.register_component::<T>(), Box::new(query::<&mut T>(world))),
            ..Self::reading::<T>()
        }
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

/// A link in one world.
pub(super) trait Carrier: Send + Sync {
    /// Copies each member's component to its row, or from it. One that has none is passed over.
    fn carry(&mut self, world: &mut World, members: &[Turn], column: &mut Column);
}

impl<T: Component + Pod> Carrier for QueryState<&'static T> {
    fn carry(&mut self, world: &mut World, members: &[Turn], column: &mut Column) {
        let components =
            self.query(world).iter_many_inner(members.iter().map(|turn| turn.entity()));
        for (row, component) in components.enumerate() {
            if let Ok(component) = component {
                column.row_mut(row).copy_from_slice(bytemuck::bytes_of(component));
            }
        }
    }
}

impl<T: Component<Mutability = Mutable> + Pod> Carrier for QueryState<&'static mut T> {
    fn carry(&mut self, world: &mut World, members: &[Turn], column: &mut Column) {
        let mut components = self.query_mut(world);
        for (row, turn) in members.iter().enumerate() {
            if let Ok(mut component) = components.get_mut(turn.entity()) {
                *component = bytemuck::pod_read_unaligned(column.row(row));
            }
        }
    }
}

/// The components that hide an entity from queries.
pub(super) fn disabling(world: &World) -> Vec<ComponentId> {
    world.get_resource().into_iter().flat_map(DefaultQueryFilters::disabling_ids).collect()
}

/// A query that disabled entities match too.
fn query<D: QueryData>(world: &mut World) -> QueryState<D> {
    let (ids, mut builder) = (disabling(world), QueryBuilder::new(world));
    for id in ids {
        builder.or(|either| _ = either.with_id(id).without_id(id));
    }
    builder.build()
}

/// One type of [`Agent`].
#[derive(Clone, Copy)]
pub(super) struct Role(pub fn(&mut World) -> Box<dyn Roster>);

impl Role {
    pub fn of<R: 'static>() -> Self {
        Self(|world| Box::new(query::<Member<R>>(world)))
    }
}

/// All the agents in one role.
pub(super) trait Roster: Send + Sync {
    fn count(&mut self, world: &World) -> usize;

    /// Visits those that have changed since a tick, or else all. It doesn't count as changing them.
    fn visit(
        &mut self,
        world: &mut World,
        since: Option<Tick>,
        visit: &mut dyn FnMut(Entity, &mut Mind),
    );

    /// Lets `work` look them up.
    fn open(&mut self, world: &mut World, work: &mut dyn FnMut(&mut dyn Minds));
}

/// Finds an agent, and what else its entity has.
pub(super) trait Minds {
    fn find(&mut self, entity: Entity) -> Option<(Mut<'_, Mind>, &Archetype)>;
}

type Member<R> = (Entity, &'static mut Agent<R>, &'static Archetype);

impl<R: 'static> Roster for QueryState<Member<R>> {
    fn count(&mut self, world: &World) -> usize {
        self.iter(world).size_hint().1.unwrap_or(0)
    }

    fn visit(
        &mut self,
        world: &mut World,
        since: Option<Tick>,
        visit: &mut dyn FnMut(Entity, &mut Mind),
    ) {
        let now = world.change_tick();
        self.iter_mut(world).for_each(|(entity, mut agent, _)| {
            if since.is_none_or(|since| agent.last_changed().is_newer_than(since, now)) {
                visit(entity, &mut agent.bypass_change_detection().mind);
            }
        });
    }

    fn open(&mut self, world: &mut World, work: &mut dyn FnMut(&mut dyn Minds)) {
        work(&mut self.query_mut(world));
    }
}

impl<R: 'static> Minds for Query<'_, '_, Member<R>> {
    fn find(&mut self, entity: Entity) -> Option<(Mut<'_, Mind>, &Archetype)> {
        let (_, agent, archetype) = self.get_mut(entity).ok()?;
        Some((agent.map_unchanged(|agent| &mut agent.mind), archetype))
    }
}
