//! Encodes a graph's entities as ONNX's protobuf messages.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use nervure_graph::{
    Constant, Declared, Graph, Id, Notes, OpId, Origin, Overridable, Salt, SubgraphId, TensorId,
    TensorType, Terminal, Unsupported, ValueInfo,
};
use nervure_tensor::{DType, Result, ensure};

use super::names::Names;
use super::nodes::{Source, Written, to_nodes};
use super::piece::Piece;
use super::{opsets, values};
use crate::extensions::{NEXT, store_salt};
use crate::proto::{self, kind};
use crate::tensor::stored_len;

/// Smaller constants stay in the model's file, where shape inference can read them.
const MIN_EXTERNAL: usize = 1024;

/// External data starts on pages, so that other runtimes can map it.
const PAGE: u64 = 4096;

/// An encoded model, and its external data.
pub struct Encoded {
    pub model: Piece,
    pub data: Piece,
}

pub struct Layout<'a> {
    graph: &'a Graph,
    header: proto::Model,
    opset: i64,
    /// By subgraph, the operators to write, in order.
    live: Vec<Vec<OpId>>,
    names: Names,
    data_name: Option<&'a str>,
    data: Piece,
}

impl<'a> Layout<'a> {
    /// Lays out a model whose weights go to a file called `data_name`, if that is given.
    pub fn new(graph: &'a Graph, data_name: Option<&'a str>) -> Result<Self> {
        graph.verify_components()?;
        graph.verify()?;
        let (mut live, mut pending) = (vec![Vec::new(); graph.subgraphs().len()], vec![0]);
        while let Some(index) = pending.pop() {
            live[index] = live_operators(graph, graph.subgraphs()[index])?;
            let bodies = live[index].iter().flat_map(|&op| graph.bodies(op));
            pending.extend(bodies.map(|body| body.subgraph));
        }
        let (header, opset) = opsets::header(graph, &live.concat());
        let (names, data) = Default::default();
        Ok(Self { graph, header, opset, live, names, data_name, data })
    }

    pub fn finish(mut self) -> Result<Encoded> {
        let mut model = Piece::message(&self.header);
        model.field(7, self.subgraph(0, &[])?);
        Ok(Encoded { model, data: self.data })
    }

