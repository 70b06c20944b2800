//! The editor. Every change of structure goes through here, which keeps uses, ports and names right.

use std::mem::take;
use std::sync::Arc;

use bevy_ecs::component::Mutable;
use bevy_ecs::entity::EntityGeneration;
use bevy_ecs::prelude::*;
use nervure_tensor::{RandomKey, Result, Tensor, ensure};

use crate::graph::ModelInfo;
use crate::operators::operator::OperatorVtable;
use crate::structure::components::Owner;
use crate::{
    AnyOperator, Bodies, Body, Constant, Declared, FileIndex, FileNode, Graph, Id, Inputs, Names,
    OpId, Origin, Outputs, Recipe, Salt, Subgraph, SubgraphId, TensorId, Terminal, Uses,
};

impl Graph {
    /// Adds an empty subgraph.
    #[doc(hidden)]
    pub fn add_subgraph(&mut self, name: &str, model_name: &str) -> SubgraphId {
        let id = self.spawn(Subgraph {
            index: self.subgraphs().len(),
            name: name.into(),
            model_name: model_name.into(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            tensors: Default::default(),
            operators: Default::default(),
            file_tensors: Vec::new(),
            file_operators: Vec::new(),
        });
        self.world.resource_mut::<ModelInfo>().subgraphs.push(id);
        id
    }

    /// Adds a tensor, which must then be made an input, a constant or an operator's output.
    pub fn add_tensor(&mut self, subgraph: SubgraphId, name: Option<&str>) -> TensorId {
        let names = Names(name.map(Arc::from).into_iter().collect());
        let id = self.spawn((Owner(subgraph), names, Uses::default()));
        self.edit::<Subgraph>(subgraph).tensors.insert(id);
        id
    }

    /// Adds a tensor with a value.
    pub fn add_constant(&mut self, subgraph: SubgraphId, value: Tensor) -> TensorId {
        let tensor = self.add_tensor(subgraph, None);
        self.set_constant(tensor, Constant::new(value));
        tensor
    }

    /// Makes a tensor a constant. If an operator wrote it, that output is now omitted.
    pub fn set_constant(&mut self, tensor: TensorId, value: Constant) {
        if let Some(producer) = self.edit::<Uses>(tensor).producer.take() {
            let Outputs(outputs) = self.edit::<Outputs>(producer).into_inner();
            *outputs.iter_mut().find(|output| **output == Some(tensor)).expect("it wrote it") =
                None;
        }
        self.set(tensor, (value.tensor_type(), value));
    }

    /// Makes a tensor its subgraph's next input.
    #[doc(hidden)]
    pub fn add_input(&mut self, tensor: TensorId, declared: Declared) -> Result<()> {
        self.ensure_undefined(tensor)?;
        if let Some(ty) = declared.to_type() {
            ty.check_limits()?;
            self.set(tensor, ty);
        }
        self.edit::<Uses>(tensor).is_input = true;
        let terminal = self.terminal(tensor, declared);
        self.edit_owner(tensor).inputs.push(terminal);
        Ok(())
    }

    /// Makes a tensor its subgraph's next output.
    #[doc(hidden)]
    pub fn add_output(&mut self, tensor: TensorId, declared: Declared) {
        let terminal = self.terminal(tensor, declared);
        let outputs = &mut self.edit_owner(tensor).into_inner().outputs;
        outputs.push(terminal);
        let port = outputs.len() - 1;
        self.edit::<Uses>(tensor).output_ports.push(port);
    }

    fn terminal(&self, tensor: TensorId, declared: Declared) -> Terminal {
        let (names, quantisation) = (self.names(tensor).to_vec(), self.get(tensor).cloned());
        Terminal { tensor, names, declared, quantisation, variable: None }
    }

    /// Adds an operator that writes tensors which nothing defines yet.
    pub fn add_operator(
        &mut self,
        subgraph: SubgraphId,
        operator: impl Into<AnyOperator>,
        inputs: &[Option<TensorId>],
        outputs: &[Option<TensorId>],
    ) -> Result<OpId> {
        let op = self.add_edges(subgraph, inputs, outputs)?;
        operator.into().attach(&mut self.world.entity_mut(op.entity()));
        Ok(op)
    }

    /// As [`Self::add_operator`], for one that was made from a recipe. `place` is the index and the
    /// name of its node, if a file has one.
    #[doc(hidden)]
    pub fn add_node(
        &mut self,
        subgraph: SubgraphId,
        (operator, recipe): (AnyOperator, Recipe),
        inputs: &[Option<TensorId>],
        outputs: &[Option<TensorId>],
        place: Option<(usize, &str)>,
    ) -> Result<OpId> {
        let op = self.add_edges(subgraph, inputs, outputs)?;
        place.inspect(|&(index, name)| self.place_operator(op, index, name));
        // The operator goes last: each component after it would cost an archetype for each type.
        self.world.entity_mut(op.entity()).insert(recipe.clone());
        operator.attach(&mut self.world.entity_mut(op.entity()));
        recipe.record(self.erased(op));
        Ok(op)
    }

    /// Adds and links an operator's entity, to which the operator must then be attached.
    fn add_edges(
        &mut self,
        subgraph: SubgraphId,
        inputs: &[Option<TensorId>],
        outputs: &[Option<TensorId>],
    ) -> Result<OpId> {
        let mut written: Vec<_> = outputs.iter().flatten().collect();
        written.sort_unstable();
        ensure!(written.is_sorted_by(|a, b| a < b), InvalidModel, "it writes one tensor twice");
        written.iter().try_for_each(|&&tensor| self.ensure_undefined(tensor))?;

        let salt = Salt(RandomKey::new(u64::MAX).with(self.serial_count() as u64));
        let edges = (Inputs(inputs.into()), Outputs(outputs.into()));
        let op: OpId = self.spawn((Owner(subgraph), edges, Origin::default(), salt));
        self.edit::<Origin>(op).ids.push(op.to_bits());
        self.edit::<Subgraph>(subgraph).operators.insert(op);
        self.link_inputs(op);
        for &tensor in written {
            self.edit::<Uses>(tensor).producer = Some(op);
        }
        Ok(op)
    }

    /// Records a tensor's position in the file.
    #[doc(hidden)]
    pub fn place_tensor(&mut self, tensor: TensorId, index: usize) {
        self.set(tensor, FileIndex(index));
        place(&mut self.edit_owner(tensor).file_tensors, index, tensor);
    }

    /// Records an operator's position and name in the file.
    #[doc(hidden)]
    pub fn place_operator(&mut self, op: OpId, index: usize, name: &str) {
        self.set(op, FileIndex(index));
        let subgraph = self.subgraph(self.owner(op));
        // The operators of an inlined function all have the index of its call.
        let salt = match subgraph.operator_at(index) {
            Some(earlier) => self.component::<Salt>(earlier).0.with(1),
            None => RandomKey::new(subgraph.index() as u64).with(index as u64),
        };
        self.edit::<Salt>(op).0 = salt;
        self.edit::<Origin>(op).file_nodes.push(FileNode::new(index, name));
        place(&mut self.edit_owner(op).file_operators, index, op);
    }

    /// Gives an operator a nested subgraph, whose last inputs are fed by `captured`.
    #[doc(hidden)]
    pub fn add_body(&mut self, op: OpId, attribute: &str, body: SubgraphId, captured: &[TensorId]) {
        let mut inputs = self.unlink_inputs(op);
        let captures = inputs.len()..inputs.len() + captured.len();
        inputs.0.extend(captured.iter().copied().map(Some));
        self.set(op, inputs);
        self.link_inputs(op);
        let mut bodies = self.get::<Bodies>(op).cloned().unwrap_or_default();
        let subgraph = self.subgraph(body).index();
        bodies.0.push(Body { attribute: attribute.into(), subgraph, captures });
        self.set(op, bodies);
    }

    /// Attaches components to an entity, replacing any of the same types.
    pub fn set(&mut self, id: impl Id, components: impl Bundle) {
        let entity = self.entity_of(id).expect("the id belongs to this graph").id();
        self.world.entity_mut(entity).insert(components);
    }

    /// Moves the readers, output ports and names of `old` to `new`, which must hold the same value.
    pub fn replace_uses(&mut self, old: TensorId, new: TensorId) {
        if old == new {
            return;
        }
        let mut uses = self.edit::<Uses>(old);
        let (readers, ports) = (take(&mut uses.readers), take(&mut uses.output_ports));
        for &(reader, position) in &readers {
            self.edit::<Inputs>(reader).0[position] = Some(new);
        }
        for &port in &ports {
            self.edit_owner(old).outputs[port].tensor = new;
        }
        let mut uses = self.edit::<Uses>(new);
        uses.readers.extend(readers);
        uses.output_ports.extend(ports);
        let names = take(&mut self.edit::<Names>(old).0);
        self.edit::<Names>(new).0.extend(names);
    }

    /// Wraps an operator that a pass has derived from `source`. It must have the type of `source`,
    /// or one that the [`FusedOperatorFactory`](crate::FusedOperatorFactory) of `source` makes.
    /// Unlike `into`, this links the type's code only into programs that can have such a source.
    #[doc(hidden)]
    pub fn fused_operator<T: Component>(&self, source: OpId, operator: T) -> AnyOperator {
        if self.get::<T>(source).is_some() {
            return AnyOperator::with_vtable(operator, *self.component::<OperatorVtable>(source));
        }
        let factory = self.get::<crate::FusedOperatorFactory>(source);
        factory.and_then(|factory| factory.0(&operator)).expect("its source's factory makes it")
    }

    /// Gives `op` another operator and other inputs, which must compute the same outputs. Those of
    /// `absorbed` that are left unread are removed, and errors then name their nodes with `op`.
    pub fn rewrite(
        &mut self,
        op: OpId,
        operator: impl Into<AnyOperator>,
        inputs: &[Option<TensorId>],
        absorbed: &[OpId],
    ) {
        let former = self.unlink_inputs(op);
        self.edit::<Inputs>(op).0 = inputs.into();
        self.link_inputs(op);
        let vtable = *self.component::<OperatorVtable>(op);
        let mut entity = self.world.entity_mut(op.entity());
        vtable.detach(&mut entity);
        operator.into().attach(&mut entity);

        for &source in absorbed {
            let origin = self.component::<Origin>(source).clone();
            if self.remove_if_unused(source) {
                self.edit::<Origin>(op).absorb(origin);
            }
        }
        former.iter().flatten().for_each(|&tensor| self.remove_if_orphaned(tensor));
    }

    /// Removes an operator if nothing uses its outputs, and says whether it did.
    pub fn remove_if_unused(&mut self, op: OpId) -> bool {
        let outputs = self.outputs(op).clone();
        if outputs.iter().flatten().any(|&tensor| self.uses(tensor).is_used()) {
            return false;
        }
        let inputs = self.inputs(op).clone();
        self.remove_operator(op);
        let operands = inputs.iter().chain(&*outputs).flatten();
        operands.for_each(|&tensor| self.remove_if_orphaned(tensor));
        true
    }

    /// Removes a tensor if nothing reads or writes it and it isn't a port.
    #[doc(hidden)]
    pub fn remove_if_orphaned(&mut self, tensor: TensorId) {
        let is_orphan = |uses: &Uses| !uses.is_used() && !uses.is_input && uses.producer.is_none();
        if self.get(tensor).is_some_and(is_orphan) {
            let index = self.get::<FileIndex>(tensor).copied();
            let mut subgraph = self.edit_owner(tensor);
            subgraph.tensors.remove(&tensor);
            index.inspect(|index| subgraph.file_tensors[index.0] = None);
            self.world.despawn_no_free(tensor.entity());
        }
    }

    /// Whether a tensor is an input, a constant or an operator's output.
    #[doc(hidden)]
    pub fn is_defined(&self, tensor: TensorId) -> bool {
        let uses = self.uses(tensor);
        uses.is_input || uses.producer.is_some() || self.get::<Constant>(tensor).is_some()
    }

    fn ensure_undefined(&self, tensor: TensorId) -> Result<()> {
        let name = || self.describe_tensor(tensor);
        ensure!(!self.is_defined(tensor), InvalidModel, "tensor {} is defined twice", name());
        Ok(())
    }

    pub(crate) fn link_inputs(&mut self, op: OpId) {
        for (position, tensor) in self.inputs(op).0.clone().into_iter().enumerate() {
            tensor.inspect(|&tensor| _ = self.edit::<Uses>(tensor).readers.insert((op, position)));
        }
    }

    pub(crate) fn unlink_inputs(&mut self, op: OpId) -> Inputs {
        let inputs = self.inputs(op).clone();
        for (position, tensor) in inputs.iter().enumerate() {
            tensor.inspect(|&tensor| _ = self.edit::<Uses>(tensor).readers.remove(&(op, position)));
        }
        inputs
    }

    fn spawn<I: Id>(&mut self, components: impl Bundle) -> I {
        let mut info = self.world.resource_mut::<ModelInfo>();
        let serial = info.serial_count;
        info.serial_count += 1;
        // A clone spawns the same entities, which it can do only for those that were never reused.
        let entity = std::iter::repeat_with(|| self.world.entity_allocator().alloc())
            .find(|entity| entity.generation() == EntityGeneration::FIRST)
            .expect("the iterator is endless");
        let id = I::new(serial, self.number(), entity);
        self.world.spawn_at(entity, (id, components)).expect("it was just allocated");
        id
    }

    pub(crate) fn edit<C: Component<Mutability = Mutable>>(&mut self, id: impl Id) -> Mut<'_, C> {
        let entity = self.entity_of(id).map(|entity| entity.id());
        entity.and_then(|entity| self.world.get_mut(entity)).expect("the id belongs to this graph")
    }

    pub(crate) fn edit_owner(&mut self, member: impl Id) -> Mut<'_, Subgraph> {
        self.edit(self.owner(member))
    }
}

fn place<I: Id>(table: &mut Vec<Option<I>>, index: usize, id: I) {
    table.resize(table.len().max(index + 1), None);
    table[index] = Some(id);
}
