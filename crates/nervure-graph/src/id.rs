//! Typed ids. Bevy's entity and query orders are unstable, so ours sort by a serial number.

use std::cmp::Ordering;
use std::fmt;

use bevy_ecs::prelude::*;

/// Names an entity of one [`Graph`](crate::Graph), and is a component of that entity.
pub trait Id: Component + Copy + Ord + sealed::Sealed {
    /// The entity.
    fn entity(self) -> Entity;

    /// Its place in the order of creation, which a copy of the graph keeps.
    fn serial(self) -> usize;
}

mod sealed {
    pub trait Sealed {}
}

pub(crate) trait NewId: Id {
    fn new(serial: usize, entity: Entity) -> Self;
}

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident: $sigil:literal;)+) => {$(
        $(#[$doc])*
        #[derive(Component, Clone, Copy, PartialEq, Eq, Hash)]
        #[component(immutable)]
        pub struct $name {
            serial: usize,
            entity: Entity,
        }

        impl sealed::Sealed for $name {}

        impl Id for $name {
            fn entity(self) -> Entity {
                self.entity
            }

            fn serial(self) -> usize {
                self.serial
            }
        }

        impl NewId for $name {
            fn new(serial: usize, entity: Entity) -> Self {
                Self { serial, entity }
            }
        }

        impl Ord for $name {
            fn cmp(&self, other: &Self) -> Ordering {
                (self.serial, self.entity).cmp(&(other.serial, other.entity))
            }
        }

        impl PartialOrd for $name {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                Some(self.cmp(other))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, concat!($sigil, "{}"), self.serial)
            }
        }
    )+};
}

ids! {
    /// A tensor.
    TensorId: "%";
    /// An operator.
    OpId: "op";
    /// A subgraph.
    SubgraphId: "subgraph";
}
