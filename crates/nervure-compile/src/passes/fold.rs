//! Constant folding.

use nervure_exec::{Bindings, Context, Control, PortLayout, Program, Randomness, Runner};
use nervure_graph::draft::Draft;
use nervure_graph::{Constant, Dim, Followed, Graph, Id, OpId, Recipe, Role, TensorId, TensorType};
use nervure_tensor::{DType, ErrorKind, Result, Tensor};

use super::emit::assemble;
use super::infer::infer;
use super::materialise::materialise;
use super::memory::Memory;
use super::stage::Stages;
use crate::{Job, Settings};

/// A result may outgrow its inputs by this many bytes. Past that it is cheaper left as a broadcast.
const GROWTH: usize = 4096;

/// Computes now whatever doesn't depend on a run's data. It infers as it goes, since each folded
/// value may settle a later shape. Without optimisation it folds only what shapes need.
pub fn fold_constants(graph: &mut Graph) -> Result<()> {
    let (settings, is_specialised) = (Job::of(graph).settings, Job::of(graph).signature.is_some());
    let is_for_saving = Job::of(graph).is_for_saving;
    // Before a signature, sizes may rest on the file's names for them, which files misuse.
    let is_named = |dim: &Dim| matches!(dim, Dim::Named { .. });
    let mut declared =
        graph.main().inputs().iter().flat_map(|input| input.declared.dims.iter().flatten());
    let trusts_sizes = is_specialised || !declared.any(is_named);
    let order = graph.order()?;
    let decides_shape = shape_deciders(graph, &order);
    for &op in &order {
        let inputs: Vec<_> = graph.inputs(op).iter().flatten().copied().collect();
        for &input in inputs.iter().filter(|input| decides_shape[input.serial()]) {
            materialise(graph, input)?;
        }
        infer(graph, op)?;
        let outputs: Vec<_> = graph.outputs(op).iter().flatten().copied().collect();
        let is_needed = outputs.iter().any(|output| decides_shape[output.serial()]);
        let values = match trusts_sizes.then(|| followed_value(graph, &outputs)).flatten() {
            _ if !is_needed && !settings.optimize => continue,
            Some(value) => vec![value?.into()],
            None if is_for_saving && would_spoil_file(graph, op, &inputs, &outputs) => continue,
            None if is_foldable(graph, op, &outputs, is_needed) => {
                inputs.iter().try_for_each(|&input| materialise(graph, input))?;
                let values = match evaluate(graph, op, &outputs, settings) {
                    Err(error) if is_for_saving && error.kind() == ErrorKind::Unsupported => {
                        continue;
                    }
                    values => values?,
                };
                let identities =
                    inputs.iter().filter_map(|&input| graph.get(input).map(Constant::identity));
                match graph.get::<Recipe>(op).filter(|_| !is_specialised) {
                    Some(recipe) => recipe.remember(identities.collect(), values)?,
                    None => values.into_iter().map(Constant::new).collect(),
                }
            }
            None => continue,
        };
        for (&output, value) in outputs.iter().zip(values) {
            graph.set_constant(output, value);
        }
        graph.remove_if_unused(op);
    }
    Ok(())
}

/// By serial number, the tensors whose values some shape depends on.
pub fn shape_deciders(graph: &Graph, order: &[OpId]) -> Vec<bool> {
    let mut decides = vec![false; graph.serial_count()];
    for &op in order.iter().rev() {
        let operator = graph.operator(op);
        let passes_on = graph.outputs(op).iter().flatten().any(|output| decides[output.serial()]);
        for (position, input) in graph.inputs(op).iter().enumerate() {
            let role = operator.role(position);
            input.inspect(|input| {
                decides[input.serial()] |= role == Role::Shape || (role == Role::Data && passes_on)
            });
        }
    }
    decides
}

fn followed_value(graph: &Graph, outputs: &[TensorId]) -> Option<Result<Tensor>> {
    let &[output] = outputs else { return None };
    let (values, ty) = (graph.get::<Followed>(output)?.known()?, graph.get::<TensorType>(output)?);
    let shape = ty.sizes()?;
    Some(match ty.dtype {
        DType::I32 => Tensor::from_vec(&shape, values.iter().map(|&value| value as i32).collect()),
        DType::Bool => Tensor::from_vec(&shape, values.iter().map(|&value| value != 0).collect()),
        _ => Tensor::from_vec(&shape, values),
    })
}

/// Whether folding would make a saved model larger, or hide its quantisation from other runtimes.
fn would_spoil_file(graph: &Graph, op: OpId, inputs: &[TensorId], outputs: &[TensorId]) -> bool {
    let bytes = |&tensor: &TensorId| {
        graph.get::<TensorType>(tensor).and_then(|ty| Some(ty.elements()? * ty.dtype.size()))
    };
    let total = |tensors: &[TensorId]| tensors.iter().filter_map(bytes).sum::<usize>();
    graph.operator(op).name() == "DequantizeLinear" || total(outputs) > total(inputs) + GROWTH
}

fn is_foldable(graph: &Graph, op: OpId, outputs: &[TensorId], is_needed: bool) -> bool {
    let inputs = graph.inputs(op).iter().flatten();
    let Some(read) =
        inputs.map(|&input| graph.get(input).map(Constant::bytes)).sum::<Option<usize>>()
    else {
        return false;
    };
    let elements = |&output| graph.get::<TensorType>(output)?.elements();
    // A cast to a wider type is no broadcast, so count the result at a byte an element.
    let written = outputs.iter().map(elements).sum::<Option<usize>>();
    !graph.operator(op).is_random()
        && written.is_some_and(|written| is_needed || written <= read + GROWTH)
}

/// Runs one operator as a plan of its own, so that it gives the bits that a run would.
fn evaluate(
    graph: &Graph,
    op: OpId,
    outputs: &[TensorId],
    settings: Settings,
) -> Result<Vec<Tensor>> {
    let mut draft = Draft::new(settings.isa, 1);
    draft.lower(graph, op)?;
    let mut results = Vec::new();
    for (port, &output) in outputs.iter().enumerate() {
        draft.bind_output(graph, output, port)?;
        let (dtype, shape) = graph.known_type(output)?;
        settings
            .ensure_fits(shape.iter().product::<usize>() * dtype.size(), || graph.describe(op))?;
        results.push(Tensor::zeros(dtype, &shape)?);
    }
    let sizes: Vec<_> = results.iter().map(|result| result.as_bytes().len()).collect();
    let program = Program::new(
        Vec::new(),
        sizes.iter().map(|&bytes| PortLayout::Shared { bytes }).collect(),
        1,
    );
    let stages = Stages::of(&draft);
    let memory = Memory::of(&draft, &stages, settings)?;
    program.set_plan(1, assemble(draft, &stages, &memory, Vec::new(), sizes)?);

    let (mut runner, mut bindings, randomness) =
        (Runner::default(), Bindings::new(0, outputs.len()), Randomness::default());
    runner.reserve(&program, program.tiles(1))?;
    runner.start(program.tiles(1));
    let mut bound = bindings.bind();
    for (port, result) in results.iter_mut().enumerate() {
        bound.set_output(port, result.bytes_mut()?);
    }
    runner.advance(
        &mut bound,
        Context {
            program: &program,
            randomness: &randomness,
            parallel: None,
            control: Control::Free,
        },
    )?;
    Ok(results)
}
