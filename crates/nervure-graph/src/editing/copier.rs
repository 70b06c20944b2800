//! Copying operators from one graph to another.

use std::collections::HashMap;

use nervure_tensor::{RandomKey, Result};

use crate::{
    Bodies, Constant, Declared, Graph, Id, OpId, Origin, Salt, SubgraphId, TensorId, Terminal,
};

/// Copies operators, with their tensors, from one graph into a subgraph of another.
pub struct GraphCopier<'a> {
    source: &'a Graph,
    target: &'a mut Graph,
    subgraph: SubgraphId,
    tensors: HashMap<TensorId, TensorId>,
    salt: Option<u64>,
}

impl<'a> GraphCopier<'a> {
    /// Starts copying into one of the target's subgraphs.
    pub fn new(source: &'a Graph, target: &'a mut Graph, subgraph: SubgraphId) -> Self {
        Self { source, target, subgraph, tensors: HashMap::new(), salt: None }
    }

    /// Gives the copies their own origins, and other random numbers than the originals draw.
    pub fn with_salt(self, salt: u64) -> Self {
        Self { salt: Some(salt), ..self }
    }

    /// Maps a tensor of the source to one that the target has already.
    pub fn bind(&mut self, source: TensorId, target: TensorId) {
        self.tensors.insert(source, target);
    }

    /// The target's tensor for one of the source. It is copied, with its components, if need be.
    pub fn tensor(&mut self, source: TensorId) -> TensorId {
        *self.tensors.entry(source).or_insert_with(|| {
            let copy = self.target.add_tensor(self.subgraph, None);
            self.target.set_names(copy, self.source.names(source).iter().cloned());
            self.source.copy_components(
                source,
                &mut self.target.world.entity_mut(copy.entity()),
                true,
            );
            if let Some(value) = self.source.get::<Constant>(source) {
                self.target.set_constant(copy, value.clone());
            }
            copy
        })
    }

    /// Copies an operator, with the subgraphs that it runs.
    pub fn operator(&mut self, op: OpId) -> Result<OpId> {
        let source = self.source;
        let mut each = |tensors: &[Option<TensorId>]| -> Vec<_> {
            tensors.iter().map(|tensor| tensor.map(|tensor| self.tensor(tensor))).collect()
        };
        let (inputs, outputs) = (each(source.inputs(op)), each(source.outputs(op)));
        let operator = source.clone_operator(op);
        let copy = self.target.add_operator(self.subgraph, operator, &inputs, &outputs)?;
        let salt = self.salt.into_iter().fold(source.component::<Salt>(op).0, RandomKey::with);
        let mut origin = source.component::<Origin>(op).clone();
        if self.salt.is_some() {
            origin.ids = [copy.to_bits()].into_iter().collect();
        }
        self.target.set(copy, (origin, Salt(salt)));
        source.copy_components(op, &mut self.target.world.entity_mut(copy.entity()), true);

        if let Some(mut bodies) = source.get::<Bodies>(op).cloned() {
            for body in &mut bodies.0 {
                let original = source.subgraphs()[body.subgraph];
                let nested = copy_subgraph(source, original, self.target, self.salt)?;
                body.subgraph = self.target.subgraph(nested).index();
            }
            self.target.set(copy, bodies);
        }
        Ok(copy)
    }
}

/// Adds a copy of a subgraph to `target`, with its ports.
fn copy_subgraph(
    source: &Graph,
    id: SubgraphId,
    target: &mut Graph,
    salt: Option<u64>,
) -> Result<SubgraphId> {
    let original = source.subgraph(id);
    let subgraph = target.add_subgraph(original.name(), original.model_name());
    source.copy_components(id, &mut target.world.entity_mut(subgraph.entity()), true);
    let mut copier = GraphCopier { salt, ..GraphCopier::new(source, target, subgraph) };
    original.operators().try_for_each(|op| copier.operator(op).map(drop))?;
    let mut copy_port =
        |port: &Terminal| Terminal { tensor: copier.tensor(port.tensor), ..port.clone() };
    let new_inputs = original.inputs().iter().map(&mut copy_port).collect();
    let new_outputs = original.outputs().iter().map(copy_port).collect();
    target.edit_ports(subgraph, |inputs, outputs| (*inputs, *outputs) = (new_inputs, new_outputs));
    Ok(subgraph)
}

impl Graph {
    /// Copies one subgraph out as a model. Each tensor that it captured becomes an input.
    pub fn detached(&self, id: SubgraphId) -> Result<Self> {
        let mut graph = self.blank_copy();
        copy_subgraph(self, id, &mut graph, None).map(|_| graph)
    }

    /// Copies some operators of one subgraph out as a model, with these inputs and outputs.
    pub fn part(
        &self,
        ops: &[OpId],
        inputs: &[(TensorId, Declared)],
        outputs: &[TensorId],
    ) -> Result<Self> {
        let mut graph = self.blank_copy();
        let subgraph = graph.add_subgraph(self.main().name(), self.main().model_name());
        let mut copier = GraphCopier::new(self, &mut graph, subgraph);
        for (input, declared) in inputs {
            let copy = copier.tensor(*input);
            copier.target.add_input(copy, declared.clone())?;
        }
        ops.iter().try_for_each(|&op| copier.operator(op).map(drop))?;
        for &output in outputs {
            let copy = copier.tensor(output);
            copier.target.add_output(copy, self.declaration(output));
        }
        Ok(graph)
    }
}
