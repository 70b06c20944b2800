//! Reaching the user's components without naming their types.

use std::any::type_name;
use std::fmt;
use std::sync::Arc;

use bevy_ecs::archetype::Archetype;
use bevy_ecs::change_detection::Tick;
use bevy_ecs::component::{ComponentId, Mutable};
use bevy_ecs::entity_disabling::DefaultQueryFilters;
use bevy_ecs::prelude::*;
use bevy_ecs::query::QueryData;

use super::Agent;
use super::agent::Mind;
use super::turns::Turn;
use crate::engine::Column;

/// One type of component, as bytes.
#[derive(Clone)]
pub(super) struct Link {
    pub name: &'static str,
    pub size: usize,
    pub open: Arc<Open>,
}

type Open = dyn Fn(&mut World) -> (ComponentId, Box<dyn Carrier>) + Send + Sync;

impl Link {
    pub fn reading<T: Component>(size: usize, read: impl Read<T>) -> Self {
        let open = move |world: &mut World| -> (_, Box<dyn Carrier>) {
            (world.register_component::<T>(), Box::new((query::<&T>(world), read.clone())))
        };
        Self { name: type_name::<T>(), size, open: Arc::new(open) }
    }

    pub fn writing<T: Component<Mutability = Mutable>>(size: usize, write: impl Write<T>) -> Self {
        let open = move |world: &mut World| -> (_, Box<dyn Carrier>) {
            (world.register_component::<T>(), Box::new((query::<&mut T>(world), write.clone())))
        };
        Self { name: type_name::<T>(), size, open: Arc::new(open) }
    }
}

pub(super) trait Read<T>: Fn(&T, &mut [u8]) + Clone + Send + Sync + 'static {}

impl<T, F: Fn(&T, &mut [u8]) + Clone + Send + Sync + 'static> Read<T> for F {}

pub(super) trait Write<T>: Fn(&mut T, &[u8]) + Clone + Send + Sync + 'static {}

impl<T, F: Fn(&mut T, &[u8]) + Clone + Send + Sync + 'static> Write<T> for F {}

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

impl<T: Component, F: Read<T>> Carrier for (QueryState<&'static T>, F) {
    fn carry(&mut self, world: &mut World, members: &[Turn], column: &mut Column) {
        let components =
            self.0.query(world).iter_many_inner(members.iter().map(|turn| turn.entity()));
        for (row, component) in components.enumerate() {
            if let Ok(component) = component {
                self.1(component, column.row_mut(row));
            }
        }
    }
}

impl<T: Component<Mutability = Mutable>, F: Write<T>> Carrier for (QueryState<&'static mut T>, F) {
    fn carry(&mut self, world: &mut World, members: &[Turn], column: &mut Column) {
        let mut components = self.0.query_mut(world);
        for (row, turn) in members.iter().enumerate() {
            if let Ok(mut component) = components.get_mut(turn.entity()) {
                self.1(&mut component, column.row(row));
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
