//! Type and shape inference.

use nervure_graph::{
    Dim, Graph, Id, Int, OpId, ShapeValues, TensorId, TensorType, TypeHint, Unsupported, ValueInfo,
};
use nervure_ops::HasShapeValues;
use nervure_tensor::{DType, Result, error};

use crate::Job;
use crate::foresight::is_dynamic;

/// Work on a size recurses, so one that nests deeper than this is taken as unknown, and gets pinned.
const DEEPEST_SIZE: usize = 128;

/// Gives each tensor what can be known of its type, and follows short lists of integers by value.
pub fn infer_types(graph: &mut Graph) -> Result<()> {
    graph.order()?.into_iter().try_for_each(|op| infer(graph, op))
}

/// Infers again after an edit, from the operators whose inputs changed as far as types do.
pub fn infer_downstream(graph: &mut Graph, edited: impl IntoIterator<Item = OpId>) -> Result<()> {
    let mut is_stale = vec![false; graph.serial_count()];
    edited.into_iter().for_each(|op| is_stale[op.serial()] = true);
    let mut first_error = None;
    for op in graph.order()? {
        if !is_stale[op.serial()] {
            continue;
        }
        let outputs: Vec<_> = graph.outputs(op).iter().flatten().copied().collect();
        let take = |graph: &mut Graph, tensor: &TensorId| {
            let mut entity = graph.world_mut().entity_mut(tensor.entity());
            (entity.take::<TensorType>(), entity.take::<ShapeValues>())
        };
        let before: Vec<_> = outputs.iter().map(|output| take(graph, output)).collect();
        // Going on past an error leaves no stale type, so undoing the edit restores them all.
        first_error = first_error.or(infer(graph, op).err());
        for (&output, (ty, followed)) in outputs.iter().zip(before) {
            if (graph.get(output), graph.get(output)) != (ty.as_ref(), followed.as_ref()) {
                graph.world_mut().entity_mut(output.entity()).remove::<(ValueInfo, TypeHint)>();
                graph
                    .uses(output)
                    .readers()
                    .for_each(|(reader, _)| is_stale[reader.serial()] = true);
            }
        }
    }
    first_error.map_or(Ok(()), Err)
}

/// Infers one operator's outputs, if all of its inputs have types.
pub fn infer(graph: &mut Graph, op: OpId) -> Result<()> {
    if graph.inputs(op).iter().flatten().any(|&input| graph.get::<TensorType>(input).is_none()) {
        return Ok(());
    }
    let checked = ensure_tensors(graph, op)
        .and_then(|()| graph.operator(op).infer(&graph.node(op)))
        .and_then(|types| {
            types.0.iter().try_for_each(TensorType::check_limits)?;
            Ok(types)
        });
    Job::attribute(graph, op);
    let mut types = checked.map_err(|error| error.at(&graph.label(op)))?.0;
    for dim in types.iter_mut().flat_map(|ty| &mut ty.dims) {
        if matches!(dim, Dim::Open(size) if size.depth() > DEEPEST_SIZE) {
            *dim = Dim::Unknown;
        }
    }
    let is_followed = types.first().is_some_and(ShapeValues::applies_to);

    let outputs = graph.outputs(op).clone();
    for (&output, ty) in outputs.iter().zip(types) {
        output.inspect(|&output| graph.set(output, ty));
    }
    if let [Some(output)] = *outputs
        && is_followed
        && let Some(values) = HasShapeValues::shape_values(graph, op, &graph.node(op))
        && values.iter().filter_map(Int::size).all(|size| size.depth() <= DEEPEST_SIZE)
    {
        graph.set(output, ShapeValues(values));
    }
    Job::attribute(graph, op);
    Ok(())
}

/// Only the operators that know of sequences and optionals may look inside one.
fn ensure_tensors(graph: &Graph, op: OpId) -> Result<()> {
    let (operator, node) = (graph.operator(op), graph.node(op));
    let takes_anything = || {
        is_dynamic(graph, op)
            || operator.is_identity(&node)
            || graph.get::<Unsupported>(op).is_some()
    };
    match node.inputs().find(|ty| matches!(ty.dtype, DType::Sequence | DType::Absent)) {
        Some(ty) if !takes_anything() => {
            Err(error!(InvalidModel, "it needs tensors, but is given a {} value", ty.dtype))
        }
        _ => Ok(()),
    }
}
