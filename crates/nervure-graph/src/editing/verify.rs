//! Checks of a graph's structure.

use std::collections::HashMap;

use nervure_tensor::{Result, ensure};

use crate::operators::operator::OperatorVtable;
use crate::{Constant, Graph, Id, Subgraph, SubgraphId, TensorId, Uses};

impl Graph {
    /// Checks that every tensor in use has a source, that there is no cycle, and that the derived
    /// components agree with the operators and the ports.
    pub fn verify(&self) -> Result<()> {
        for &id in self.subgraphs() {
            self.verify_subgraph(id, self.subgraph(id))?;
        }
        self.order_of(self.subgraphs()).map(drop)
    }

    fn verify_subgraph(&self, id: SubgraphId, subgraph: &Subgraph) -> Result<()> {
        let mut derived = HashMap::<TensorId, Uses>::new();
        for op in subgraph.operators() {
            for (position, &tensor) in self.inputs(op).iter().enumerate() {
                tensor.inspect(|&tensor| {
                    _ = derived.entry(tensor).or_default().readers.insert((op, position))
                });
            }
            for &tensor in self.outputs(op).iter().flatten() {
                derived.entry(tensor).or_default().producer = Some(op);
            }
        }
        for input in subgraph.inputs() {
            derived.entry(input.tensor).or_default().is_input = true;
        }
        for (port, output) in subgraph.outputs().iter().enumerate() {
            derived.entry(output.tensor).or_default().output_ports.push(port);
        }

        for tensor in subgraph.tensors() {
            let mut uses = self.uses(tensor).clone();
            uses.output_ports.sort_unstable();
            let agrees =
                self.owner(tensor) == id && uses == derived.remove(&tensor).unwrap_or_default();
            let name = || self.describe_tensor(tensor);
            ensure!(agrees, InvalidModel, "the uses of tensor {} are out of date", name());
            self.ensure_defined_if_used(tensor)?;
        }
        let (index, owns_all) = (subgraph.index(), derived.is_empty());
        ensure!(owns_all, InvalidModel, "subgraph {index} uses a tensor that it doesn't own");
        Ok(())
    }

    /// Refuses a graph that has been made inconsistent by a direct change to its world.
    #[doc(hidden)]
    pub fn verify_components(&self) -> Result<()> {
        const ADVICE: &str = "through the world: use the methods of `Builder` instead";
        for subgraph in self.subgraphs().iter().map(|&id| self.subgraph(id)) {
            for op in subgraph.operators() {
                let has_type =
                    |vtable: &OperatorVtable| vtable.is_attached(self.world.entity(op.entity()));
                let is_present = self.get(op).is_some_and(has_type);
                ensure!(is_present, InvalidInput, "{op:?} was removed {ADVICE}");
            }
            for tensor in subgraph.tensors() {
                let is_present = self.contains(tensor);
                ensure!(is_present, InvalidInput, "tensor {tensor:?} was removed {ADVICE}");
            }
        }
        let main = self.main();
        let constants = main.tensors().map(|id| (id, self.get(id).map(Constant::tensor_type)));
        let inputs = main.inputs().iter().map(|input| (input.tensor, input.declared.to_type()));
        for (tensor, expected) in constants.chain(inputs) {
            ensure!(
                expected.is_none_or(|expected| self.get(tensor) == Some(&expected)),
                InvalidInput,
                "the type of tensor {} was changed {ADVICE}",
                self.describe_tensor(tensor)
            );
        }
        Ok(())
    }

    /// Checks that a tensor has a source, if anything uses it.
    #[doc(hidden)]
    pub fn ensure_defined_if_used(&self, tensor: TensorId) -> Result<()> {
        let uses = self.uses(tensor);
        let user =
            || uses.readers().next().map_or("an output".to_owned(), |(op, _)| self.describe(op));
        ensure!(
            self.is_defined(tensor) || !uses.is_used(),
            InvalidModel,
            "{} needs tensor {}, which nothing defines",
            user(),
            self.describe_tensor(tensor)
        );
        Ok(())
    }
}
