//! Copying a graph into a world of its own.

use bevy_ecs::prelude::*;

use crate::graph::ModelInfo;
use crate::operators::operator::OperatorVtable;
use crate::structure::components::Owner;
use crate::{
    Bodies, Constant, FileIndex, Graph, Id, Listing, Notes, Origin, Overridable, Quantisation,
    Recipe, RowAxis, Salt, ShapeValues, Storage, TensorType, TypeHint, ValueInfo,
};

impl Graph {
    /// Has every copy of this graph keep a component of your own. Compiling works on copies.
    pub fn keep_in_copies<C: Component + Clone>(&mut self) {
        self.world.resource_mut::<ModelInfo>().component_copiers.push(copy_component::<C>);
    }

    /// A copy that has only the components which compiling needs. Only its constants have types.
    #[doc(hidden)]
    pub fn untyped_copy(&self) -> Self {
        self.copy(false)
    }

    /// A graph with no subgraphs, and a copy of this one's [`ModelInfo`].
    pub(crate) fn blank_copy(&self) -> Self {
        let info = self.world.resource::<ModelInfo>().clone();
        Self::with_info(ModelInfo { subgraphs: Vec::new(), serial_count: 0, ..info })
    }

    /// Copies an entity's components other than its structure. Unless `is_whole`, it copies only
    /// those that compiling needs.
    pub(crate) fn copy_components(
        &self,
        id: impl Id,
        target: &mut EntityWorldMut<'_>,
        is_whole: bool,
    ) {
        let source = self.world.entity(id.entity());
        copy_component::<RowAxis>(source, target);
        if is_whole {
            copy_component::<TensorType>(source, target);
            copy_component::<ShapeValues>(source, target);
            copy_component::<ValueInfo>(source, target);
            copy_component::<TypeHint>(source, target);
            copy_component::<Recipe>(source, target);
            copy_component::<Notes>(source, target);
            copy_component::<Quantisation>(source, target);
            copy_component::<Storage>(source, target);
            copy_component::<Listing>(source, target);
            copy_component::<Overridable>(source, target);
        }
        self.world
            .resource::<ModelInfo>()
            .component_copiers
            .iter()
            .for_each(|copy_component| copy_component(source, target));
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
                    copy_component::<FileIndex>(self.world.entity(tensor.entity()), &mut entity);
                }
                self.copy_components(tensor, &mut entity, is_whole);
            }
            for op in subgraph.operators() {
                let edges = (self.inputs(op).clone(), self.outputs(op).clone());
                let components =
                    (self.component::<Origin>(op).clone(), *self.component::<Salt>(op));
                let mut entity = spawn(world, op, (op, owner, edges, components));
                let source = self.world.entity(op.entity());
                self.component::<OperatorVtable>(op).get(source).duplicate().attach(&mut entity);
                copy_component::<Bodies>(source, &mut entity);
                if is_whole {
                    copy_component::<FileIndex>(source, &mut entity);
                }
                self.copy_components(op, &mut entity, is_whole);
            }
            if !is_whole {
                (subgraph.file_tensors, subgraph.file_operators) = Default::default();
            }
            self.copy_components(id, &mut spawn(world, id, (id, subgraph)), is_whole);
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

/// Spawns an entity with many components at once, since each insertion moves it to another table.
fn spawn(world: &mut World, id: impl Id, parts: impl Bundle) -> EntityWorldMut<'_> {
    world.spawn_at(id.entity(), parts).expect("each id is spawned once")
}

fn copy_component<C: Component + Clone>(source: EntityRef<'_>, target: &mut EntityWorldMut<'_>) {
    if let Some(component) = source.get::<C>() {
        target.insert(component.clone());
    }
}
