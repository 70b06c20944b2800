//! Nested subgraphs, each simplified once as a graph of its own.

use std::sync::{Arc, OnceLock};

use bevy_ecs::prelude::*;
use nervure_graph::{
    Bodies, Body, Constant, Declared, Dim, Graph, Id, OpId, TensorType, Transplant,
};
use nervure_ops::dynamic::Control;
use nervure_tensor::{DType, ErrorKind, Result, bail, ensure, error};

use crate::compiler::Compiler;
use crate::foresight::{Known, could_be_a_shape};
use crate::pipeline::{self, MODEL};
use crate::{Dispatcher, Job};

/// An operator's subgraphs, in the order of [`Control::body_names`].
#[derive(Component, Clone)]
pub struct Nested(pub Arc<[Routine]>);

/// A nested subgraph. Its inputs are those that its operator feeds, and then those that it captures.
pub struct Routine {
    /// An error waits until a run reaches it, so a branch that isn't taken can't fail.
    graph: Result<Graph>,
    /// What its file says of the inputs that are fed, and of its outputs.
    pub declared: [Vec<Declared>; 2],
    /// The operator's inputs that it captures.
    pub captures: Vec<usize>,
    dispatcher: OnceLock<Result<Arc<Dispatcher>>>,
}

impl Routine {
    /// `known` says when each of its operator's inputs is known.
    pub(crate) fn dispatcher(
        &self,
        compiler: &Compiler,
        known: &[Known],
    ) -> Result<Arc<Dispatcher>> {
        let make = || {
            let mut graph = self.graph.clone()?;
            let captured = graph.main().inputs()[self.declared[0].len()..].to_vec();
            for (input, &position) in captured.iter().zip(&self.captures) {
                if known[position] == Known::InRun
                    || graph.get(input.tensor).is_some_and(could_be_a_shape)
                {
                    graph.set(input.tensor, known[position]);
                }
            }
            Dispatcher::inner(graph, compiler).map(Arc::new)
        };
        self.dispatcher.get_or_init(make).clone()
    }

    pub(crate) fn made_dispatcher(&self) -> Option<Arc<Dispatcher>> {
        self.dispatcher.get()?.clone().ok()
    }

    /// The type and the shape of an output, as far as they are known before a run.
    pub fn output_type(&self, port: usize) -> (Option<DType>, &[Dim]) {
        let inferred = self
            .graph
            .as_ref()
            .ok()
            .and_then(|graph| graph.get::<TensorType>(graph.main().outputs()[port].tensor));
        let Declared { dtype, dims, .. } = &self.declared[1][port];
        inferred
            .map_or((*dtype, dims.as_deref().unwrap_or_default()), |ty| (Some(ty.dtype), &ty.dims))
    }

    /// Whether, as a loop's body, it only passes its condition on.
    pub fn keeps_condition(&self) -> bool {
        let main = self.graph.as_ref().map(Graph::main);
        main.is_ok_and(|main| main.outputs()[0].tensor == main.inputs()[1].tensor)
    }
}

/// Takes each nested subgraph out of the model, with the constants that it captures.
pub fn detach_bodies(graph: &mut Graph) -> Result<()> {
    let controls: Vec<_> =
        graph.each::<Control>().map(|(op, control)| (op, control.clone())).collect();
    for (op, control) in &controls {
        detach(graph, *op, control).map_err(|error| error.at(&graph.label(*op)))?;
    }
    if let Some(op) = graph.main().operators().find(|&op| !graph.bodies(op).is_empty()) {
        bail!(Unsupported, "{} has a subgraph, which it doesn't take", graph.describe(op));
    }
    graph.remove_nested_subgraphs();
    if !controls.is_empty() {
        graph.keep_in_copies::<Nested>();
    }
    Ok(())
}

fn detach(graph: &mut Graph, op: OpId, control: &Control) -> Result<()> {
    if graph.get::<Nested>(op).is_some() {
        return Ok(());
    }
    let (bodies, names) = (graph.bodies(op).to_vec(), control.body_names());
    ensure!(
        bodies.len() == names.len(),
        InvalidModel,
        "it needs {} subgraphs, not {}",
        names.len(),
        bodies.len()
    );
    let own_inputs = bodies[0].captures.start;
    let routine = |name: &&str| {
        let body = bodies.iter().find(|body| *body.attribute == **name);
        let routine = routine(
            graph,
            op,
            body.ok_or_else(|| error!(InvalidModel, "attribute `{name}` is missing"))?,
            control,
        )?;
        check_arity(control, own_inputs, graph.outputs(op).len(), &routine).map(|()| routine)
    };
    let nested = Nested(names.iter().map(routine).collect::<Result<_>>()?);
    let inputs = graph.inputs(op).iter().enumerate().map(|(position, &input)| {
        input.filter(|_| {
            position < own_inputs
                || nested.0.iter().any(|routine| routine.captures.contains(&position))
        })
    });
    graph.rewrite(op, control.clone(), &inputs.collect::<Vec<_>>(), &[]);
    graph.world_mut().entity_mut(op.entity()).remove::<Bodies>().insert(nested);
    Ok(())
}

