//! Walks a file's subgraphs, and translates each operator into operators from the registry.
//!
//! Each of the file's tensors keeps its type and its layout, so a graph can be cut or compared at
//! any of them. The compiler later removes the transposes and conversions that this adds.

mod call;
mod emit;
mod nested;
mod quantisation;
mod sizes;
mod state;
mod types;

use nervure_tensor::{FileNode, NodeLabel};
use std::collections::{HashMap, HashSet};
use std::mem::{replace, take};

use nervure_graph::{
    Constant, Graph, Id, ListedOperator, OpId, SubgraphId, TensorId, TensorType, Unsupported,
    ValueInfo,
};
use nervure_tensor::{ErrorKind, Result, Tensor, bail, ensure};

pub use self::call::{Call, Operand};
pub(crate) use self::emit::emit;
pub use self::emit::{Argument, scalar};
use self::nested::Scope;
use self::quantisation::Parameters;
pub use self::sizes::{Size, integers};
pub use self::state::{Resource, State};
pub use self::types::{either, opened};
use crate::file::{File, StoredSubgraph};
use crate::import::Host;
use crate::{operators, options};

/// How many nodes may be made for each operand and tensor in the file, on top of the host's limit.
const NODES_PER_ITEM: usize = 32;

pub struct Translator<'a> {
    pub graph: Graph,
    pub file: &'a File,
    pub host: &'a Host<'a>,
    pub state: State,
    parameters: Parameters,
    /// The known types of tensors that have none in the graph. See [`types`].
    types: HashMap<TensorId, TensorType>,
    /// Whether an input with no shape has an unknown rank. In an older file it is a scalar.
    marks_ranks: bool,
    /// The subgraphs that are being filled, innermost last.
    scopes: Vec<Scope>,
    /// What has been added for the operator that is being translated.
    added: Added,
    /// While a subgraph is being inlined, the index of the calling node, which the new nodes get.
    caller: Option<usize>,
    depth: usize,
    /// How many more nodes may be made.
    room: usize,
    /// Whether the subgraph is for inspection only, so that its resource handles may be inputs.
    is_inspect_only: bool,
}

#[derive(Default)]
struct Added {
    operators: Vec<OpId>,
    tensors: Vec<TensorId>,
    /// The new values of variables.
    assignments: Vec<(Resource, TensorId)>,
}

/// One walk through one of the file's subgraphs.
struct Frame<'a> {
    index: usize,
    stored: &'a StoredSubgraph,
    values: HashMap<usize, TensorId>,
    /// Whether its tensors record their indices in the file, which an inlined copy's don't.
    is_listed: bool,
}

impl<'a> Translator<'a> {
    pub fn new(graph: Graph, file: &'a File, host: &'a Host<'a>) -> Self {
        let items = |stored: &StoredSubgraph| {
            let operands = stored.operators.iter().map(|op| 1 + op.inputs.len() + op.outputs.len());
            stored.tensors.len() + stored.outputs.len() + operands.sum::<usize>()
        };
        let room = file.subgraphs.iter().map(items).sum::<usize>().saturating_mul(NODES_PER_ITEM);
        let (state, parameters, scopes, added, caller, depth, is_inspect_only) = Default::default();
        let room = room.saturating_add(host.limits.inlined_nodes);
        let (types, marks_ranks) = (HashMap::new(), file.marks_ranks());
        Self {
            graph,
            file,
            host,
            state,
            parameters,
            types,
            marks_ranks,
            scopes,
            added,
            caller,
            depth,
            room,
            is_inspect_only,
        }
    }

    /// Translates one of the file's subgraphs into `id`, as a top-level subgraph.
    pub fn root(&mut self, index: usize, id: SubgraphId, is_entry: bool) -> Result<()> {
        (self.scopes, self.is_inspect_only) = (vec![Scope::new(id)], !is_entry);
        self.state.start_again();
        let (stored, values) = (&self.file.subgraphs[index], HashMap::new());
        let mut frame = Frame { index, stored, values, is_listed: true };
        for &input in &stored.inputs {
            let tensor = self.graph.add_tensor(id, None);
            self.bind(&mut frame, input, tensor)?;
            let mut declared = stored.tensors[input].declared();
            if !self.marks_ranks {
                declared.dims = Some(stored.tensors[input].dims.clone());
            }
            self.graph.add_input(tensor, declared)?;
        }
        for (tensor, &index) in self.walk(&mut frame)?.into_iter().zip(&stored.outputs) {
            let inferred = self.graph.get::<TensorType>(tensor).cloned();
            let mut declared =
                inferred.map_or_else(|| stored.tensors[index].declared(), Into::into);
            declared.dims = declared.dims.or_else(|| Some(self.type_of(tensor)?.dims.clone()));
            self.graph.add_output(tensor, declared);
        }
        self.add_variable_outputs()?;
        for (index, unused) in stored.tensors.iter().enumerate() {
            if !frame.values.contains_key(&index) {
                let tensor = self.graph.add_tensor(id, None);
                if let Some(value) = &unused.value {
                    self.graph.set_constant(tensor, value.clone());
                }
                self.bind(&mut frame, index, tensor)?;
            }
        }
        Ok(())
    }

