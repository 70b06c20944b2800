//! Copying a user's components to and from a batch, without naming their types.

use std::any::type_name;
use std::fmt;
use std::sync::Arc;

use bevy_ecs::component::{ComponentId, Mutable};
use bevy_ecs::prelude::*;
use nervure_graph::MakerError;
use nervure_tensor::error;

use super::access::query;
use super::turns::Turn;
use crate::engine::Column;
use crate::{DType, Error};

/// One type of component, as one agent's share of a port.
#[derive(Clone)]
pub(super) struct Link {
    pub name: &'static str,
    pub layout: Layout,
    pub open: Arc<Open>,
}

/// What a wiring knows of a share. The port decides the rest.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub dtype: Option<DType>,
    pub bytes: Option<usize>,
}

type Open = dyn Fn(&mut World) -> (ComponentId, Box<dyn Carrier>) + Send + Sync;

/// How one agent's copy went.
pub(super) type Copied = Result<(), MakerError>;

impl Link {
    pub fn reading<T: Component>(
        layout: Layout,
        read: impl Fn(&T, &mut [u8]) -> Copied + Send + Sync + 'static,
    ) -> Self {
        let read = Arc::new(read);
        let open = move |world: &mut World| -> (_, Box<dyn Carrier>) {
            let reader = Reader { components: query(world), read: read.clone() };
            (world.register_component::<T>(), Box::new(reader))
        };
        Self { name: type_name::<T>(), layout, open: Arc::new(open) }
    }

    pub fn writing<T: Component<Mutability = Mutable>>(
        layout: Layout,
        write: impl Fn(&mut T, &[u8]) -> Copied + Send + Sync + 'static,
    ) -> Self {
        let write = Arc::new(write);
        let open = move |world: &mut World| -> (_, Box<dyn Carrier>) {
            let writer = Writer { components: query(world), write: write.clone() };
            (world.register_component::<T>(), Box::new(writer))
        };
        Self { name: type_name::<T>(), layout, open: Arc::new(open) }
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

/// The agents in a batch, row by row.
#[derive(Default)]
pub(super) struct Members {
    pub turns: Vec<Turn>,
    /// Why each gets no decision, if it doesn't.
    pub errors: Vec<Option<Error>>,
}

/// A link in one world.
pub(super) trait Carrier: Send + Sync {
    /// Copies each member's component to its row, or from it. One that has none is passed over.
    fn carry(&mut self, world: &mut World, members: &mut Members, column: &mut Column);
}

struct Reader<T: Component, F> {
    components: QueryState<&'static T>,
    read: Arc<F>,
}

impl<T: Component, F: Fn(&T, &mut [u8]) -> Copied + Send + Sync> Carrier for Reader<T, F> {
    fn carry(&mut self, world: &mut World, members: &mut Members, column: &mut Column) {
        let entities = members.turns.iter().map(|turn| turn.entity());
        for (row, component) in self.components.query(world).iter_many_inner(entities).enumerate() {
            if let Ok(component) = component
                && let Err(cause) = (self.read)(component, column.row_mut(row))
            {
                let error = || error!(InvalidInput, "can't read `{}`: {cause}", type_name::<T>());
                members.errors[row].get_or_insert_with(error);
            }
        }
    }
}

struct Writer<T: Component<Mutability = Mutable>, F> {
    components: QueryState<&'static mut T>,
    write: Arc<F>,
}

impl<T, F> Carrier for Writer<T, F>
where
    T: Component<Mutability = Mutable>,
    F: Fn(&mut T, &[u8]) -> Copied + Send + Sync,
{
    fn carry(&mut self, world: &mut World, members: &mut Members, column: &mut Column) {
        let mut components = self.components.query_mut(world);
        for (row, (turn, error)) in members.turns.iter().zip(&mut members.errors).enumerate() {
            let (None, Ok(mut component)) = (&error, components.get_mut(turn.entity())) else {
                continue;
            };
            match (self.write)(component.bypass_change_detection(), column.row(row)) {
                Ok(()) => component.set_changed(),
                Err(cause) => {
                    *error =
                        Some(error!(InvalidInput, "can't write `{}`: {cause}", type_name::<T>()))
                }
            }
        }
    }
}
