//! Typed ids. Bevy's entity and query orders are unstable, so ours sort by a serial number.

use std::fmt;

use bevy_ecs::prelude::*;

/// Names an entity of a [`Graph`](crate::Graph), and is a component of that entity. It names the
/// same entity in each later clone of the graph, and nothing in any other.
pub trait Id: Component + Copy + Ord + sealed::NewId {
    /// The entity.
    fn entity(self) -> Entity;

    /// Its place in the order of creation, which a copy of the graph keeps.
    fn serial(self) -> usize;
}

pub(crate) mod sealed {
    pub trait NewId {
        /// `creator` is the number of the graph that makes it.
        fn new(serial: u32, creator: u32, entity: super::Entity) -> Self;

        fn creator(self) -> u32;
    }
}

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident: $sigil:literal;)+) => {$(
        $(#[$doc])*
        #[derive(Component, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[component(immutable, storage = "SparseSet")]
        pub struct $name {
            serial: u32,
            creator: u32,
            entity: Entity,
        }

        impl Id for $name {
            fn entity(self) -> Entity {
                self.entity
            }

            fn serial(self) -> usize {
                self.serial as usize
            }
        }

        impl sealed::NewId for $name {
            fn new(serial: u32, creator: u32, entity: Entity) -> Self {
                Self { serial, creator, entity }
            }

            fn creator(self) -> u32 {
                self.creator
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

impl OpId {
    /// The id in the form that a [`NodeLabel`](nervure_tensor::NodeLabel) stores.
    pub(crate) fn to_bits(self) -> u64 {
        u64::from(self.creator) << 32 | u64::from(self.serial)
    }
}
