//! Running one operator on constants, so that it gives the bits that a run would.

use nervure_exec::PlanBuilder;
use nervure_exec::Size;
use nervure_graph::LoweredGraph;
use nervure_graph::{Graph, OpId, TensorId};
use nervure_ops::copy_kernel;
use nervure_ops::dynamic::Evaluated;
use nervure_ops::dynamic::{Evaluator, Operands, Results};
use nervure_tensor::{Result, Tensor};

use crate::Settings;

/// The values of the outputs that an operator doesn't omit.
pub fn evaluate(graph: &Graph, op: OpId, settings: Settings) -> Result<Vec<Tensor>> {
    match Evaluated::evaluator(graph, op) {
        Some(evaluator) => between_plans(graph, op, &evaluator, settings)
            .map_err(|error| error.at(&graph.label(op))),
        None => as_plan(
            graph,
            op,
            &Vec::from_iter(graph.outputs(op).iter().flatten().copied()),
            settings,
        ),
    }
}

fn between_plans(
    graph: &Graph,
    op: OpId,
    evaluator: &Evaluator,
    settings: Settings,
) -> Result<Vec<Tensor>> {
    let inputs =
        graph.inputs(op).iter().map(|input| input.map(|input| graph.value(input)).transpose());
    let (inputs, outputs) = (inputs.collect::<Result<Vec<_>>>()?, graph.outputs(op));
    let operands = Operands {
        count: inputs.len(),
        get: &|position| inputs[position].as_deref().map(Tensor::view),
    };
    let mut values = vec![Tensor::default(); outputs.len()];
    let mut results =
        Results { tensors: &mut values, memory_limit: settings.memory_limit, isa: settings.isa };
    evaluator(&operands, &mut results, &mut Vec::new())?;
    Ok(values
        .into_iter()
        .zip(outputs.iter())
        .filter_map(|(value, output)| output.map(|_| value))
        .collect())
}

fn as_plan(
    graph: &Graph,
    op: OpId,
    outputs: &[TensorId],
    settings: Settings,
) -> Result<Vec<Tensor>> {
    let mut lowered = LoweredGraph::new(PlanBuilder::new(copy_kernel, Size::ONE));
    lowered.lower(graph, op)?;
    let mut results = Vec::new();
    for (port, &output) in outputs.iter().enumerate() {
        lowered.view(graph, output).and_then(|view| lowered.plan.output(port, view))?;
        let (dtype, shape) = graph.known_type(output)?;
        settings
            .ensure_fits(shape.iter().product::<usize>() * dtype.size(), || graph.describe(op))?;
        results.push(Tensor::zeros(dtype, &shape)?);
    }
    lowered.plan.finish(&|_| true, settings.memory_limit).run_once(&mut results).map(|()| results)
}
