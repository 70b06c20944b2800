//! Copying a graph into a world of its own, so that it can be specialised.

use bevy_ecs::prelude::*;

use crate::components::Owner;
use crate::graph::Catalogue;
use crate::id::NewId;
use crate::operator::Kind;
use crate::{
    Constant, FileIndex, Graph, Id, Inputs, Origin, Outputs, RowAxis, Subgraph, Terminal, Uses,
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
    /// A copy that shares the constants, and in which nothing else has a type yet.
    pub fn untyped_copy(&self) -> Self {
        let mut world = World::new();
        let mut new = Entities(vec![Entity::PLACEHOLDER; self.serial_count()]);
        for &id in self.subgraphs() {
            let (tensors, operators) = (self.subgraph(id).tensors(), self.subgraph(id).operators());
            for serial in
                tensors.map(Id::serial).chain(operators.map(Id::serial)).chain([id.serial()])
            {
                new.0[serial] = world.spawn_empty().id();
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
                let mut entity = world.entity_mut(new.of(tensor).entity());
                entity.insert((new.of(tensor), owner, uses, self.names(tensor).clone()));
                if let Some(constant) = self.get::<Constant>(tensor) {
                    entity.insert((constant.tensor_type(), constant.clone()));
                }
                self.carry::<FileIndex>(tensor, &mut entity);
                self.carry::<RowAxis>(tensor, &mut entity);
            }
            for op in old.operators() {
                let edges =
                    (Inputs(new.each(self.inputs(op))), Outputs(new.each(self.outputs(op))));
                let mut entity = world.entity_mut(new.of(op).entity());
                entity.insert((new.of(op), owner, edges, self.component::<Origin>(op).clone()));
                self.component::<Kind>(op).copy(self.world.entity(op.entity()), &mut entity);
                self.carry::<FileIndex>(op, &mut entity);
            }
            let subgraph = Subgraph {
                index: old.index,
                name: old.name.clone(),
                model_name: old.model_name.clone(),
                inputs: new.terminals(&old.inputs),
                outputs: new.terminals(&old.outputs),
                tensors: old.tensors().map(|id| new.of(id)).collect(),
                operators: old.operators().map(|id| new.of(id)).collect(),
                file_tensors: new.each(&old.file_tensors),
                file_operators: new.each(&old.file_operators),
            };
            world.entity_mut(owner.0.entity()).insert((owner.0, subgraph));
        }
        let subgraphs = self.subgraphs().iter().map(|&id| new.of(id)).collect();
        world.insert_resource(Catalogue { subgraphs, next_serial: self.serial_count() });
        Self { world }
    }

    fn carry<C: Component + Clone>(&self, id: impl Id, target: &mut EntityWorldMut<'_>) {
        if let Some(component) = self.get::<C>(id) {
            target.insert(component.clone());
        }
    }
}
