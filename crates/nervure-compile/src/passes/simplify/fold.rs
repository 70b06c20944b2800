//! Constant folding.

use nervure_graph::{Constant, Dim, Graph, Id, OpId, ShapeValues, TensorId, TensorType};
use nervure_ops::HasWeights;
use nervure_tensor::{DType, ErrorKind, Result, Tensor};

use super::evaluate::evaluate;
use super::inline_branch::inline_branch;
use crate::Job;
use crate::analysis::binding_time::{BindingTimes, is_dynamic, lends_type};
use crate::passes::infer::infer;
use crate::passes::materialise::materialise;

/// A result may outgrow its inputs by this many bytes. Past that it is cheaper left as a broadcast.
const GROWTH: usize = 4096;

/// Computes whatever doesn't depend on a run's data, and inlines each `If` whose condition becomes
/// known. It infers as it goes, since each folded value may determine a later shape. Without
/// optimisation it folds only what shapes need.
pub fn fold_constants(graph: &mut Graph) -> Result<()> {
    let job = Job::of(graph).clone();
    // Before a signature is applied, sizes may rely on the file's names for them, which files
    // misuse.
    let mut declared =
        graph.main().inputs().iter().flat_map(|input| input.declared.dims.iter().flatten());
    let trusts_sizes =
        job.signature.is_some() || !declared.any(|dim| matches!(dim, Dim::Named { .. }));
    let (mut is_seen, mut has_inlined) = (Vec::new(), true);
    // A branch is folded as soon as it is inlined. Only then is it known which earlier values its
    // shapes need, so another sweep follows.
    while std::mem::take(&mut has_inlined) {
        let mut pending = graph.order()?;
        let deciders = BindingTimes::new(graph, &pending).shape_deciders(&pending);
        let decides_shape = |tensor: &TensorId| deciders.get(tensor.serial()) == Some(&true);
        pending.reverse();
        while let Some(op) = pending.pop() {
            is_seen.resize(graph.serial_count(), false);
            let outputs: Vec<_> = graph.outputs(op).iter().flatten().copied().collect();
            let is_needed = is_dynamic(graph, op) || outputs.iter().any(decides_shape);
            if std::mem::replace(&mut is_seen[op.serial()], true) && !is_needed {
                continue;
            }
            let inputs = graph.inputs(op).clone();
            for &input in inputs.iter().flatten().filter(|input| decides_shape(input)) {
                materialise(graph, input)?;
            }
            match infer(graph, op) {
                // The node is saved as it is.
                Err(_) if job.is_for_saving => continue,
                inferred => inferred?,
            }
            if job.signature.is_some()
                && let Some(branch) = inline_branch(graph, op)?
            {
                pending.extend(branch.into_iter().rev());
                has_inlined = true;
                continue;
            }
            let values = match trusts_sizes.then(|| from_shape_values(graph, &outputs)).flatten() {
                _ if !is_needed && !job.settings.optimize => None,
                Some(value) => Some(vec![value?.into()]),
                None => computed_values(graph, op, &outputs, is_needed, &job)?,
            };
            if let Some(values) = values {
                for (&output, value) in outputs.iter().zip(values) {
                    graph.set_constant(output, value);
                }
                graph.remove_if_unused(op);
            }
        }
    }
    Ok(())
}

/// An operator's outputs, if its inputs are constants and folding it pays.
fn computed_values(
    graph: &mut Graph,
    op: OpId,
    outputs: &[TensorId],
    is_needed: bool,
    job: &Job,
) -> Result<Option<Vec<Constant>>> {
    let inputs = valued_inputs(graph, op);
    if !is_foldable(graph, op, &inputs, outputs, is_needed)
        || (job.is_for_saving && would_spoil_file(graph, op, &inputs, outputs))
    {
        return Ok(None);
    }
    let is_deferred = |&input: &TensorId| graph.get(input).is_some_and(Constant::is_deferred);
    if job.is_dry_run && !is_needed && inputs.iter().any(is_deferred) {
        let unmade = |&output| {
            let (dtype, shape) = graph.known_type(output)?;
            Constant::deferred(dtype, &shape, || Err("a shape depends on it".into()))
        };
        return outputs.iter().map(unmade).collect::<Result<_>>().map(Some);
    }
    inputs.iter().try_for_each(|&input| materialise(graph, input))?;
    let values = match evaluate(graph, op, job.settings) {
        Err(error) if job.is_for_saving && error.kind() != ErrorKind::Io => return Ok(None),
        values => values?,
    };
    let identities = inputs.iter().filter_map(|&input| graph.get(input).map(Constant::identity));
    let is_repeatable =
        job.signature.is_none() && inputs.len() == graph.inputs(op).iter().flatten().count();
    Ok(Some(match graph.current_recipe(op).filter(|_| is_repeatable) {
        Some(recipe) => recipe.cache_fold(identities.collect(), values)?,
        None => values.into_iter().map(Constant::new).collect(),
    }))
}

/// An operator's inputs, except a computed one that gives only its type.
fn valued_inputs(graph: &Graph, op: OpId) -> Vec<TensorId> {
    let is_valued = |position, input| !lends_type(graph, op, position) || graph.is_constant(input);
    let inputs = graph.inputs(op).iter().enumerate();
    inputs.filter_map(|(position, input)| input.filter(|&id| is_valued(position, id))).collect()
}

fn from_shape_values(graph: &Graph, outputs: &[TensorId]) -> Option<Result<Tensor>> {
    let &[output] = outputs else { return None };
    let values = graph.get::<ShapeValues>(output)?.known()?;
    let ty = graph.get::<TensorType>(output)?;
    // Shape values don't record the sign of a floating-point zero.
    let shape = ty.sizes().filter(|_| !ty.dtype.is_float())?;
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
    let operator = graph.operator(op);
    operator.name() == "DequantizeLinear"
        || is_dynamic(graph, op)
        || total(outputs) > total(inputs) + GROWTH
}

fn is_foldable(
    graph: &Graph,
    op: OpId,
    inputs: &[TensorId],
    outputs: &[TensorId],
    is_needed: bool,
) -> bool {
    let bytes = |&input| graph.get(input).map(Constant::bytes);
    let Some(read) = inputs.iter().map(bytes).sum::<Option<usize>>() else { return false };
    let elements = |&output| graph.get::<TensorType>(output)?.elements();
    // A cast to a wider type is no broadcast, so count the result at a byte an element.
    let written = outputs.iter().map(elements).sum::<Option<usize>>();
    let operator = graph.operator(op);
    // Weights are laid out in full anyway, and better once than in each run.
    let are_weights = |&output: &TensorId| {
        let mut readers = graph.uses(output).readers();
        readers.any(|(op, position)| HasWeights::packing(graph, op, position).is_some())
    };
    let pays = |written| is_needed || written <= read + GROWTH || outputs.iter().any(are_weights);
    !operator.is_random()
        && !outputs.is_empty()
        && (is_dynamic(graph, op) || written.is_some_and(pays))
}