fn check_arity(control: &Control, inputs: usize, outputs: usize, routine: &Routine) -> Result<()> {
    let (fed, given) = (routine.declared[0].len(), routine.declared[1].len());
    let fits = match control {
        Control::If => fed == 0 && given == outputs,
        Control::Loop => fed == inputs.max(2) && given == outputs + 1 && outputs + 2 >= fed,
        Control::Scan(axes) => {
            fed == inputs
                && given == outputs
                && (axes.scanned..=axes.scanned + outputs).contains(&inputs)
        }
        Control::Map => fed == inputs && given == outputs,
    };
    ensure!(
        fits,
        InvalidModel,
        "it has {inputs} inputs and {outputs} outputs, but its subgraph has {fed} and {given}"
    );
    Ok(())
}

fn routine(outer: &Graph, op: OpId, body: &Body, control: &Control) -> Result<Routine> {
    let mut graph = outer.detached(outer.subgraphs()[body.subgraph])?;
    graph.forget_types();
    graph.keep_in_copies::<Known>();
    let (main, mut inputs) = (graph.subgraphs()[0], graph.main().inputs().to_vec());
    let captured = inputs.split_off(inputs.len() - body.captures.len());
    let declared: [Vec<_>; 2] = [&inputs[..], graph.main().outputs()]
        .map(|ports| ports.iter().map(|port| port.declared.clone()).collect());
    // What is carried from one trip to the next may change its shape, whatever the file says.
    for input in &mut inputs {
        input.declared = Declared::default();
        graph.set(input.tensor, Known::InRun);
    }
    let mut captures = Vec::new();
    for (position, mut input) in body.captures.clone().zip(captured) {
        let source = outer.inputs(op)[position].expect("a capture is never omitted");
        if let Some(constant) = outer.get::<Constant>(source) {
            graph.set_constant(input.tensor, constant.clone());
            continue;
        }
        if let Some(ty) = outer.get::<TensorType>(source) {
            graph.set(input.tensor, ty.clone());
            input.declared = ty.clone().into();
        }
        captures.push(position);
        inputs.push(input);
    }
    graph.edit_ports(main, |ports, _| *ports = inputs);
    let graph = match pipeline::run(&mut graph, MODEL, Some(Job::of(outer).clone())) {
        Err(error)
            if *control == Control::If
                && matches!(error.kind(), ErrorKind::InvalidModel | ErrorKind::InvalidInput) =>
        {
            Err(error)
        }
        simplified => Ok(simplified
            .map(|()| graph)
            .map_err(|error| error.context(format_args!("in `{}`", body.attribute)))?),
    };
    Ok(Routine { graph, declared, captures, dispatcher: OnceLock::new() })
}

/// Replaces an `If` whose condition is known by the branch that it takes, whose operators it
/// gives in order.
pub fn inline_branch(graph: &mut Graph, op: OpId) -> Result<Option<Vec<OpId>>> {
    let (Some(Control::If), Some(Nested(branches))) = (graph.get(op), graph.get(op).cloned())
    else {
        return Ok(None);
    };
    let name = graph.describe(op);
    let holds = match (graph.node(op).value(0), graph.node(op).sizes(0).as_deref()) {
        (Some(condition), _) => {
            truth(condition.dtype(), condition.as_bytes()).map_err(|error| error.context(&name))?
        }
        (None, Some([condition])) if let Some(holds) = condition.decide() => holds,
        _ => return Ok(None),
    };
    Job::attribute(graph, op);
    let branch = &branches[usize::from(!holds)];
    let source =
        branch.graph.as_ref().map_err(|error| error.clone().context(&name))?.untyped_copy();

    let (inputs, outputs, main) =
        (graph.inputs(op).clone(), graph.outputs(op).clone(), graph.subgraphs()[0]);
    let mut transplant = Transplant::new(&source, graph, main);
    for (port, &position) in source.main().inputs().iter().zip(&branch.captures) {
        transplant.bind(port.tensor, inputs[position].expect("a capture is never omitted"));
    }
    let inlined =
        source.order()?.into_iter().map(|op| transplant.operator(op)).collect::<Result<_>>()?;
    let results: Vec<_> =
        source.main().outputs().iter().map(|port| transplant.tensor(port.tensor)).collect();
    for (output, result) in outputs.iter().zip(results) {
        output.inspect(|&output| graph.replace_uses(output, result));
    }
    graph.remove_if_unused(op);
    Ok(Some(inlined))
}

/// Visits a simplified graph, and each that is nested in it.
pub fn for_each_graph(graph: &Graph, visit: &mut dyn FnMut(&Graph) -> Result<()>) -> Result<()> {
    visit(graph)?;
    let routines = graph.each::<Nested>().flat_map(|(_, nested)| nested.0.iter());
    routines.flat_map(|routine| &routine.graph).try_for_each(|graph| for_each_graph(graph, visit))
}

/// The value of a condition.
pub fn truth(dtype: DType, bytes: &[u8]) -> Result<bool> {
    match (dtype, bytes) {
        (DType::Bool, &[byte]) => Ok(byte != 0),
        _ => bail!(
            InvalidInput,
            "a condition must be one bool, not {} of {dtype}",
            bytes.len() / dtype.size()
        ),
    }
}

/// The shape of a loop's trip number or its condition, which some files declare as a list of one.
pub fn counter_shape(declared: &Declared) -> &'static [usize] {
    if declared.dims.as_ref().is_some_and(|dims| dims.len() == 1) { &[1] } else { &[] }
}
