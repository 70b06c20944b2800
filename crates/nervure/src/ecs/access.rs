//! Reaching the user's components without naming their types.

use std::any::type_name;
use std::fmt;

use bevy_ecs::change_detection::Tick;
use bevy_ecs::component::Mutable;
use bevy_ecs::entity_disabling::Disabled;
use bevy_ecs::prelude::*;
use bevy_ecs::query::Allow;
use bytemuck::Pod;

use super::Agent;
use super::agent::Mind;

/// One type of component, as bytes.
#[derive(Clone, Copy)]
pub(super) struct Link {
    pub name: &'static str,
    pub size: usize,
    pub read: for<'a> fn(&'a EntityMut<'_>) -> Option<&'a [u8]>,
    pub write: fn(&mut EntityMut<'_>, &[u8]),
}

impl Link {
    pub fn reading<T: Component + Pod>() -> Self {
        Self {
            name: type_name::<T>(),
            size: size_of::<T>(),
            read: |entity| entity.get::<T>().map(bytemuck::bytes_of),
            write: |_, _| {},
        }
    }

    pub fn writing<T: Component<Mutability = Mutable> + Pod>() -> Self {
        let write = |entity: &mut EntityMut<'_>, bytes: &[u8]| {
            if let Some(mut component) = entity.get_mut::<T>() {
                *component = bytemuck::pod_read_unaligned(bytes);
            }
        };
        Self { write, ..Self::reading::<T>() }
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

/// One type of [`Agent`].
#[derive(Clone, Copy)]
pub(super) struct Role {
    pub mind: for<'a> fn(&'a mut EntityMut<'_>) -> Option<Mut<'a, Mind>>,
    pub roster: fn(&mut World) -> Box<dyn Roster>,
}

impl Role {
    pub fn of<R: 'static>() -> Self {
        Self {
            mind: |entity| {
                Some(entity.get_mut::<Agent<R>>()?.map_unchanged(|agent| &mut agent.mind))
            },
            roster: |world| Box::new(Agents::<R>::new(world)),
        }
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
}

type Agents<R> = QueryState<(Entity, &'static mut Agent<R>), Allow<Disabled>>;

impl<R: 'static> Roster for Agents<R> {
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
        self.iter_mut(world).for_each(|(entity, mut agent)| {
            if since.is_none_or(|since| agent.last_changed().is_newer_than(since, now)) {
                visit(entity, &mut agent.bypass_change_detection().mind);
            }
        });
    }
}