    /// Translates a subgraph in the place of the operator that calls it, and gives its results.
    pub fn inline(&mut self, index: usize, arguments: &[TensorId]) -> Result<Vec<TensorId>> {
        let (stored, limit) = (&self.file.subgraphs[index], self.host.limits.nesting);
        ensure!(self.depth < limit, Limit, "its subgraphs nest deeper than the limit of {limit}");
        let (given, needed) = (arguments.len(), stored.inputs.len());
        ensure!(
            given == needed,
            InvalidModel,
            "subgraph {index} takes {needed} inputs, not {given}"
        );
        self.spend(1 + given + stored.outputs.len())?;
        let values = stored.inputs.iter().copied().zip(arguments.iter().copied()).collect();
        let mut unranked = arguments.to_vec();
        unranked.retain(|&argument| self.type_of(argument).is_none());
        self.depth += 1;
        let results = self.walk(&mut Frame { index, stored, values, is_listed: false });
        self.depth -= 1;
        // A rank that the callee declares for an argument needn't hold outside the callee.
        unranked.iter().for_each(|argument| _ = self.types.remove(argument));
        results.map_err(|error| match error.kind() {
            ErrorKind::Limit => error,
            _ => error.context(format_args!("in subgraph {index}")),
        })
    }

    fn walk(&mut self, frame: &mut Frame<'a>) -> Result<Vec<TensorId>> {
        for (index, operator) in frame.stored.operators.iter().enumerate() {
            let caller = self.caller;
            let (outer, place) = (take(&mut self.added), *self.caller.get_or_insert(index));
            let done = self.translate(frame, operator, place);
            (self.added, self.caller) = (outer, caller);
            done.map_err(|error| {
                error.at(&NodeLabel::new(&operator.type_name, &[FileNode::new(index, "")], &[]))
            })?;
        }
        frame.stored.outputs.iter().map(|&output| self.value(frame, output)).collect()
    }

    fn translate(
        &mut self,
        frame: &mut Frame<'a>,
        operator: &'a ListedOperator,
        place: usize,
    ) -> Result<()> {
        self.spend(1 + operator.inputs.len() + operator.outputs.len())?;
        let input = |index: &Option<usize>| index.map(|index| self.value(frame, index)).transpose();
        let inputs = operator.inputs.iter().map(input).collect::<Result<Vec<_>>>()?;
        let (results, name) = match self.results(frame, operator, &inputs) {
            Ok(results) => (results, &*operator.type_name),
            Err(error) if error.kind() != ErrorKind::Limit => {
                self.added.assignments.clear();
                self.prune(&[]);
                let reason = Some(error.to_string()).filter(|reason| !reason.is_empty());
                let mut stand_in = Unsupported::new(&operator.type_name, reason.as_deref());
                stand_in.is_invalid = error.kind() != ErrorKind::Unsupported;
                (self.stand_in(stand_in, &inputs, operator.outputs.len())?, "")
            }
            Err(error) => return Err(error),
        };
        for op in take(&mut self.added.operators) {
            self.graph.place_operator(op, place, name);
        }
        self.state.values.extend(take(&mut self.added.assignments));
        let mut outputs = operator.outputs.iter().zip(results);
        outputs.try_for_each(|(&index, result)| self.bind(frame, index, result))
    }

    /// Translates an operator, and returns its results. Each of them is a new tensor.
    fn results(
        &mut self,
        frame: &Frame<'a>,
        operator: &'a ListedOperator,
        inputs: &[Option<TensorId>],
    ) -> Result<Vec<TensorId>> {
        let Some(translation) = operators::find(operator) else { bail!(Unsupported, "") };
        ensure!(!frame.stored.is_channel_first, Unsupported, "with channels first");
        let has_unknown = operator.options.get(options::UNKNOWN).is_some();
        ensure!(!has_unknown, Unsupported, "with an option that Nervure doesn't know");
        let call = Call::new(self, frame, operator, inputs)?;
        let mut results = match call.has_complex() {
            true => operators::complex::translate(self, &call, translation)?,
            false => translation(self, &call)?,
        };
        let (listed, given) = (operator.outputs.len(), results.len());
        ensure!(listed == given, InvalidModel, "it has {listed} outputs, but gives {given}");

        let mut fresh = HashSet::<_>::from_iter(self.added.tensors.iter().copied());
        for (position, result) in results.iter_mut().enumerate() {
            if !fresh.remove(result) {
                let source = replace(result, emit!(self, "Identity", [*result]));
                self.state.alias(*result, source);
            }
            let stored = call.output(position)?;
            let found = self.type_of(*result).map(|ty| ty.dtype);
            let is_as_stored = found.is_none_or(|found| stored.dtype == Ok(found));
            ensure!(is_as_stored, Unsupported, "with a result of {}", stored.storage.type_name);
        }
        self.prune(&results);
        Ok(results)
    }