    /// Encodes a subgraph. `captured` names the outer tensors that its last inputs stand for.
    fn subgraph(&mut self, index: usize, captured: &[Arc<str>]) -> Result<Piece> {
        let (graph, id) = (self.graph, self.graph.subgraphs()[index]);
        let (subgraph, ops) = (graph.subgraph(id), std::mem::take(&mut self.live[index]));
        let convert =
            |&op| to_nodes(graph, op, self.opset).map_err(|error| error.at(&graph.label(op)));
        let converted = ops.iter().map(convert).collect::<Result<Vec<_>>>()?;

        self.names.enter();
        let (inputs, captures) =
            subgraph.inputs().split_at(subgraph.inputs().len() - captured.len());
        for (input, name) in captures.iter().zip(captured) {
            self.names.set(input.tensor, name.clone());
        }
        let name = if subgraph.name().is_empty() { "graph" } else { subgraph.name() };
        let mut message = proto::Graph { name: name.into(), ..Default::default() };
        for Terminal { tensor, names, declared, .. } in inputs {
            let name = self.names.unique(names.first().map_or("input", |name| name));
            message.inputs.push(values::value(&name, declared));
            let is_typed =
                index > 0 || message.inputs.last().is_some_and(|input| !input.ty.is_empty());
            ensure!(is_typed, Unsupported, "the type of input `{name}` isn't known");
            self.names.set(*tensor, name);
        }
        // An input that has an initializer may be left out of a run.
        let defaults = Vec::from_iter(graph.overridable().filter(|_| index == 0));
        for &(tensor, Overridable { declared, .. }) in &defaults {
            let name = self.names.unique(graph.names(tensor).first().map_or("input", |name| name));
            message.inputs.push(values::value(&name, declared));
            self.names.set(tensor, name);
        }
        let variables = Vec::from_iter(
            inputs.iter().filter_map(|input| Some((input.tensor, input.variable.as_ref()?))),
        );
        let inputs_of_variables = HashMap::<_, _>::from_iter(
            variables.iter().map(|&(tensor, variable)| (Arc::as_ptr(variable), tensor)),
        );
        let mut passed_on = Vec::new();
        for output in subgraph.outputs() {
            let mut output = output.clone();
            // In the file, only their names pair a variable's input and output.
            let variable = output.variable.as_ref().map(Arc::as_ptr);
            if let Some(&input) = variable.and_then(|variable| inputs_of_variables.get(&variable)) {
                output.names = vec![format!("{}{NEXT}", self.name(input)).into()];
            }
            let name = self.name_output(&output, index == 0, &message, &mut passed_on)?;
            message.outputs.push(values::value(&name, &self.output_type(&output)));
        }

        let read = converted.iter().flatten().flat_map(|node| &node.inputs);
        let read = read.filter_map(|source| match source {
            Source::Tensor(tensor) => Some(*tensor),
            _ => None,
        });
        let mut used: BTreeSet<_> =
            read.chain(subgraph.outputs().iter().map(|output| output.tensor)).collect();
        used.extend(defaults.iter().map(|&(tensor, _)| tensor));
        for &op in &ops {
            let captures =
                graph.bodies(op).iter().flat_map(|body| &graph.inputs(op)[body.captures.clone()]);
            used.extend(graph.outputs(op).iter().chain(captures).flatten());
        }
        // Named tensors go first, so that a made-up name never takes one of theirs.
        let (named, nameless): (Vec<_>, Vec<_>) =
            used.iter().partition(|&&tensor| !graph.names(tensor).is_empty());
        for tensor in named.into_iter().chain(nameless) {
            if self.names.get(tensor).is_none() {
                let name =
                    self.names.unique(graph.names(tensor).first().map_or("tensor", |name| name));
                message.hints.extend(
                    graph.get(tensor).map(|ValueInfo(declared)| values::value(&name, declared)),
                );
                self.names.set(tensor, name);
            }
        }

        let mut piece = Piece::default();
        for (input, variable) in variables {
            let initial = values::tensor(&self.name(input), &*variable.initial.value()?)?;
            piece.field(5, Piece::message(&initial));
        }
        for (op, nodes) in ops.into_iter().zip(converted) {
            self.operator(op, nodes, &mut piece)?;
        }
        for (tensor, name) in passed_on {
            message.nodes.push(proto::Node::identity(&self.name(tensor), &name));
        }
        for (tensor, constant) in
            used.into_iter().filter_map(|tensor| Some((tensor, graph.get(tensor)?)))
        {
            piece.field(5, self.constant(tensor, constant)?);
        }
        self.names.leave();
        piece.push(Piece::message(&message));
        piece.push(notes(graph, id));
        Ok(piece)
    }

    /// Gives an output's name to its tensor, or else notes that an `Identity` must produce the output.
    fn name_output(
        &mut self,
        Terminal { tensor, names, .. }: &Terminal,
        is_main: bool,
        message: &proto::Graph,
        passed_on: &mut Vec<(TensorId, Arc<str>)>,
    ) -> Result<Arc<str>> {
        let name = match names.first().filter(|_| is_main) {
            Some(name) if self.names.take(name) => name.clone(),
            // The main graph may list an input as an output, or an output twice.
            Some(name) => {
                let is_same = self.names.get(*tensor) == Some(name)
                    || passed_on.contains(&(*tensor, name.clone()));
                let is_input = message.inputs.iter().any(|input| *input.name == **name);
                let other = if is_input { "an input" } else { "another output" };
                ensure!(is_same, InvalidModel, "output `{name}` has the name of {other}");
                return Ok(name.clone());
            }
            None => self.names.unique(names.first().map_or("output", |name| name)),
        };
        if self.names.get(*tensor).is_none()
            && (is_main || self.graph.uses(*tensor).producer().is_some())
        {
            self.names.set(*tensor, name.clone());
        } else {
            passed_on.push((*tensor, name.clone()));
        }
        Ok(name)
    }

    fn output_type(&self, output: &Terminal) -> Declared {
        let is_blank = output.declared == Declared::default();
        let inferred = self.graph.get::<TensorType>(output.tensor).filter(|_| is_blank);
        inferred.map_or(output.declared.clone(), |ty| ty.clone().into())
    }

    fn name(&self, tensor: TensorId) -> Arc<str> {
        self.names.get(tensor).expect("every tensor in use has been named").clone()
    }

