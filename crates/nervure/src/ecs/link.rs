//! Type-erased gather and scatter: copying a user's components to and from the rows of a batch.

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

/// Connects one type of component to a port. Each agent's component is one row of that port.
#[derive(Clone)]
pub(super) struct Link {
    pub name: &'static str,
    pub row_type: RowType,
    pub open: Arc<Open>,
}

/// What a wiring knows of a row's element type and size. The port decides the rest.
#[derive(Clone, Copy)]
pub(super) struct RowType {
    pub dtype: Option<DType>,
    pub bytes: Option<usize>,
}

type Open = dyn Fn(&mut World) -> (ComponentId, Box<dyn RowCopier>) + Send + Sync;

/// The result of copying one agent's row.
pub(super) type Copied = Result<(), MakerError>;

impl Link {
    pub fn reading<T: Component>(
        row_type: RowType,
        read: impl Fn(&T, &mut [u8]) -> Copied + Send + Sync + 'static,
    ) -> Self {
        let read = Arc::new(read);
        let open = move |world: &mut World| -> (_, Box<dyn RowCopier>) {
            let gather = Gather { components: query(world), read: read.clone() };
            (world.register_component::<T>(), Box::new(gather))
        };
        Self { name: type_name::<T>(), row_type, open: Arc::new(open) }
    }

    pub fn writing<T: Component<Mutability = Mutable>>(
        row_type: RowType,
        write: impl Fn(&mut T, &[u8]) -> Copied + Send + Sync + 'static,
    ) -> Self {
        let write = Arc::new(write);
        let open = move |world: &mut World| -> (_, Box<dyn RowCopier>) {
            let scatter = Scatter { components: query(world), write: write.clone() };
            (world.register_component::<T>(), Box::new(scatter))
        };
        Self { name: type_name::<T>(), row_type, open: Arc::new(open) }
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
    /// For each row, the error that its agent gets instead of a decision.
    pub errors: Vec<Option<Error>>,
}

impl Members {
    pub fn clear(&mut self) {
        self.turns.clear();
        self.errors.clear();
    }
}

/// A link with its query in one world.
pub(super) trait RowCopier: Send + Sync {
    /// Gathers each member's component into its row, or scatters the row into the component. A
    /// member without the component is skipped.
    fn copy(&mut self, world: &mut World, members: &mut Members, column: &mut Column);
}

struct Gather<T: Component, F> {
    components: QueryState<&'static T>,
    read: Arc<F>,
}

impl<T: Component, F: Fn(&T, &mut [u8]) -> Copied + Send + Sync> RowCopier for Gather<T, F> {
    fn copy(&mut self, world: &mut World, members: &mut Members, column: &mut Column) {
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

struct Scatter<T: Component<Mutability = Mutable>, F> {
    components: QueryState<&'static mut T>,
    write: Arc<F>,
}

impl<T, F> RowCopier for Scatter<T, F>
where
    T: Component<Mutability = Mutable>,
    F: Fn(&mut T, &[u8]) -> Copied + Send + Sync,
{
    fn copy(&mut self, world: &mut World, members: &mut Members, column: &mut Column) {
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
