//! The editor's methods for changes that alter what a graph computes. They don't infer types again.

use std::sync::Arc;

use crate::{
    Declared, FileIndex, Graph, Id, Inputs, Names, OpId, Subgraph, SubgraphId, TensorId, Terminal,
    Uses,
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
        self.world.despawn(op.entity());
    }

    /// Gives a tensor these names, instead of those that it had.
    pub fn set_names(&mut self, tensor: TensorId, names: impl IntoIterator<Item = Arc<str>>) {
        self.edit::<Names>(tensor).0 = names.into_iter().collect();
    }

    /// Changes a subgraph's lists of inputs and outputs.
    pub fn edit_ports(
        &mut self,
        id: SubgraphId,
        change: impl FnOnce(&mut Vec<Terminal>, &mut Vec<Terminal>),
    ) {
        let subgraph = self.edit::<Subgraph>(id).into_inner();
        let (mut inputs, mut outputs) =
            (std::mem::take(&mut subgraph.inputs), std::mem::take(&mut subgraph.outputs));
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

    /// What can be declared of a tensor: its inferred type, or else what its file said.
    pub fn declaration(&self, tensor: TensorId) -> Declared {
        let subgraph = self.subgraph(self.owner(tensor));
        let mut ports = subgraph.inputs().iter().chain(subgraph.outputs());
        match (self.get::<crate::TensorType>(tensor), self.get::<crate::Hint>(tensor)) {
            (Some(ty), _) => ty.clone().into(),
            (None, Some(hint)) => hint.0.clone(),
            (None, None) => ports
                .find(|port| port.tensor == tensor)
                .map(|port| port.declared.clone())
                .unwrap_or_default(),
        }
    }

    /// By serial number, the operators and tensors of one subgraph that some tensors depend on.
    /// It doesn't look past a tensor for which `is_edge` holds.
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
