//! Copying a graph into a world of its own.

use bevy_ecs::prelude::*;

use crate::components::Owner;
use crate::graph::Catalogue;
use crate::id::NewId;
use crate::operator::Kind;
use crate::{
    Bodies, Constant, Extents, FileIndex, Followed, Graph, Hint, Id, Inputs, Listing, Notes,
    Origin, Outputs, Quantisation, Recipe, RowAxis, Salt, Storage, Subgraph, Surmised, TensorType,
    Terminal, Uses,
};

/// The new entity of each serial number.
struct Entities(Vec<Entity>);

impl Entities {
    fn of<I: NewId>(&self, id: I) -> I {
        I::new(id.serial(), self.0[id.serial()])
    }

    fn each<I: NewId, C: FromIterator<Option<I>>>(&self, ids: &[Option<I>]) -> C {
        ids.iter().map(|id| id.map(|id| self.of(id))).collect()
    }

    fn terminals(&self, terminals: &[Terminal]) -> Vec<Terminal> {
        terminals
            .iter()
            .map(|old| Terminal { tensor: self.of(old.tensor), ..old.clone() })
            .collect()
    }
}

impl Graph {
    /// Has every copy of this graph keep a component of your own. Compiling works on copies.
    pub fn keep_in_copies<C: Component + Clone>(&mut self) {
        self.world.resource_mut::<Catalogue>().carriers.push(carry::<C>);
    }

    /// A copy that shares the constants, and has only what compiling needs. Nothing else has a type.
    #[doc(hidden)]
    pub fn untyped_copy(&self) -> Self {
        self.copy(false)
    }

    /// A graph with no subgraphs, and this one's facts about the model as a whole.
    pub(crate) fn blank_copy(&self) -> Self {
        let Catalogue { model_notes, carriers, .. } = self.world.resource::<Catalogue>().clone();
        let mut world = World::new();
        world.insert_resource(Catalogue { model_notes, carriers, ..Catalogue::default() });
        Self { world }
    }

    /// Copies the components that an entity may have besides its structure.
    pub(crate) fn carry_facts(&self, id: impl Id, target: &mut EntityWorldMut<'_>, is_whole: bool) {
        let source = self.world.entity(id.entity());
        carry::<RowAxis>(source, target);
        carry::<Extents>(source, target);
        if is_whole {
            carry::<TensorType>(source, target);
            carry::<Followed>(source, target);
            carry::<Hint>(source, target);
            carry::<Surmised>(source, target);
            carry::<Recipe>(source, target);
            carry::<Notes>(source, target);
            carry::<Quantisation>(source, target);
            carry::<Storage>(source, target);
            carry::<Listing>(source, target);
        }
        self.world.resource::<Catalogue>().carriers.iter().for_each(|carry| carry(source, target));
    }

    fn copy(&self, is_whole: bool) -> Self {
        let mut world = World::new();
        let mut new = Entities(vec![Entity::PLACEHOLDER; self.serial_count()]);
        for &id in self.subgraphs() {
            let (tensors, operators) = (self.subgraph(id).tensors(), self.subgraph(id).operators());
            for serial in
                tensors.map(Id::serial).chain(operators.map(Id::serial)).chain([id.serial()])
            {
                new.0[serial] = world.entity_allocator().alloc();
            }
        }

        for &id in self.subgraphs() {
            let (old, owner) = (self.subgraph(id), Owner(new.of(id)));
            for tensor in old.tensors() {
                let uses = self.uses(tensor);
                let uses = Uses {
                    producer: uses.producer.map(|op| new.of(op)),
                    is_input: uses.is_input,
                    readers: uses.readers().map(|(op, position)| (new.of(op), position)).collect(),
                    output_ports: uses.output_ports.clone(),
                };
                let id = new.of(tensor);
                let parts = (id, owner, uses, self.names(tensor).clone());
                let mut entity = match self.get::<Constant>(tensor) {
                    Some(own) => spawn(&mut world, id, (parts, own.tensor_type(), own.clone())),
                    None => spawn(&mut world, id, parts),
                };
                if is_whole {
                    carry::<FileIndex>(self.world.entity(tensor.entity()), &mut entity);
                }
                self.carry_facts(tensor, &mut entity, is_whole);
            }
            for op in old.operators() {
                let edges =
                    (Inputs(new.each(self.inputs(op))), Outputs(new.each(self.outputs(op))));
                let facts = (self.component::<Origin>(op).clone(), *self.component::<Salt>(op));
                let mut entity = spawn(&mut world, new.of(op), (new.of(op), owner, edges, facts));
                let source = self.world.entity(op.entity());
                self.component::<Kind>(op).duplicate(source).attach(&mut entity);
                carry::<Bodies>(source, &mut entity);
                if is_whole {
                    carry::<FileIndex>(source, &mut entity);
                }
                self.carry_facts(op, &mut entity, is_whole);
            }
            let subgraph = Subgraph {
                index: old.index,
                name: old.name.clone(),
                model_name: old.model_name.clone(),
                inputs: new.terminals(&old.inputs),
                outputs: new.terminals(&old.outputs),
                tensors: old.tensors().map(|id| new.of(id)).collect(),
                operators: old.operators().map(|id| new.of(id)).collect(),
                file_tensors: new.each(if is_whole { &old.file_tensors } else { &[] }),
                file_operators: new.each(if is_whole { &old.file_operators } else { &[] }),
            };
            self.carry_facts(id, &mut spawn(&mut world, owner.0, (owner.0, subgraph)), is_whole);
        }
        let subgraphs = self.subgraphs().iter().map(|&id| new.of(id)).collect();
        world
            .insert_resource(Catalogue { subgraphs, ..self.world.resource::<Catalogue>().clone() });
        Self { world }
    }
}

/// A clone shares the constants, and calls no maker. An id belongs to one graph, so find tensors
/// and operators in the clone afresh.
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
