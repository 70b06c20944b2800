//! Arithmetic on 16-bit floats, by way of `f32`.

use std::collections::HashMap;

use nervure_graph::{ComputesInF32, Graph, OpId, Origin, Role, TensorId, TensorType};
use nervure_ops::indexing::{ScatterElements, ScatterNd};
use nervure_ops::{Cast, Clip};
use nervure_tensor::{DType, Result, Tensor};

use crate::passes::infer::infer;

/// Puts casts around each operator that computes in `f32` and is given `f16` or `bf16`.
///
/// One such operator reads another's results before they are rounded, which is quicker and more exact.
/// That changes bits, so no optional pass may come first. Folding widens a weight once, ahead of packing.
pub fn widen_halves(graph: &mut Graph) -> Result<()> {
    widen_all(graph, true)
}

/// Widens the operators that had no types during [`widen_halves`]. Optional passes have since
/// changed what reads what, so here every operator rounds its results.
pub fn widen_other_halves(graph: &mut Graph) -> Result<()> {
    widen_all(graph, false)
}

fn widen_all(graph: &mut Graph, chains: bool) -> Result<()> {
    if !graph.main().tensors().any(|tensor| half_type(graph, tensor).is_some()) {
        return Ok(());
    }
    let mut widened = HashMap::new();
    for op in graph.order()? {
        infer(graph, op)?;
        let is_typed = |&output| graph.get::<TensorType>(output).is_some();
        if chains && let Some((wide, output)) = passed_on(graph, op, &widened) {
            widened.insert(output, wide);
        } else if computes_in_f32(graph, op) && graph.outputs(op).iter().flatten().all(is_typed) {
            let results = widen(graph, op, &mut widened)?;
            widened.extend(results.into_iter().filter(|_| chains));
        }
    }
    Ok(())
}

/// A scatter computes only if it reduces. Otherwise it moves elements of any type.
fn computes_in_f32(graph: &Graph, op: OpId) -> bool {
    graph.get::<ComputesInF32>(op).is_some()
        || graph.get(op).is_some_and(ScatterElements::reduces)
        || graph.get(op).is_some_and(ScatterNd::reduces)
}

/// For an identity whose input has been widened, that `f32` input and the identity's output.
fn passed_on(
    graph: &Graph,
    op: OpId,
    widened: &HashMap<TensorId, TensorId>,
) -> Option<(TensorId, TensorId)> {
    let wide = *widened.get(&(*graph.inputs(op).first()?)?)?;
    let output = (*graph.outputs(op).first()?).filter(|&id| half_type(graph, id).is_some())?;
    graph.operator(op).is_identity(&graph.node(op)).then_some((wide, output))
}

/// Puts casts around one operator, and returns each rounded result with its `f32` original.
fn widen(
    graph: &mut Graph,
    op: OpId,
    widened: &mut HashMap<TensorId, TensorId>,
) -> Result<Vec<(TensorId, TensorId)>> {
    add_clip_bounds(graph, op);
    let inputs = graph.inputs(op).clone();
    for (position, &input) in inputs.iter().enumerate() {
        let is_data = graph.operator(op).role(position) == Role::Data;
        let is_half = |&input: &TensorId| is_data && half_type(graph, input).is_some();
        let Some(input) = input.filter(is_half) else { continue };
        let wide = match widened.get(&input) {
            Some(&wide) => wide,
            None => {
                let wide = graph.add_tensor(graph.owner(op), None);
                add_cast(graph, op, input, wide, DType::F32)?;
                widened.insert(input, wide);
                wide
            }
        };
        graph.set_input(op, position, wide);
    }

    let outputs = graph.outputs(op).iter().flatten();
    let halves: Vec<_> =
        outputs.filter_map(|&output| Some((output, half_type(graph, output)?))).collect();
    infer(graph, op)?;
    let mut results = Vec::new();
    for (output, dtype) in halves {
        if half_type(graph, output).is_none() {
            let rounded = graph.add_tensor(graph.owner(op), None);
            graph.replace_uses(output, rounded);
            add_cast(graph, op, output, rounded, dtype)?;
            results.push((rounded, output));
        }
    }
    Ok(results)
}

/// Gives a `Clip` the bounds that it omits, which depend on the type that it is about to lose.
fn add_clip_bounds(graph: &mut Graph, op: OpId) -> Option<()> {
    graph.get::<Clip>(op)?;
    let mut inputs = graph.inputs(op).to_vec();
    let largest = Clip::largest(half_type(graph, inputs[0]?)?)? as f32;
    inputs.resize(3, None);
    for (input, bound) in inputs[1..].iter_mut().zip([-largest, largest]) {
        input.get_or_insert_with(|| graph.add_constant(graph.owner(op), Tensor::scalar(bound)));
    }
    graph.rewrite(op, Clip, &inputs, &[]);
    Some(())
}

/// Adds a cast that profiles and errors attribute to the nodes of `beside`.
fn add_cast(
    graph: &mut Graph,
    beside: OpId,
    from: TensorId,
    to: TensorId,
    dtype: DType,
) -> Result<()> {
    let cast = Cast { to: Some(dtype) };
    let cast = graph.add_operator(graph.owner(beside), cast, &[Some(from)], &[Some(to)])?;
    graph.set(cast, graph.get::<Origin>(beside).cloned().unwrap_or_default());
    infer(graph, cast)
}

fn half_type(graph: &Graph, tensor: TensorId) -> Option<DType> {
    let dtype = graph.get::<TensorType>(tensor)?.dtype;
    matches!(dtype, DType::F16 | DType::BF16).then_some(dtype)
}
