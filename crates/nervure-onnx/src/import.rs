//! Converts a decoded ONNX graph to entities.

use std::collections::HashMap;
use std::mem::take;

use nervure_graph::{
    AnyOperator, Attributes, Constant, Declared, Dialect, Graph, Limits, Notes, OpId, Recipe,
    Registry, SubgraphId, TensorId, Unsupported, ValueInfo,
};
use nervure_tensor::{Error, ErrorKind, FileNode, NodeLabel, Result, ensure, error};
use prost::Message;

use crate::adapt::{NodeForm, Operand};
use crate::external::Files;
use crate::functions::{Functions, Inlined};
use crate::model::{default_opset, is_default_domain};
use crate::proto::{self, kind};
use crate::{OPSETS, attributes, extensions, tensor, types};

struct Importer<'a> {
    graph: Graph,
    model_name: String,
    /// The subgraphs that are being read, innermost last.
    scopes: Vec<Scope>,
    registry: &'a Registry,
    opsets: &'a [proto::Opset],
    files: Files,
    functions: Functions,
    limits: Limits,
    /// Whether a weight that is listed as an input may be overridden. Before IR version 4 every
    /// weight had to be listed, so it meant nothing.
    has_defaults: bool,
    salts: Vec<(OpId, u64)>,
}

struct Scope {
    subgraph: SubgraphId,
    /// ONNX doesn't number tensors, so they are numbered as the file defines them.
    tensors: HashMap<String, TensorId>,
    /// The tensors of the enclosing scope that it reads.
    captured: Vec<TensorId>,
}

/// Where a node stands.
#[derive(Clone, Copy)]
struct Position {
    /// Its index, or that of the call that it was inlined for.
    index: usize,
    /// The version of the default operator set.
    opset: Option<i64>,
    depth: usize,
}

/// Converts `main`, which has been taken out of `model`.
pub fn import(
    main: proto::Graph,
    model: &proto::Model,
    registry: &Registry,
    files: Files,
    functions: Functions,
    limits: Limits,
) -> Result<Graph> {
    let mut importer = Importer {
        graph: Graph::default(),
        // A model has no name of its own, and goes by that of its main graph.
        model_name: main.name.clone(),
        scopes: Vec::new(),
        registry,
        opsets: &model.opsets,
        files,
        functions,
        limits,
        has_defaults: model.ir_version >= 4,
        salts: Vec::new(),
    };
    importer
        .subgraph(main, Position { index: 0, opset: default_opset(&model.opsets)?, depth: 0 })?;
    importer.graph.separate_draws(&importer.salts);
    Ok(importer.graph)
}

