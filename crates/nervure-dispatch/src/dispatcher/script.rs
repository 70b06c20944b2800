//! A graph whose shapes or branches depend on data, cut into parts that don't.
//!
//! Each segment is a model of its own, with a dispatcher that plans it for the shapes that arrive.
//! Between the segments run the operators that make those shapes, and the control flow.

use nervure_ops::dynamic::Evaluated;
use nervure_tensor::NodeLabel;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, OnceLock};

use nervure_graph::{Constant, Graph, Id, OpId, ShapeValues, TensorId, Terminal};
use nervure_ops::dynamic::Control;
use nervure_ops::dynamic::Evaluator;
use nervure_tensor::{Result, Tensor, error};

use crate::Dispatcher;
use crate::planning::blueprint::{Blueprint, Segment, SegmentInput};
use crate::planning::compiler::Compiler;
use nervure_compile::{Foresight, Known};
use nervure_compile::{Nested, NestedGraph};

/// Actions in order.
pub struct Script {
    /// What to do.
    pub actions: Vec<Action>,
    /// Where each output is found afterwards.
    pub outputs: Vec<Source>,
    /// The first node that keeps the graph from being one plan.
    pub obstacle: String,
}

/// One thing to do, with results of its own.
pub struct Action {
    /// What it is.
    pub task: Task,
    /// What it reads, which is nothing for an omitted input.
    pub inputs: Vec<Option<Source>>,
    /// How many results it has.
    pub results: usize,
    /// Its node, for errors. A segment's steps name their own.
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
    /// When each of the operator's inputs is known.
    known: Vec<Known>,
    dispatchers: [OnceLock<Result<Arc<Dispatcher>>>; 2],
}

impl Subgraphs {
    /// One of them.
    pub fn get(&self, number: usize) -> &NestedGraph {
        &self.nested.0[number]
    }

    /// The dispatcher of one of them, which is made when a run first reaches it.
    pub fn dispatcher(&self, number: usize) -> Result<Arc<Dispatcher>> {
        let make = || {
            Dispatcher::inner(self.get(number).to_graph(&self.known)?, &self.compiler).map(Arc::new)
        };
        self.dispatchers[number].get_or_init(make).clone()
    }

    /// Whether the operator's input at `position` is given, and follows from more than sizes.
    pub fn is_data(&self, position: usize) -> bool {
        self.known.get(position).is_some_and(|known| *known != Known::FromShapes)
    }
}

/// Where a value is during a run.
#[derive(Clone)]
pub enum Source {
    /// Among the graph's inputs.
    Input(usize),
    /// In the script.
    Constant(Arc<Tensor>),
    /// Among the results of an earlier action.
    Result {
        /// The action's position.
        action: usize,
        /// The result's.
        port: usize,
    },
}

impl Script {
    /// The first operator that keeps one plan from serving a graph.
    pub(crate) fn obstacle(graph: &Graph) -> Result<Option<OpId>> {
        let order = graph.order()?;
        Ok(Foresight::new(graph, &order).first_obstacle(&order))
    }

    /// The same once a signature is applied, when a shape may need an input that isn't in it.
    pub(crate) fn later_obstacle(graph: &Graph) -> Result<Option<OpId>> {
        let order = graph.order()?;
        let foresight = Foresight::new(graph, &order);
        let deciders = foresight.shape_deciders(&order);
        let is_open = |input: &&Terminal| {
            deciders[input.tensor.serial()]
                && graph.get::<Constant>(input.tensor).is_none()
                && graph.get::<ShapeValues>(input.tensor).is_none()
        };
        let reader = graph
            .main()
            .inputs()
            .iter()
            .find(is_open)
            .and_then(|input| graph.uses(input.tensor).readers().next());
        Ok(foresight.first_obstacle(&order).or(reader.map(|(op, _)| op)))
    }

