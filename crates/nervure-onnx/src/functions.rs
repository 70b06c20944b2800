//! A model's local functions, whose calls are replaced by their bodies.

use std::collections::HashMap;
use std::rc::Rc;

use nervure_graph::Limits;
use nervure_tensor::{Result, ensure, error};
use prost::Message;

use crate::model::default_opset;
use crate::proto;

/// Inlining may copy this many bytes for each node that it may make.
const BYTES_PER_NODE: usize = 256;

pub struct Functions {
    by_name: HashMap<[String; 3], Rc<proto::Function>>,
    limits: Limits,
    /// How many calls have been inlined, which keeps their names apart.
    calls: usize,
    nodes_made: usize,
}

/// The nodes that replace a call.
pub struct Inlined {
    pub nodes: Vec<proto::Node>,
    /// The opset that they are written for, if the function names one.
    pub opset: Option<i64>,
}

impl Functions {
    pub fn new(functions: Vec<proto::Function>, limits: Limits) -> Result<Self> {
        let mut by_name = HashMap::new();
        for function in functions {
            let proto::Function { domain, name, overload, .. } = &function;
            let key = [domain.clone(), name.clone(), overload.clone()];
            ensure!(
                !by_name.contains_key(&key),
                InvalidModel,
                "function `{name}` is defined twice"
            );
            by_name.insert(key, Rc::new(function));
        }
        Ok(Self { by_name, limits, calls: 0, nodes_made: 0 })
    }

    /// The body of the function that a node calls, in the caller's terms, if it calls one.
    pub fn inline(&mut self, call: &proto::Node) -> Result<Option<Inlined>> {
        if self.by_name.is_empty() {
            return Ok(None);
        }
        let key = [call.domain.clone(), call.operator.clone(), call.overload.clone()];
        let Some(function) = self.by_name.get(&key).cloned() else { return Ok(None) };
        ensure!(
            call.inputs.len() <= function.inputs.len()
                && call.outputs.len() <= function.outputs.len(),
            InvalidModel,
            "it has more operands than its function"
        );
        self.calls += 1;
        let mut names = HashMap::new();
        for (position, formal) in function.inputs.iter().enumerate() {
            names.insert(formal.as_str(), call.inputs.get(position).map_or("", String::as_str));
        }
        // An output that is also an input, or another output, needs an `Identity`.
        let mut passed_on = Vec::new();
        for (formal, actual) in
            function.outputs.iter().zip(&call.outputs).filter(|(_, actual)| !actual.is_empty())
        {
            match names.get(formal.as_str()) {
                Some(&source) => passed_on.push(proto::Node::identity(source, actual)),
                None => _ = names.insert(formal, actual),
            }
        }

        let prefix = format!("{}#{}/", function.name, self.calls);
        let mut site = CallSite { call, function: &function, names, prefix, functions: self };
        let mut nodes = function.nodes.clone();
        nodes.iter_mut().try_for_each(|node| site.node(node, 0))?;
        nodes.extend(passed_on);
        self.charge(1)?;
        Ok(Some(Inlined { nodes, opset: default_opset(&function.opsets)? }))
    }

    fn charge(&mut self, nodes: usize) -> Result<()> {
        self.nodes_made += nodes;
        let most = self.limits.inlined_nodes;
        ensure!(
            self.nodes_made <= most,
            Limit,
            "its functions make more than the limit of {most} nodes"
        );
        Ok(())
    }
}

/// One call of a function, while it is being inlined.
struct CallSite<'a> {
    call: &'a proto::Node,
    function: &'a proto::Function,
    names: HashMap<&'a str, &'a str>,
    prefix: String,
    functions: &'a mut Functions,
}

impl CallSite<'_> {
    fn rename(&self, name: &mut String) {
        match self.names.get(name.as_str()) {
            Some(&actual) => *name = actual.into(),
            None if name.is_empty() => {}
            None => name.insert_str(0, &self.prefix),
        }
    }

    fn node(&mut self, node: &mut proto::Node, depth: usize) -> Result<()> {
        node.inputs.iter_mut().chain(&mut node.outputs).for_each(|name| self.rename(name));
        if !node.name.is_empty() {
            node.name.insert_str(0, &self.prefix);
        }
        for mut attribute in std::mem::take(&mut node.attributes) {
            if !attribute.reference.is_empty() {
                let mut given = self.call.attributes.iter().chain(&self.function.defaults);
                let value = given.find(|given| given.name == attribute.reference).cloned();
                node.attributes
                    .extend(value.map(|value| proto::Attribute { name: attribute.name, ..value }));
                continue;
            }
            if let Some(bytes) = &mut attribute.graph {
                let mut graph = proto::Graph::decode(bytes.clone())
                    .map_err(|cause| error!(InvalidModel, "{cause}"))?;
                self.graph(&mut graph, depth + 1)?;
                *bytes = graph.encode_to_vec().into();
            }
            node.attributes.push(attribute);
        }
        self.functions.charge(1 + node.encoded_len() / BYTES_PER_NODE)
    }

    fn graph(&mut self, graph: &mut proto::Graph, depth: usize) -> Result<()> {
        self.functions.limits.check_nesting(depth)?;
        // A name that the subgraph defines hides the function's input or output of that name.
        let sparse = graph.sparse_initializers.iter().filter_map(|sparse| sparse.values.as_ref());
        let defined = (graph.inputs.iter().map(|input| &input.name))
            .chain(graph.initializers.iter().chain(sparse).map(|tensor| &tensor.name))
            .chain(graph.nodes.iter().flat_map(|node| &node.outputs));
        let hidden =
            Vec::from_iter(defined.filter_map(|name| self.names.remove_entry(name.as_str())));

        let values = graph.inputs.iter_mut().chain(&mut graph.outputs).chain(&mut graph.hints);
        let sparse =
            graph.sparse_initializers.iter_mut().filter_map(|sparse| sparse.values.as_mut());
        let weights = graph.initializers.iter_mut().chain(sparse).map(|tensor| &mut tensor.name);
        values.map(|value| &mut value.name).chain(weights).for_each(|name| self.rename(name));
        graph.nodes.iter_mut().try_for_each(|node| self.node(node, depth))?;
        self.names.extend(hidden);
        Ok(())
    }
}
