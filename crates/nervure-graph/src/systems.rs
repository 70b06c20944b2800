//! Running systems and queries on a graph's world.

use std::ops::Deref;

use bevy_ecs::archetype::Archetype;
use bevy_ecs::component::ComponentId;
use bevy_ecs::prelude::*;
use bevy_ecs::system::{RunSystemError, RunSystemOnce, SystemParam};
use bytemuck::TransparentWrapper;
use nervure_tensor::{Error, ErrorKind, Result};

use crate::{Graph, Id, OpId};

/// A system parameter that dereferences to the [`Graph`] whose world the system runs on.
///
/// It reads the whole world, so a system that has it makes its changes through `Commands`.
#[derive(SystemParam)]
pub struct GraphRef<'w> {
    world: &'w World,
}

impl Deref for GraphRef<'_> {
    type Target = Graph;

    fn deref(&self) -> &Graph {
        Graph::wrap_ref(self.world)
    }
}

impl Graph {
    /// Runs a system once, and applies its commands. It may return Bevy's `Result`.
    pub fn run_system<M>(&mut self, system: impl IntoSystem<(), (), M>) -> Result<()> {
        match self.world.run_system_once(system) {
            Ok(()) | Err(RunSystemError::Skipped(_)) => Ok(()),
            Err(RunSystemError::Failed(cause)) => Err(match cause.downcast_ref::<Error>() {
                Some(error) => error.clone(),
                None => Error::new(ErrorKind::InvalidInput, cause.to_string().trim_end()),
            }),
        }
    }

    /// The main subgraph's operators that have any of the components in `B`, in the order of
    /// [`Self::order`]. A rewrite starts from these.
    pub fn candidates<B: Bundle>(&self) -> Result<Vec<OpId>> {
        // A component that the world has never met can't match, and registering it would be slow.
        self.with_any_of(&Vec::from_iter(B::get_component_ids(self.world.components()).flatten()))
    }

    /// This matches archetypes as a query does, without the state that pays off only when reused.
    fn with_any_of(&self, components: &[ComponentId]) -> Result<Vec<OpId>> {
        let matches = |archetype: &&Archetype| components.iter().any(|&id| archetype.contains(id));
        let entities = self.world.archetypes().iter().filter(matches).flat_map(Archetype::entities);
        let operators = entities.filter_map(|entity| self.world.get::<OpId>(entity.id()));
        let mut is_found = vec![false; self.serial_count()];
        let found = operators.map(|op| is_found[op.serial()] = true).count();
        let mut order = if found == 0 { Vec::new() } else { self.order()? };
        order.retain(|op| is_found[op.serial()]);
        Ok(order)
    }
}