    fn operator(&mut self, op: OpId, nodes: Vec<Written>, subgraph: &mut Piece) -> Result<()> {
        let (graph, count, mut results) = (self.graph, nodes.len(), Vec::<String>::new());
        for (number, Written { domain, operator, attributes, inputs }) in
            nodes.into_iter().enumerate()
        {
            let mut node = proto::Node { domain, operator, ..Default::default() };
            for source in inputs {
                node.inputs.push(match source {
                    Source::Omitted => String::new(),
                    Source::Tensor(tensor) => self.name(tensor).to_string(),
                    Source::Node(earlier) => results[earlier].clone(),
                    Source::Value(value) => {
                        let name = self.names.unique("constant");
                        subgraph.field(5, Piece::message(&values::tensor(&name, &value)?));
                        name.to_string()
                    }
                });
            }
            node.attributes = attributes
                .iter()
                .map(|(name, value)| values::attribute(name, value))
                .collect::<Result<_>>()?;
            let mut rest = Piece::default();
            if number + 1 < count {
                results.push(self.names.unique(&node.operator).to_string());
                node.outputs.extend(results.last().cloned());
            } else {
                let name = |output: &Option<_>| {
                    output.map_or(String::new(), |tensor| self.name(tensor).to_string())
                };
                node.outputs = graph.outputs(op).iter().map(name).collect();
                let origin = graph.get::<Origin>(op).and_then(|origin| origin.first());
                node.name = origin.map_or(String::new(), |origin| self.names.of_node(&origin.name));
                // The node's index may change in the saved file, and its random numbers mustn't.
                if graph.operator(op).is_random() && graph.get::<Unsupported>(op).is_none() {
                    graph.get::<Salt>(op).inspect(|salt| store_salt(&mut node, salt.to_bits()));
                }
                rest = self.bodies(op)?;
                rest.push(notes(graph, op));
            }
            let mut piece = Piece::message(&node);
            piece.push(rest);
            subgraph.field(1, piece);
        }
        Ok(())
    }

    /// The attributes that hold an operator's subgraphs.
    fn bodies(&mut self, op: OpId) -> Result<Piece> {
        let mut attributes = Piece::default();
        for body in self.graph.bodies(op) {
            let outer = self.graph.inputs(op)[body.captures.clone()].iter().flatten();
            let captured: Vec<_> = outer.map(|&tensor| self.name(tensor)).collect();
            let name = body.attribute.to_string();
            let header = proto::Attribute { name, kind: kind::GRAPH, ..Default::default() };
            let mut attribute = Piece::message(&header);
            attribute.field(6, self.subgraph(body.subgraph, &captured)?);
            attributes.field(5, attribute);
        }
        Ok(attributes)
    }

    fn constant(&mut self, tensor: TensorId, constant: &Constant) -> Result<Piece> {
        let (name, dtype) = (self.name(tensor), constant.dtype());
        if dtype == DType::Text {
            return Ok(Piece::message(&values::tensor(&name, &*self.graph.value(tensor)?)?));
        }
        let mut header = values::header(&name, dtype, constant.shape())?;
        let len = stored_len(dtype, constant.shape().iter().product());
        let Some(location) = self.data_name.filter(|_| len >= MIN_EXTERNAL) else {
            let mut piece = Piece::message(&header);
            piece.field(9, Piece::constant(tensor, len));
            return Ok(piece);
        };
        let offset = self.data.len().next_multiple_of(PAGE);
        self.data.push(Piece::of(vec![0; (offset - self.data.len()) as usize]));
        self.data.push(Piece::constant(tensor, len));
        let entries = [
            ("location", location.into()),
            ("offset", offset.to_string()),
            ("length", len.to_string()),
        ];
        header.external =
            entries.map(|(key, value)| proto::Entry { key: key.into(), value }).into();
        header.is_external = true;
        Ok(Piece::message(&header))
    }
}

/// The operators that an output or an unsupported node depends on. Such a node may have side effects.
fn live_operators(graph: &Graph, id: SubgraphId) -> Result<Vec<OpId>> {
    let (subgraph, is_stand_in) = (graph.subgraph(id), |op| graph.get::<Unsupported>(op).is_some());
    let stand_ins = subgraph.operators().filter(|&op| is_stand_in(op));
    let needed = stand_ins.flat_map(|op| graph.inputs(op).iter().flatten().copied());
    let outputs = subgraph.outputs().iter().map(|output| output.tensor);
    let is_live = graph.upstream(needed.chain(outputs), |_| false);
    let mut order = graph.order_of(&[id])?;
    order.retain(|&op| is_live[op.serial()] || is_stand_in(op));
    Ok(order)
}

fn notes(graph: &Graph, id: impl Id) -> Piece {
    graph.get(id).map_or(Piece::default(), |Notes(bytes)| Piece::of(&bytes[..]))
}
