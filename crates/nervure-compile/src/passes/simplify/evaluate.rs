//! Running one operator on constants, so that it gives the bits that a run would.

use nervure_exec::{PlanBuilder, Size};
use nervure_graph::{Graph, LoweredGraph, OpId};
use nervure_ops::copy_kernel;
use nervure_ops::dynamic::{Evaluated, Evaluator, Operands};
use nervure_tensor::{Result, Tensor};

use crate::Settings;

/// Computes the outputs of an operator whose inputs are all constants. Omitted ones are left out.
pub fn evaluate(graph: &Graph, op: OpId, settings: Settings) -> Result<Vec<Tensor>> {
    match Evaluated::evaluator(graph, op) {
        Some(evaluator) => between_plans(graph, op, &evaluator, settings)
            .map_err(|error| error.at(&graph.label(op))),
        None => as_plan(graph, op, settings),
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
    evaluator(&operands, &mut settings.results(&mut values), &mut Vec::new())?;
    let values = values.into_iter().zip(outputs.iter());
    Ok(values.filter_map(|(value, output)| output.map(|_| value)).collect())
}

fn as_plan(graph: &Graph, op: OpId, settings: Settings) -> Result<Vec<Tensor>> {
    let mut lowered = LoweredGraph::new(PlanBuilder::new(copy_kernel(graph), Size::ONE));
    lowered.lower(graph, op)?;
    let mut results = Vec::new();
    for (port, &output) in graph.outputs(op).iter().flatten().enumerate() {
        lowered.view(graph, output).and_then(|view| lowered.plan.output(port, view))?;
        let (dtype, shape) = graph.known_type(output)?;
        settings
            .ensure_fits(shape.iter().product::<usize>() * dtype.size(), || graph.describe(op))?;
        results.push(Tensor::zeros(dtype, &shape)?);
    }
    lowered.plan.finish(&|_| true, settings.memory_limit).run_once(&mut results).map(|()| results)
}
