//! A graph whose shapes or branches depend on data, cut into parts that don't.
//!
//! Each segment is a model of its own, with a dispatcher that plans it for the shapes that arrive.
//! Between the segments run the operators that make those shapes, and the control flow.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, OnceLock};

use nervure_compile::{BindingTime, BindingTimes, Nested, NestedGraph};
use nervure_graph::{Constant, Graph, Id, OpId, ShapeValues, TensorId, Terminal};
use nervure_ops::dynamic::{Control, Evaluated, Evaluator};
use nervure_tensor::{NodeLabel, Result, Tensor, error};

use crate::Dispatcher;
use crate::planning::compiler::Compiler;
use crate::planning::unit::{CompilationUnit, Segment, SegmentInput};

/// The segments and operators that a data-dependent graph runs, in order.
pub struct Script {
    /// What to do.
    pub actions: Vec<Action>,
    /// Where each output is found afterwards.
    pub outputs: Vec<Source>,
    /// The first node that keeps the graph from being one plan.
    pub data_dependent_node: String,
}

/// One entry of a script: a segment, or an operator that runs between plans.
pub struct Action {
    /// What to run.
    pub task: Task,
    /// Where each input is found, unless it is omitted.
    pub inputs: Vec<Option<Source>>,
    /// How many results it has.
    pub results: usize,
    /// Its node, for errors. A segment has none, since each of its steps names one.
    pub origin: Option<NodeLabel>,
}

/// The kinds of [`Action`].
pub enum Task {
    /// Run a segment.
    Run(Arc<Dispatcher>),
    /// Run one operator.
    Evaluate(Evaluator),
    /// Run an operator's subgraphs.
    Control(Control, Box<Subgraphs>),
}

/// The subgraphs of a [`Task::Control`].
pub struct Subgraphs {
    nested: Nested,
    compiler: Compiler,
    /// The binding time of each of the operator's inputs.
    input_times: Vec<BindingTime>,
    dispatchers: [OnceLock<Result<Arc<Dispatcher>>>; 2],
}

impl Subgraphs {
    /// The subgraph at a position.
    pub fn get(&self, number: usize) -> &NestedGraph {
        &self.nested.0[number]
    }

    /// The dispatcher of the subgraph at a position, which is made when a run first reaches it.
    pub fn dispatcher(&self, number: usize) -> Result<Arc<Dispatcher>> {
        let make = || {
            Dispatcher::inner(self.get(number).to_graph(&self.input_times)?, &self.compiler)
                .map(Arc::new)
        };
        self.dispatchers[number].get_or_init(make).clone()
    }

    /// Whether the operator has an input at `position` that depends on more than shapes.
    pub fn is_data(&self, position: usize) -> bool {
        self.input_times.get(position).is_some_and(|time| *time != BindingTime::Shapes)
    }
}

/// Where a value is during a run.
#[derive(Clone)]
pub enum Source {
    /// Among the graph's inputs.
    Input(usize),
    /// It is a constant, which the script holds.
    Constant(Arc<Tensor>),
    /// Among the results of an earlier action.
    Result {
        /// The action's position.
        action: usize,
        /// The position among that action's results.
        port: usize,
    },
}

impl Script {
    /// The first operator that keeps one plan from serving a graph.
    pub(crate) fn first_data_dependent(graph: &Graph) -> Result<Option<OpId>> {
        let order = graph.order()?;
        Ok(BindingTimes::new(graph, &order).first_data_dependent(&order))
    }

    /// The first such operator in a graph that has had a signature applied. By then an inlined
    /// branch may need the value of an input that the signature doesn't include.
    pub(crate) fn first_data_dependent_in_signature(graph: &Graph) -> Result<Option<OpId>> {
        let order = graph.order()?;
        let times = BindingTimes::new(graph, &order);
        let deciders = times.shape_deciders(&order);
        let is_open = |input: &&Terminal| {
            deciders[input.tensor.serial()]
                && !graph.is_constant(input.tensor)
                && graph.get::<ShapeValues>(input.tensor).is_none()
        };
        let input = graph.main().inputs().iter().find(is_open);
        let reader = input.and_then(|input| graph.uses(input.tensor).readers().next());
        Ok(times.first_data_dependent(&order).or(reader.map(|(op, _)| op)))
    }

    pub(crate) fn new(graph: &Arc<Graph>, compiler: &Compiler, cause: OpId) -> Result<Self> {
        let order = &graph.order()?;
        let times = BindingTimes::new(graph, order);
        let inputs = graph.main().inputs().iter().enumerate();
        let sources = inputs.map(|(port, input)| (input.tensor, Source::Input(port))).collect();
        let mut builder = ScriptBuilder { graph, times, compiler, sources, actions: Vec::new() };
        for ((_, is_between_plans), ops) in builder.rounds(order) {
            match is_between_plans {
                true => ops.into_iter().try_for_each(|op| builder.operator(op))?,
                false => builder.segment(&ops)?,
            }
        }
        let outputs = graph.main().outputs().iter().map(|output| builder.source(output.tensor));
        let outputs = outputs.collect::<Result<_>>()?;
        Ok(Self { actions: builder.actions, outputs, data_dependent_node: graph.describe(cause) })
    }

