//! From a graph's message to entities.

use std::collections::HashMap;

use nervure_graph::{AnyOperator, Constant, Graph, Registry, SubgraphId, TensorId, Unsupported};
use nervure_tensor::{Error, ErrorKind, Result, Tensor, ensure, error};

use crate::adapt::adapt;
use crate::external::ExternalData;
use crate::model::is_default_domain;
use crate::{attributes, proto, tensor};

struct Importer<'a> {
    graph: Graph,
    subgraph: SubgraphId,
    /// ONNX doesn't number tensors, so they are numbered as the file first mentions them.
    tensors: HashMap<String, TensorId>,
    opset: Option<i64>,
    registry: &'a Registry,
    external: ExternalData<'a>,
}

/// What a node turns into.
enum Imported {
    Operator(AnyOperator),
    Constant(Tensor),
}

/// Builds the graph. `opset` is the version of the default domain.
pub fn import(
    stored: proto::Graph,
    opset: Option<i64>,
    registry: &Registry,
    external: ExternalData<'_>,
) -> Result<Graph> {
    ensure!(stored.sparse_initializers.is_empty(), Unsupported, "sparse weights aren't supported");
    let mut graph = Graph::default();
    // A model has no name of its own, and goes by that of its main graph.
    let subgraph = graph.add_subgraph(&stored.name, &stored.name);
    let mut importer =
        Importer { graph, subgraph, tensors: HashMap::new(), opset, registry, external };

    stored.inputs.iter().for_each(|input| _ = importer.tensor(&input.name));
    for initializer in stored.initializers {
        let name = initializer.name.clone();
        importer
            .initializer(initializer)
            .map_err(|error| error.context(format_args!("tensor `{name}`")))?;
    }
    for input in &stored.inputs {
        let tensor = importer.tensor(&input.name);
        // Older files list their weights among the inputs.
        if !importer.graph.is_defined(tensor) || importer.graph.uses(tensor).is_input() {
            let added = importer.graph.add_input(tensor, tensor::declared(input));
            added.map_err(|error| error.context(format_args!("input `{}`", input.name)))?;
        }
    }
    for (index, node) in stored.nodes.into_iter().enumerate() {
        importer.node(index, node)?;
    }
    for output in &stored.outputs {
        let tensor = importer.tensor(&output.name);
        importer.graph.add_output(tensor, tensor::declared(output));
    }
    let graph = importer.graph;
    graph.main().tensors().try_for_each(|tensor| graph.ensure_defined_if_used(tensor))?;
    Ok(graph)
}

impl Importer<'_> {
    fn tensor(&mut self, name: &str) -> TensorId {
        if let Some(&tensor) = self.tensors.get(name) {
            return tensor;
        }
        let tensor =
            self.graph.add_tensor(self.subgraph, Some(name).filter(|name| !name.is_empty()));
        self.graph.place_tensor(tensor, self.tensors.len());
        self.tensors.insert(name.to_owned(), tensor);
        tensor
    }

    /// An empty name omits an operand.
    fn operands(&mut self, names: &[String]) -> Vec<Option<TensorId>> {
        names.iter().map(|name| (!name.is_empty()).then(|| self.tensor(name))).collect()
    }

    fn initializer(&mut self, stored: proto::Tensor) -> Result<()> {
        let tensor = self.tensor(&stored.name);
        match tensor::value(stored, self.external) {
            Ok(value) => self.define(Some(tensor), value),
            Err(error) => {
                let stand_in = stand_in("Constant", error)?;
                self.graph.add_operator(self.subgraph, stand_in, &[], &[Some(tensor)]).map(drop)
            }
        }
    }

    fn define(&mut self, tensor: Option<TensorId>, value: Tensor) -> Result<()> {
        let tensor = tensor.ok_or_else(|| error!(InvalidModel, "it must have one output"))?;
        ensure!(
            !self.graph.is_defined(tensor),
            InvalidModel,
            "{} is defined twice",
            self.graph.describe_tensor(tensor)
        );
        self.graph.set_constant(tensor, Constant::new(value));
        Ok(())
    }

    fn node(&mut self, index: usize, node: proto::Node) -> Result<()> {
        let proto::Node { inputs, outputs, name, operator, attributes, domain } = node;
        let is_standard = is_default_domain(&domain);
        let key = if is_standard { operator } else { format!("{domain}.{operator}") };
        let (mut inputs, outputs) = (self.operands(&inputs), self.operands(&outputs));

        let imported = self.build(&key, is_standard, attributes, &mut inputs, outputs.len());
        let added = match imported.or_else(|error| stand_in(&key, error).map(Imported::Operator)) {
            Ok(Imported::Constant(value)) => self.define(outputs.first().copied().flatten(), value),
            Ok(Imported::Operator(operator)) => self
                .graph
                .add_operator(self.subgraph, operator, &inputs, &outputs)
                .map(|op| self.graph.place_operator(op, index, &name)),
            Err(error) => Err(error),
        };
        let quoted = if name.is_empty() { name } else { format!(" `{name}`") };
        added.map_err(|error| error.context(format_args!("{key} (node {index}{quoted})")))
    }

    fn build(
        &mut self,
        key: &str,
        is_standard: bool,
        stored: Vec<proto::Attribute>,
        inputs: &mut Vec<Option<TensorId>>,
        outputs: usize,
    ) -> Result<Imported> {
        if key == "Constant" {
            return attributes::constant(attributes::convert(stored, true, self.external)?)
                .map(Imported::Constant);
        }
        let Some(operator_type) = self.registry.get(key) else {
            return Ok(Imported::Operator(Unsupported::new(key, None).into()));
        };
        let mut attributes = attributes::convert(stored, is_standard, self.external)?;
        if is_standard {
            let opset = self.opset.ok_or_else(|| {
                error!(InvalidModel, "the model doesn't import the default operator set")
            })?;
            let appended = adapt(key, opset, &mut attributes)?;
            ensure!(
                appended.is_empty() || inputs.len() == 1,
                InvalidModel,
                "at opset {opset} it takes one input"
            );
            inputs.extend(
                appended
                    .into_iter()
                    .map(|value| value.map(|value| self.graph.add_constant(self.subgraph, value))),
            );
        }
        operator_type.build(attributes, inputs, outputs).map(Imported::Operator)
    }
}

/// A stand-in for what isn't supported. Any other error stays one.
fn stand_in(key: &str, error: Error) -> Result<AnyOperator> {
    match error.kind() {
        ErrorKind::Unsupported => Ok(Unsupported::new(key, Some(&error.to_string())).into()),
        _ => Err(error),
    }
}
