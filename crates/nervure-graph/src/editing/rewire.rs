//! The editor's methods for changes that alter what a graph computes. They don't infer types again.

use std::sync::Arc;

use crate::graph::ModelInfo;
use crate::{
    Declared, FileIndex, Graph, Id, Inputs, Names, OpId, ShapeValues, Subgraph, SubgraphId,
    TensorId, TensorType, Terminal, TypeHint, Uses, ValueInfo,
};

impl Graph {
    /// Has an operator read another tensor at `position`.
    pub fn set_input(&mut self, op: OpId, position: usize, tensor: TensorId) {
        if let Some(old) = self.edit::<Inputs>(op).0[position].replace(tensor) {
            self.edit::<Uses>(old).readers.remove(&(op, position));
        }
        self.edit::<Uses>(tensor).readers.insert((op, position));
    }

    /// Removes an operator, and leaves its outputs undefined.
    pub fn remove_operator(&mut self, op: OpId) {
        for tensor in self.outputs(op).clone().iter().flatten() {
            self.edit::<Uses>(*tensor).producer = None;
        }
        self.unlink_inputs(op);
        let index = self.get::<FileIndex>(op).copied();
        let mut subgraph = self.edit_owner(op);
        subgraph.operators.remove(&op);
        index.inspect(|index| subgraph.file_operators[index.0] = None);
        self.world.despawn_no_free(op.entity());
    }

    /// Gives a tensor these names, instead of those that it had.
    #[doc(hidden)]
    pub fn set_names(&mut self, tensor: TensorId, names: impl IntoIterator<Item = Arc<str>>) {
        self.edit::<Names>(tensor).0 = names.into_iter().collect();
    }

    /// Changes a subgraph's lists of inputs and outputs.
    #[doc(hidden)]
    pub fn edit_ports(
        &mut self,
        id: SubgraphId,
        change: impl FnOnce(&mut Vec<Terminal>, &mut Vec<Terminal>),
    ) {
        let subgraph = self.edit::<Subgraph>(id).into_inner();
        let mut inputs = std::mem::take(&mut subgraph.inputs);
        let mut outputs = std::mem::take(&mut subgraph.outputs);
        for Terminal { tensor, .. } in inputs.iter().chain(&outputs) {
            let mut uses = self.edit::<Uses>(*tensor);
            (uses.is_input, uses.output_ports) = (false, Vec::new());
        }
        change(&mut inputs, &mut outputs);
        inputs.iter().for_each(|input| self.edit::<Uses>(input.tensor).is_input = true);
        for (port, output) in outputs.iter().enumerate() {
            self.edit::<Uses>(output.tensor).output_ports.push(port);
        }
        let mut subgraph = self.edit::<Subgraph>(id);
        (subgraph.inputs, subgraph.outputs) = (inputs, outputs);
    }

    /// Records how many nodes a subgraph had in its file, constants included.
    #[doc(hidden)]
    pub fn set_file_node_count(&mut self, id: SubgraphId, count: usize) {
        self.edit::<Subgraph>(id).file_operators.resize(count, None);
    }

    /// Removes the inferred types and shape values of all tensors but constants.
    #[doc(hidden)]
    pub fn forget_types(&mut self) {
        let computed = self.main().tensors().filter(|&tensor| !self.is_constant(tensor));
        for tensor in Vec::from_iter(computed) {
            self.world.entity_mut(tensor.entity()).remove::<(TensorType, ShapeValues)>();
        }
    }

    /// Removes every subgraph but the main one, in which no operator may still have a body.
    #[doc(hidden)]
    pub fn remove_nested_subgraphs(&mut self) {
        for id in self.world.resource_mut::<ModelInfo>().subgraphs.split_off(1) {
            let subgraph = self.subgraph(id);
            let tensors = subgraph.tensors().map(Id::entity);
            let members = Vec::from_iter(tensors.chain(subgraph.operators().map(Id::entity)));
            for entity in members.into_iter().chain([id.entity()]) {
                self.world.despawn_no_free(entity);
            }
        }
    }

    /// The type to declare for a tensor: its inferred type, or else what its file said.
    pub fn declaration(&self, tensor: TensorId) -> Declared {
        let (subgraph, uses) = (self.subgraph(self.owner(tensor)), self.uses(tensor));
        let inputs = subgraph.inputs().iter().filter(|port| port.tensor == tensor);
        let outputs = uses.output_ports.iter().map(|&port| &subgraph.outputs()[port]);
        let ports = inputs.take(uses.is_input.into()).chain(outputs).map(|port| &port.declared);
        let mut declarations = ports.chain(self.get(tensor).map(|ValueInfo(declared)| declared));
        let found = declarations
            .find(|declared| declared.dtype.is_some() || declared.notes.is_some())
            .cloned();
        match (found, self.get::<TensorType>(tensor)) {
            // Only the file can say that a matrix stands for a list of maps.
            (Some(declared @ Declared { dtype: None, dims: None, .. }), _) if uses.is_output() => {
                declared
            }
            (_, Some(ty)) => ty.clone().into(),
            (Some(declared), None) => declared,
            (None, None) => Declared {
                dtype: self.get(tensor).map(|&TypeHint(dtype)| dtype),
                ..Declared::default()
            },
        }
    }

    /// Marks, by serial number, the operators and tensors that the tensors in `from` depend on. It
    /// doesn't look past a tensor for which `is_edge` holds.
    #[doc(hidden)]
    pub fn upstream(
        &self,
        from: impl IntoIterator<Item = TensorId>,
        is_edge: impl Fn(TensorId) -> bool,
    ) -> Vec<bool> {
        let (mut reached, mut pending) = (vec![false; self.serial_count()], Vec::from_iter(from));
        while let Some(tensor) = pending.pop() {
            reached[tensor.serial()] = true;
            if let Some(op) = self.uses(tensor).producer().filter(|_| !is_edge(tensor))
                && !std::mem::replace(&mut reached[op.serial()], true)
            {
                pending.extend(self.inputs(op).iter().flatten());
            }
        }
        reached
    }
}
