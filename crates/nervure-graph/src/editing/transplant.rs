//! Copying operators from one graph to another.

use std::collections::HashMap;

use nervure_tensor::RandomKey;
use nervure_tensor::Result;

use crate::operators::operator::Kind;
use crate::{
    Bodies, Constant, Declared, Graph, Id, OpId, Origin, Salt, SubgraphId, TensorId, Terminal,
};

/// A copy in progress, from one subgraph to another.
pub struct Transplant<'a> {
    source: &'a Graph,
    target: &'a mut Graph,
    subgraph: SubgraphId,
    tensors: HashMap<TensorId, TensorId>,
    salt: Option<u64>,
}

impl<'a> Transplant<'a> {
    /// Starts copying into one of the target's subgraphs.
    pub fn new(source: &'a Graph, target: &'a mut Graph, subgraph: SubgraphId) -> Self {
        Self { source, target, subgraph, tensors: HashMap::new(), salt: None }
    }

    /// Makes the copies operators in their own right, which draw other random numbers than their originals.
    pub fn resalted(self, salt: u64) -> Self {
        Self { salt: Some(salt), ..self }
    }

    /// Has a tensor of the target stand for one of the source.
    pub fn bind(&mut self, source: TensorId, target: TensorId) {
        self.tensors.insert(source, target);
    }

    /// The tensor that stands for one of the source. It is copied, with its facts, if there is none.
    pub fn tensor(&mut self, source: TensorId) -> TensorId {
        *self.tensors.entry(source).or_insert_with(|| {
            let copy = self.target.add_tensor(self.subgraph, None);
            self.target.set_names(copy, self.source.names(source).iter().cloned());
            self.source.carry_facts(source, &mut self.target.world.entity_mut(copy.entity()), true);
            self.source
                .get::<Constant>(source)
                .inspect(|&value| self.target.set_constant(copy, value.clone()));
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
        let operator = source.component::<Kind>(op).duplicate(source.world.entity(op.entity()));
        let copy = self.target.add_operator(self.subgraph, operator, &inputs, &outputs)?;
        let salt = self.salt.into_iter().fold(source.component::<Salt>(op).0, RandomKey::with);
        let mut origin = source.component::<Origin>(op).clone();
        if self.salt.is_some() {
            origin.ids = [copy.to_bits()].into_iter().collect();
        }
        self.target.set(copy, (origin, Salt(salt)));
        source.carry_facts(op, &mut self.target.world.entity_mut(copy.entity()), true);

        if let Some(mut bodies) = source.get::<Bodies>(op).cloned() {
            for body in &mut bodies.0 {
                let nested = copy_subgraph(
                    source,
                    source.subgraphs()[body.subgraph],
                    self.target,
                    self.salt,
                )?;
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
    source.carry_facts(id, &mut target.world.entity_mut(subgraph.entity()), true);
    let mut transplant = Transplant { salt, ..Transplant::new(source, target, subgraph) };
    original.operators().try_for_each(|op| transplant.operator(op).map(drop))?;
    let mut ports = |ports: &[Terminal]| -> Vec<_> {
        ports
            .iter()
            .map(|port| Terminal { tensor: transplant.tensor(port.tensor), ..port.clone() })
            .collect()
    };
    let ports = (ports(original.inputs()), ports(original.outputs()));
    target.edit_ports(subgraph, |inputs, outputs| (*inputs, *outputs) = ports);
    Ok(subgraph)
}

impl Graph {
    /// One subgraph as a model of its own. Each tensor that it captured is an input.
    pub fn detached(&self, id: SubgraphId) -> Result<Self> {
        let mut graph = self.blank_copy();
        copy_subgraph(self, id, &mut graph, None).map(|_| graph)
    }

    /// Some operators of one subgraph as a model of their own, with these ports.
    pub fn part(
        &self,
        ops: &[OpId],
        inputs: &[(TensorId, Declared)],
        outputs: &[TensorId],
    ) -> Result<Self> {
        let mut graph = self.blank_copy();
        let subgraph = graph.add_subgraph(self.main().name(), self.main().model_name());
        let mut transplant = Transplant::new(self, &mut graph, subgraph);
        for (input, declared) in inputs {
            let copy = transplant.tensor(*input);
            transplant.target.add_input(copy, declared.clone())?;
        }
        ops.iter().try_for_each(|&op| transplant.operator(op).map(drop))?;
        for &output in outputs {
            let copy = transplant.tensor(output);
            transplant.target.add_output(copy, self.declaration(output));
        }
        Ok(graph)
    }
}