impl Importer<'_> {
    fn subgraph(&mut self, mut stored: proto::Graph, position: Position) -> Result<Scope> {
        self.limits.check_nesting(position.depth)?;
        let subgraph = self.graph.add_subgraph(&take(&mut stored.name), &self.model_name);
        self.scopes.push(Scope { subgraph, tensors: HashMap::new(), captured: Vec::new() });

        let inputs = take(&mut stored.inputs);
        inputs.iter().for_each(|input| _ = self.local(&input.name));
        let sparse = take(&mut stored.sparse_initializers);
        self.weights(take(&mut stored.initializers), sparse, position)?;
        for input in &inputs {
            let tensor = self.local(&input.name);
            if !self.graph.is_defined(tensor) || self.graph.uses(tensor).is_input() {
                let added = self.graph.add_input(tensor, types::declared(input));
                added.map_err(|error| error.context(format_args!("input `{}`", input.name)))?;
            } else if self.has_defaults
                && self.scopes.len() == 1
                && self.graph.get::<Constant>(tensor).is_some()
            {
                self.graph.make_overridable(tensor, types::declared(input));
            }
        }
        self.graph.set_file_node_count(subgraph, stored.nodes.len());
        self.nodes(take(&mut stored.nodes), &|index| Position { index, ..position })?;
        for output in take(&mut stored.outputs) {
            let tensor = self.find(&output.name, self.scopes.len() - 1)?;
            self.graph.add_output(tensor, types::declared(&output));
        }

        let scope = self.scopes.pop().expect("it was pushed above");
        for hint in take(&mut stored.hints) {
            if let Some(&tensor) = scope.tensors.get(&hint.name) {
                self.graph.set(tensor, ValueInfo(types::declared(&hint)));
            }
        }
        self.graph.set(subgraph, Notes(stored.encode_to_vec().into()));
        for tensor in self.graph.subgraph(subgraph).tensors() {
            self.graph.ensure_defined_if_used(tensor)?;
        }
        Ok(scope)
    }

    fn weights(
        &mut self,
        dense: Vec<proto::Tensor>,
        sparse: Vec<proto::SparseTensor>,
        position: Position,
    ) -> Result<()> {
        let in_tensor = |name: &str, error: Error| error.context(format_args!("tensor `{name}`"));
        for stored in dense {
            let name = stored.name.clone();
            let defined = match tensor::constant(&stored, &self.files) {
                // An unsupported weight is added as a `Constant` node, which can be marked as
                // unsupported.
                Err(error) if error.kind() == ErrorKind::Unsupported => {
                    let tensor = Some(Box::new(stored));
                    let value = proto::Attribute {
                        name: "value".into(),
                        kind: kind::TENSOR,
                        tensor,
                        ..Default::default()
                    };
                    let (outputs, attributes) = (vec![name.clone()], vec![value]);
                    let operator = "Constant".into();
                    let node = proto::Node { outputs, attributes, operator, ..Default::default() };
                    self.operator("Constant", node, None, position)
                }
                value => value.and_then(|value| self.define(&name, value)),
            };
            defined.map_err(|error| in_tensor(&name, error))?;
        }
        for stored in sparse {
            let name = stored.values.as_ref().map_or("", |values| &values.name);
            let defined =
                tensor::sparse(&stored, &self.files).and_then(|value| self.define(name, value));
            defined.map_err(|error| in_tensor(name, error))?;
        }
        Ok(())
    }

    /// The tensor that the innermost scope has under a name, which is added if need be.
    fn local(&mut self, name: &str) -> TensorId {
        self.local_at(name, self.scopes.len() - 1)
    }

    fn local_at(&mut self, name: &str, level: usize) -> TensorId {
        let Scope { subgraph, tensors, .. } = &mut self.scopes[level];
        if let Some(&tensor) = tensors.get(name) {
            return tensor;
        }
        let tensor = self.graph.add_tensor(*subgraph, Some(name).filter(|name| !name.is_empty()));
        self.graph.place_tensor(tensor, tensors.len());
        tensors.insert(name.to_owned(), tensor);
        tensor
    }

    /// The tensor that a scope reads under a name, captured from those around it if need be.
    fn find(&mut self, name: &str, level: usize) -> Result<TensorId> {
        if let Some(&tensor) = self.scopes[level].tensors.get(name) {
            return Ok(tensor);
        }
        let tensor = self.local_at(name, level);
        if level > 0 {
            let outer = self.find(name, level - 1)?;
            self.scopes[level].captured.push(outer);
            self.graph.add_input(tensor, Declared::default())?;
        }
        Ok(tensor)
    }

    fn define(&mut self, name: &str, value: Constant) -> Result<()> {
        let tensor = self.local(name);
        ensure!(!self.graph.is_defined(tensor), InvalidModel, "tensor `{name}` is defined twice");
        self.graph.set_constant(tensor, value);
        Ok(())
    }

    fn nodes(
        &mut self,
        nodes: Vec<proto::Node>,
        position: &dyn Fn(usize) -> Position,
    ) -> Result<()> {
        // Nodes may come in any order, so what they define must be known before anything is captured.
        for name in nodes.iter().flat_map(|node| &node.outputs).filter(|name| !name.is_empty()) {
            self.local(name);
        }
        for (index, node) in nodes.into_iter().enumerate() {
            let proto::Node { domain, operator, name, .. } = &node;
            let key = if is_default_domain(domain) {
                operator.clone()
            } else {
                format!("{domain}.{operator}")
            };
            let (name, position) = (name.clone(), position(index));
            self.node(&key, node, &name, position).map_err(|error| {
                error.at(&NodeLabel::new(&key, &[FileNode::new(position.index, &name)], &[]))
            })?;
        }
        Ok(())
    }

    fn node(&mut self, key: &str, node: proto::Node, name: &str, position: Position) -> Result<()> {
        if let Some(Inlined { nodes, opset }) = self.functions.inline(&node)? {
            let position =
                Position { opset: opset.or(position.opset), depth: position.depth + 1, ..position };
            self.limits.check_nesting(position.depth)?;
            return self.nodes(nodes, &|_| position);
        }
        if key == "Constant" {
            let [output] = &node.outputs[..] else {
                return Err(error!(InvalidModel, "it must have one output"));
            };
            match attributes::constant(&node.attributes, &self.files) {
                Err(error) if error.kind() == ErrorKind::Unsupported => {}
                value => return self.define(output, value?),
            }
        }
        self.operator(key, node, Some(name), position)
    }

    fn operator(
        &mut self,
        key: &str,
        mut node: proto::Node,
        name: Option<&str>,
        position: Position,
    ) -> Result<()> {
        let level = self.scopes.len() - 1;
        // An empty name omits an operand.
        let mut operands = |names: Vec<String>| {
            let operand =
                |name: &String| (!name.is_empty()).then(|| self.find(name, level)).transpose();
            names.iter().map(operand).collect::<Result<Vec<_>>>()
        };
        let given = operands(take(&mut node.inputs))?;
        let outputs: Vec<_> = take(&mut node.outputs)
            .iter()
            .map(|name| (!name.is_empty()).then(|| self.local(name)))
            .collect();
        let stored = take(&mut node.attributes);
        let attributes = attributes::convert(&stored, &self.files)?;
        let domain = Some(take(&mut node.domain))
            .filter(|domain| !is_default_domain(domain))
            .unwrap_or_default();
        let opset = match domain.is_empty() {
            true => Some(position.opset.ok_or_else(|| {
                error!(InvalidModel, "the model doesn't import the default operator set")
            })?),
            false => None,
        };

        let (operator, inputs) =
            match self.build(key, attributes.clone(), opset, &given, outputs.len()) {
                Ok(Some(built)) => built,
                Ok(None) => (Unsupported::new(key, None).into(), given.clone()),
                Err(error) if error.kind() == ErrorKind::Limit => return Err(error),
                Err(error) => (Unsupported::refused(key, &error).into(), given.clone()),
            };
        let import = self.opsets.iter().rfind(|import| import.domain == domain);
        let version = import.map_or(1, |import| import.version);
        let dialect = Dialect { opset: opset.unwrap_or(version), inputs: given.len() };
        let recipe = Recipe::new(&domain, &take(&mut node.operator), attributes, Some(dialect));
        let (subgraph, place) = (self.scopes[level].subgraph, name.map(|it| (position.index, it)));
        let op = self.graph.add_node(subgraph, (operator, recipe), &inputs, &outputs, place)?;
        self.salts.extend(extensions::take_salt(&mut node)?.map(|salt| (op, salt)));
        let rest = proto::Node { name: String::new(), ..node }.encode_to_vec();
        if !rest.is_empty() {
            self.graph.set(op, Notes(rest.into()));
        }

        for attribute in stored.into_iter().filter(|attribute| attribute.kind == kind::GRAPH) {
            let body = proto::Graph::decode(attribute.graph.unwrap_or_default());
            let body = body.map_err(|cause| error!(InvalidModel, "it is damaged: {cause}"));
            let scope = body.and_then(|body| {
                self.subgraph(body, Position { depth: position.depth + 1, ..position })
            });
            let scope =
                scope.map_err(|error| error.context(format_args!("in `{}`", attribute.name)))?;
            self.graph.add_body(op, &attribute.name, scope.subgraph, &scope.captured);
        }
        Ok(())
    }

    /// The operator and its inputs in the newest form, unless the registry lacks it.
    fn build(
        &mut self,
        key: &str,
        attributes: Attributes,
        opset: Option<i64>,
        given: &[Option<TensorId>],
        outputs: usize,
    ) -> Result<Option<(AnyOperator, Vec<Option<TensorId>>)>> {
        let mut node = NodeForm::new(key, attributes, given.len(), outputs);
        if let Some(opset) = opset {
            let oldest = *OPSETS.start();
            // Converters of classical models ask for the oldest opset that has the few that they use.
            let is_unchanged = matches!(key, "Identity" | "Cast" | "ArgMax" | "Gather" | "Not")
                || key.starts_with("Global");
            ensure!(opset >= oldest || is_unchanged, Unsupported, "before opset {oldest}");
            node = node.adapted(opset)?;
        }
        let Some(operator_type) = self.registry.get(&node.key) else { return Ok(None) };
        let subgraph = self.scopes[self.scopes.len() - 1].subgraph;
        let operand = |operand| match operand {
            Operand::Omitted => None,
            Operand::Given(position) => given[position],
            Operand::Value(value) => Some(self.graph.add_constant(subgraph, value)),
        };
        let inputs: Vec<_> = node.inputs.into_iter().map(operand).collect();
        Ok(Some((operator_type.build(node.attributes, &inputs, outputs)?, inputs)))
    }
}
