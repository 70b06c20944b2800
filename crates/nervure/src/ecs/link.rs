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

type Open = dyn Fn(&mut World) -> (ComponentId, RowCopier) + Send + Sync;

/// A link with its query in one world. It gathers each member's component into its row, or scatters
/// the row into the component. A member without the component is skipped.
pub(super) type RowCopier = Box<dyn FnMut(&mut World, &mut Members, &mut Column) + Send + Sync>;

/// The result of copying one agent's row.
pub(super) type Copied = Result<(), MakerError>;

impl Link {
    pub fn reading<T: Component>(
        row_type: RowType,
        read: impl Fn(&T, &mut [u8]) -> Copied + Send + Sync + 'static,
    ) -> Self {
        let read = Arc::new(read);
        let open = move |world: &mut World| (world.register_component::<T>(), gather(world, &read));
        Self { name: type_name::<T>(), row_type, open: Arc::new(open) }
    }

    pub fn writing<T: Component<Mutability = Mutable>>(
        row_type: RowType,
        write: impl Fn(&mut T, &[u8]) -> Copied + Send + Sync + 'static,
    ) -> Self {
        let write = Arc::new(write);
        let open =
            move |world: &mut World| (world.register_component::<T>(), scatter(world, &write));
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

fn gather<T: Component>(
    world: &mut World,
    read: &Arc<impl Fn(&T, &mut [u8]) -> Copied + Send + Sync + 'static>,
) -> RowCopier {
    let (mut components, read) = (query::<&T>(world), read.clone());
    Box::new(move |world, members, column| {
        let entities = members.turns.iter().map(|turn| turn.entity());
        for (row, component) in components.query(world).iter_many_inner(entities).enumerate() {
            if let Ok(component) = component
                && let Err(cause) = read(component, column.row_mut(row))
            {
                let error = || error!(InvalidInput, "can't read `{}`: {cause}", type_name::<T>());
                members.errors[row].get_or_insert_with(error);
            }
        }
    })
}

fn scatter<T: Component<Mutability = Mutable>>(
    world: &mut World,
    write: &Arc<impl Fn(&mut T, &[u8]) -> Copied + Send + Sync + 'static>,
) -> RowCopier {
    let (mut components, write, name) = (query::<&mut T>(world), write.clone(), type_name::<T>());
    Box::new(move |world, members, column| {
        let mut components = components.query_mut(world);
        for (row, (turn, error)) in members.turns.iter().zip(&mut members.errors).enumerate() {
            let (None, Ok(mut component)) = (&error, components.get_mut(turn.entity())) else {
                continue;
            };
            match write(component.bypass_change_detection(), column.row(row)) {
                Ok(()) => component.set_changed(),
                Err(cause) => *error = Some(error!(InvalidInput, "can't write `{name}`: {cause}")),
            }
        }
    })
}
