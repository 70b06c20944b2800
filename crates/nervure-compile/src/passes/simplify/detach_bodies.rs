//! Taking nested subgraphs out of a model, each to be simplified as a graph of its own.

use nervure_graph::{Bodies, Body, Constant, Declared, Graph, Id, OpId, TensorType};
use nervure_ops::dynamic::Control;
use nervure_tensor::{ErrorKind, Result, bail, ensure, error};

use crate::{BindingTime, Job, Nested, NestedGraph};

/// Runs a model's passes over a nested subgraph.
type Simplify = fn(&mut Graph, Job) -> Result<()>;

/// Takes each nested subgraph out of the model, with the constants that it captures.
pub fn detach_bodies(graph: &mut Graph, simplify: Simplify) -> Result<()> {
    let controls: Vec<_> =
        graph.each::<Control>().map(|(op, control)| (op, control.clone())).collect();
    for (op, control) in &controls {
        detach(graph, *op, control, simplify).map_err(|error| error.at(&graph.label(*op)))?;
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

fn detach(graph: &mut Graph, op: OpId, control: &Control, simplify: Simplify) -> Result<()> {
    if graph.get::<Nested>(op).is_some() {
        return Ok(());
    }
    let (bodies, names) = (graph.bodies(op).to_vec(), control.body_names());
    let (needed, found) = (names.len(), bodies.len());
    ensure!(found == needed, InvalidModel, "it needs {needed} subgraphs, not {found}");
    let explicit_inputs = bodies[0].captures.start;
    let detach_one = |name: &&str| {
        let body = bodies.iter().find(|body| *body.attribute == **name);
        let body = body.ok_or_else(|| error!(InvalidModel, "attribute `{name}` is missing"))?;
        let body = nested_graph(graph, op, body, control, simplify)?;
        check_arity(control, explicit_inputs, graph.outputs(op).len(), &body).map(|()| body)
    };
    let nested = Nested(names.iter().map(detach_one).collect::<Result<_>>()?);
    // The bodies now hold the constants that they captured, so the operator needn't read those.
    let mut inputs = graph.inputs(op).to_vec();
    for (position, input) in inputs.iter_mut().enumerate().skip(explicit_inputs) {
        input.take_if(|_| !nested.0.iter().any(|body| body.captures.contains(&position)));
    }
    graph.rewrite(op, control.clone(), &inputs, &[]);
    graph.world_mut().entity_mut(op.entity()).remove::<Bodies>().insert(nested);
    Ok(())
}

fn check_arity(control: &Control, inputs: usize, outputs: usize, body: &NestedGraph) -> Result<()> {
    let (fed, returned) = (body.declared_inputs.len(), body.declared_outputs.len());
    let fits = match control {
        Control::If => fed == 0 && returned == outputs,
        Control::Loop => fed == inputs.max(2) && returned == outputs + 1 && outputs + 2 >= fed,
        Control::Scan(axes) => {
            fed == inputs
                && returned == outputs
                && (axes.scanned..=axes.scanned + outputs).contains(&inputs)
        }
        Control::Map => fed == inputs && returned == outputs,
    };
    ensure!(
        fits,
        InvalidModel,
        "it has {inputs} inputs and {outputs} outputs, but its subgraph has {fed} and {returned}"
    );
    Ok(())
}

fn nested_graph(
    outer: &Graph,
    op: OpId,
    body: &Body,
    control: &Control,
    simplify: Simplify,
) -> Result<NestedGraph> {
    let mut graph = outer.detached(outer.subgraphs()[body.subgraph])?;
    graph.forget_types();
    graph.keep_in_copies::<BindingTime>();
    let (main, mut inputs) = (graph.subgraphs()[0], graph.main().inputs().to_vec());
    let captured = inputs.split_off(inputs.len() - body.captures.len());
    let [declared_inputs, declared_outputs] = [&inputs[..], graph.main().outputs()]
        .map(|ports| ports.iter().map(|port| port.declared.clone()).collect());
    // What is carried from one trip to the next may change its shape, whatever the file says.
    for input in &mut inputs {
        input.declared = Declared::default();
        graph.set(input.tensor, BindingTime::Run);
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
    let is_invalid = |kind| matches!(kind, ErrorKind::InvalidModel | ErrorKind::InvalidInput);
    let graph = match simplify(&mut graph, Job::of(outer).clone()) {
        Ok(()) => Ok(graph),
        Err(error) if *control == Control::If && is_invalid(error.kind()) => Err(error),
        Err(error) => return Err(error.context(format_args!("in `{}`", body.attribute))),
    };
    Ok(NestedGraph { graph, declared_inputs, declared_outputs, captures })
}
