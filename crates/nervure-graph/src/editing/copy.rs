//! Copying a graph into a world of its own.

use bevy_ecs::prelude::*;

use crate::graph::ModelInfo;
use crate::operators::operator::Kind;
use crate::structure::components::Owner;
use crate::{
    Bodies, Constant, FileIndex, Graph, Id, Listing, Notes, Origin, Overridable, Quantisation,
    Recipe, RowAxis, Salt, ShapeValues, Storage, TensorType, TypeHint, ValueInfo,
};

impl Graph {
    /// Has every copy of this graph keep a component of your own. Compiling works on copies.
    pub fn keep_in_copies<C: Component + Clone>(&mut self) {
        self.world.resource_mut::<ModelInfo>().copiers.push(carry::<C>);
    }

    /// A copy that shares the constants, and has only what compiling needs. Nothing else has a type.
    #[doc(hidden)]
    pub fn untyped_copy(&self) -> Self {
        self.copy(false)
    }

    /// A graph with no subgraphs, and this one's facts about the model as a whole.
    pub(crate) fn blank_copy(&self) -> Self {
        let info = self.world.resource::<ModelInfo>().clone();
        Self::with_info(ModelInfo { subgraphs: Vec::new(), serial_count: 0, ..info })
    }

    /// Copies the components that an entity may have besides its structure.
    pub(crate) fn carry_facts(&self, id: impl Id, target: &mut EntityWorldMut<'_>, is_whole: bool) {
        let source = self.world.entity(id.entity());
        carry::<RowAxis>(source, target);
        if is_whole {
            carry::<TensorType>(source, target);
            carry::<ShapeValues>(source, target);
            carry::<ValueInfo>(source, target);
            carry::<TypeHint>(source, target);
            carry::<Recipe>(source, target);
            carry::<Notes>(source, target);
            carry::<Quantisation>(source, target);
            carry::<Storage>(source, target);
            carry::<Listing>(source, target);
            carry::<Overridable>(source, target);
        }
        self.world.resource::<ModelInfo>().copiers.iter().for_each(|carry| carry(source, target));
    }

    fn copy(&self, is_whole: bool) -> Self {
        let mut copy = Self::with_info(self.world.resource::<ModelInfo>().clone());

        let world = &mut copy.world;
        // The copy has the same entities, so its allocator must never give those out.
        world.entity_allocator().alloc_many(self.world.entities().len()).for_each(drop);

        for &id in self.subgraphs() {
            let (mut subgraph, owner) = (self.subgraph(id).clone(), Owner(id));
            for tensor in subgraph.tensors() {
                let parts = (tensor, owner, self.uses(tensor).clone(), self.names(tensor).clone());
                let mut entity = match self.get::<Constant>(tensor) {
                    Some(value) => {
                        spawn(world, tensor, (parts, value.tensor_type(), value.clone()))
                    }
                    None => spawn(world, tensor, parts),
                };
                if is_whole {
                    carry::<FileIndex>(self.world.entity(tensor.entity()), &mut entity);
                }
                self.carry_facts(tensor, &mut entity, is_whole);
            }
            for op in subgraph.operators() {
                let edges = (self.inputs(op).clone(), self.outputs(op).clone());
                let facts = (self.component::<Origin>(op).clone(), *self.component::<Salt>(op));
                let mut entity = spawn(world, op, (op, owner, edges, facts));
                let source = self.world.entity(op.entity());
                self.component::<Kind>(op).duplicate(source).attach(&mut entity);
                carry::<Bodies>(source, &mut entity);
                if is_whole {
                    carry::<FileIndex>(source, &mut entity);
                }
                self.carry_facts(op, &mut entity, is_whole);
            }
            if !is_whole {
                (subgraph.file_tensors, subgraph.file_operators) = Default::default();
            }
            self.carry_facts(id, &mut spawn(world, id, (id, subgraph)), is_whole);
        }
        copy
    }
}

/// A clone shares the constants, and calls no maker. The ids that the graph has so far hold in both.
impl Clone for Graph {
    fn clone(&self) -> Self {
        self.copy(true)
    }
}

/// Spawns an entity whole, since each later insertion moves it to another table.
fn spawn(world: &mut World, id: impl Id, parts: impl Bundle) -> EntityWorldMut<'_> {
    world.spawn_at(id.entity(), parts).expect("each id is spawned once")
}

fn carry<C: Component + Clone>(source: EntityRef<'_>, target: &mut EntityWorldMut<'_>) {
    if let Some(component) = source.get::<C>() {
        target.insert(component.clone());
    }
}