    /// The dispatchers that it has made so far.
    pub(crate) fn dispatchers(&self) -> Vec<Arc<Dispatcher>> {
        let of_action = |action: &Action| match &action.task {
            Task::Run(dispatcher) => vec![dispatcher.clone()],
            Task::Evaluate(_) => Vec::new(),
            Task::Control(_, subgraphs) => {
                subgraphs.dispatchers.iter().filter_map(|made| made.get()?.clone().ok()).collect()
            }
        };
        self.actions.iter().flat_map(of_action).collect()
    }
}

struct ScriptBuilder<'a> {
    graph: &'a Arc<Graph>,
    times: BindingTimes<'a>,
    compiler: &'a Compiler,
    sources: HashMap<TensorId, Source>,
    actions: Vec<Action>,
}

impl ScriptBuilder<'_> {
    /// Puts each operator in the first round that has what it needs. A round is one segment,
    /// and then the operators that run between plans.
    fn rounds(&self, order: &[OpId]) -> BTreeMap<(usize, bool), Vec<OpId>> {
        let (graph, mut rounds) = (self.graph, BTreeMap::<_, Vec<_>>::new());
        let mut ready_in = vec![0; graph.serial_count()];
        for &op in order {
            let is_between = self.times.is_between_plans(op);
            let is_planned = |&shape: &TensorId| {
                let producer = graph.uses(shape).producer();
                producer.is_some_and(|source| !self.times.is_between_plans(source))
            };
            let shapes =
                self.times.late_shapes(op).filter(|shape| !is_between && is_planned(shape));
            let inputs = graph.inputs(op).iter().flatten().map(|input| ready_in[input.serial()]);
            let round =
                inputs.chain(shapes.map(|shape| ready_in[shape.serial()] + 1)).max().unwrap_or(0);
            for &output in graph.outputs(op).iter().flatten() {
                ready_in[output.serial()] = round + usize::from(is_between);
            }
            rounds.entry((round, is_between)).or_default().push(op);
        }
        rounds
    }

    fn source(&self, tensor: TensorId) -> Result<Source> {
        match self.graph.get::<Constant>(tensor) {
            Some(constant) if constant.is_deferred() && self.compiler.job.is_dry_run => {
                Ok(Source::Constant(Arc::default()))
            }
            Some(_) => self.graph.value(tensor).map(Source::Constant),
            None => Ok(self.sources[&tensor].clone()),
        }
    }

    fn push(
        &mut self,
        task: Task,
        inputs: &[Option<TensorId>],
        outputs: &[Option<TensorId>],
        origin: Option<NodeLabel>,
    ) -> Result<()> {
        let inputs = inputs.iter().map(|input| input.map(|input| self.source(input)).transpose());
        let (inputs, action) = (inputs.collect::<Result<_>>()?, self.actions.len());
        for (port, output) in outputs.iter().enumerate() {
            self.sources.extend(output.map(|output| (output, Source::Result { action, port })));
        }
        self.actions.push(Action { task, inputs, results: outputs.len(), origin });
        Ok(())
    }

    fn operator(&mut self, op: OpId) -> Result<()> {
        let (graph, origin) = (self.graph, self.graph.label(op));
        let task = match (graph.get::<Control>(op), graph.get::<Nested>(op).cloned()) {
            (Some(control), Some(nested)) => {
                let time = |input: &Option<_>| {
                    input.map_or(BindingTime::Shapes, |input| self.times.of(input))
                };
                let input_times = graph.inputs(op).iter().map(time).collect();
                let (compiler, dispatchers) = (self.compiler.clone(), Default::default());
                let subgraphs = Subgraphs { nested, compiler, input_times, dispatchers };
                Task::Control(control.clone(), Box::new(subgraphs))
            }
            _ => Task::Evaluate(
                Evaluated::evaluator(graph, op)
                    .ok_or_else(|| error!(Unsupported, "{origin} can't run between plans"))?,
            ),
        };
        self.push(task, graph.inputs(op), graph.outputs(op), Some(origin))
    }

    fn segment(&mut self, ops: &[OpId]) -> Result<()> {
        let (graph, members) = (self.graph, BTreeSet::from_iter(ops.iter().copied()));
        let read: BTreeSet<_> =
            ops.iter().flat_map(|&op| graph.inputs(op).iter().flatten().copied()).collect();
        let is_outer = |&id: &TensorId| !graph.is_constant(id) && self.sources.contains_key(&id);
        let inputs: Vec<_> = read.into_iter().filter(is_outer).collect();
        let leaves = |&tensor: &TensorId| {
            graph.uses(tensor).is_output()
                || graph.uses(tensor).readers().any(|(op, _)| !members.contains(&op))
        };
        let written = ops.iter().flat_map(|&op| graph.outputs(op).iter().flatten().copied());
        let outputs = Vec::from_iter(written.filter(leaves));

        let describe = |&tensor: &TensorId| SegmentInput { tensor, time: self.times.of(tensor) };
        let segment_inputs = inputs.iter().map(describe).collect();
        let segment =
            Segment { ops: ops.to_vec(), inputs: segment_inputs, outputs: outputs.clone() };
        let unit = CompilationUnit { whole: graph.clone(), segment: Some(Arc::new(segment)) };
        let task = Task::Run(Arc::new(Dispatcher::for_unit(unit, self.compiler)?));
        let as_operands = |tensors: Vec<TensorId>| Vec::from_iter(tensors.into_iter().map(Some));
        self.push(task, &as_operands(inputs), &as_operands(outputs), None)
    }
}