    pub(crate) fn new(graph: &Arc<Graph>, compiler: &Compiler, obstacle: OpId) -> Result<Self> {
        let order = &graph.order()?;
        let foresight = Foresight::new(graph, order);
        let inputs = graph.main().inputs().iter().enumerate();
        let sources = inputs.map(|(port, input)| (input.tensor, Source::Input(port))).collect();
        let mut writer = Writer { graph, foresight, compiler, sources, actions: Vec::new() };
        for ((_, is_between_plans), ops) in writer.rounds(order) {
            match is_between_plans {
                true => ops.into_iter().try_for_each(|op| writer.operator(op))?,
                false => writer.segment(&ops)?,
            }
        }
        let outputs = graph
            .main()
            .outputs()
            .iter()
            .map(|output| writer.source(output.tensor))
            .collect::<Result<_>>()?;
        Ok(Self { actions: writer.actions, outputs, obstacle: graph.describe(obstacle) })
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

struct Writer<'a> {
    graph: &'a Arc<Graph>,
    foresight: Foresight<'a>,
    compiler: &'a Compiler,
    sources: HashMap<TensorId, Source>,
    actions: Vec<Action>,
}

impl Writer<'_> {
    /// Puts each operator in the first round that has what it needs. A round is one segment,
    /// and then the operators that run between plans.
    fn rounds(&self, order: &[OpId]) -> BTreeMap<(usize, bool), Vec<OpId>> {
        let (graph, mut rounds) = (self.graph, BTreeMap::<_, Vec<_>>::new());
        let mut ready_in = vec![0; graph.serial_count()];
        for &op in order {
            let is_between = self.foresight.is_between_plans(op);
            let is_planned = |&shape: &TensorId| {
                graph
                    .uses(shape)
                    .producer()
                    .is_some_and(|source| !self.foresight.is_between_plans(source))
            };
            let shapes =
                self.foresight.late_shapes(op).filter(|shape| !is_between && is_planned(shape));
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
            Some(constant) if constant.is_deferred() && self.compiler.job.is_dry => {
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
        let inputs = inputs
            .iter()
            .map(|input| input.map(|input| self.source(input)).transpose())
            .collect::<Result<_>>()?;
        for (port, output) in outputs.iter().enumerate() {
            output.map(|output| {
                self.sources.insert(output, Source::Result { action: self.actions.len(), port })
            });
        }
        self.actions.push(Action { task, inputs, results: outputs.len(), origin });
        Ok(())
    }

    fn operator(&mut self, op: OpId) -> Result<()> {
        let (graph, origin) = (self.graph, self.graph.label(op));
        let task = match (graph.get::<Control>(op), graph.get::<Nested>(op).cloned()) {
            (Some(control), Some(nested)) => {
                let known = graph
                    .inputs(op)
                    .iter()
                    .map(|input| input.map_or(Known::FromShapes, |input| self.foresight.of(input)));
                let (compiler, known, dispatchers) =
                    (self.compiler.clone(), known.collect(), Default::default());
                Task::Control(
                    control.clone(),
                    Box::new(Subgraphs { nested, compiler, known, dispatchers }),
                )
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
        let is_outer = |&tensor: &TensorId| {
            graph.get::<Constant>(tensor).is_none() && self.sources.contains_key(&tensor)
        };
        let inputs: Vec<_> = read.into_iter().filter(is_outer).collect();
        let leaves = |&tensor: &TensorId| {
            graph.uses(tensor).is_output()
                || graph.uses(tensor).readers().any(|(op, _)| !members.contains(&op))
        };
        let outputs: Vec<_> = ops
            .iter()
            .flat_map(|&op| graph.outputs(op).iter().flatten().copied())
            .filter(leaves)
            .collect();

        let described =
            |&tensor: &TensorId| SegmentInput { tensor, known: self.foresight.of(tensor) };
        let segment = Segment {
            ops: ops.to_vec(),
            inputs: inputs.iter().map(described).collect(),
            outputs: outputs.clone(),
        };
        let blueprint = Blueprint { whole: graph.clone(), segment: Some(Arc::new(segment)) };
        let task = Task::Run(Arc::new(Dispatcher::planning(blueprint, self.compiler)?));
        let given = |tensors: Vec<TensorId>| Vec::from_iter(tensors.into_iter().map(Some));
        self.push(task, &given(inputs), &given(outputs), None)
    }
}