    /// Removes the nodes just added that neither the results nor a variable depend on.
    fn prune(&mut self, results: &[TensorId]) {
        let (graph, Added { operators, tensors, assignments }) = (&mut self.graph, &mut self.added);
        let assigned = assignments.iter().map(|(_, value)| value);
        let kept = HashSet::<_>::from_iter(results.iter().chain(assigned));
        for &op in operators.iter().rev() {
            let is_needed = |id: &TensorId| kept.contains(id) || graph.uses(*id).is_used();
            // An operator with a body stays, since an unsupported node in that must still be refused.
            if !graph.outputs(op).iter().flatten().any(is_needed) && graph.bodies(op).is_empty() {
                graph.remove_operator(op);
            }
        }
        operators.retain(|&op| graph.contains(op));
        let unused = tensors.drain(..).filter(|id| !kept.contains(id));
        unused.for_each(|id| graph.remove_if_orphaned(id));
    }

    /// The graph's tensor for one of the file's, at this point of the walk.
    fn value(&mut self, frame: &mut Frame<'a>, index: usize) -> Result<TensorId> {
        let (stored, known) = (&frame.stored.tensors[index], frame.values.get(&index).copied());
        if stored.storage.is_variable && stored.dtype.is_ok() {
            let variable = Resource::Tensor { subgraph: frame.index, index };
            if known.is_none() || self.state.values.contains_key(&variable) {
                let tensor = self.variable(&variable, stored)?;
                if known.is_none() && frame.is_listed {
                    self.bind(frame, index, tensor)?;
                }
                return Ok(tensor);
            }
        }
        if let Some(known) = known {
            // Where inference has stopped, only the file's rank is trusted.
            self.note_type(known, stored.declared().to_type().as_ref().map(opened));
            return Ok(known);
        }
        let value = match (&stored.value, &stored.dtype) {
            (Some(value), _) => Ok(value.clone()),
            (None, &Ok(dtype)) if stored.shape.elements() == 0 => {
                Ok(Constant::new(Tensor::zeros(dtype, &stored.shape)?))
            }
            (None, Ok(_)) => {
                bail!(InvalidModel, "it needs tensor {index}, which nothing has written")
            }
            (None, Err(reason)) => Err(reason),
        };
        let (subgraph, tensor) = (self.subgraph(), self.graph.add_tensor(self.subgraph(), None));
        match value {
            Ok(value) => self.graph.set_constant(tensor, value),
            Err(reason) => {
                let stand_in = Unsupported::new("a constant", Some(reason));
                self.graph.add_operator(subgraph, stand_in, &[], &[Some(tensor)])?;
            }
        }
        self.bind(frame, index, tensor).map(|()| tensor)
    }

    /// Makes a new tensor of the graph stand for one of the file's.
    fn bind(&mut self, frame: &mut Frame<'a>, index: usize, tensor: TensorId) -> Result<()> {
        let (stored, graph) = (&frame.stored.tensors[index], &mut self.graph);
        let is_new = frame.values.insert(index, tensor).is_none();
        ensure!(is_new, InvalidModel, "tensor {index} is defined twice");
        if stored.name.is_some() {
            graph.set_names(tensor, stored.name.clone());
        }
        if frame.is_listed {
            graph.place_tensor(tensor, index);
            graph.set(tensor, stored.storage.clone());
            stored.quantisation.iter().for_each(|qparams| graph.set(tensor, qparams.clone()));
            if graph.get::<TensorType>(tensor).is_none() {
                graph.set(tensor, ValueInfo(stored.declared()));
            }
        }
        Ok(())
    }

    fn spend(&mut self, nodes: usize) -> Result<()> {
        let limit = self.host.limits.inlined_nodes;
        ensure!(nodes <= self.room, Limit, "it unfolds to more than the limit of {limit} nodes");
        self.room -= nodes;
        Ok(())
    }

    /// The values of some tensors that depend on no input.
    pub fn evaluated(&mut self, tensors: &[TensorId]) -> Result<Vec<Constant>> {
        let graph = &self.graph;
        let given = tensors.iter().map(|&tensor| graph.get::<Constant>(tensor).cloned());
        if let Some(constants) = given.collect() {
            return Ok(constants);
        }
        let is_needed = graph.upstream(tensors.iter().copied(), |_| false);
        let mut ops = graph.order_of(&[self.subgraph()])?;
        ops.retain(|op| is_needed[op.serial()]);
        let part = graph.part(&ops, &[], tensors)?;
        ensure!(part.verify().is_ok(), Unsupported, "that sets a resource up from an input");
        self.spend(is_needed.len() / NODES_PER_ITEM)?;
        Ok((self.host.evaluate)(part)?.into_iter().map(Constant::new).collect())
    }
}
