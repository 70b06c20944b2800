//! Type and shape inference.

use bevy_ecs::prelude::*;
use nervure_graph::{
    Dim, Graph, GraphRef, Id, Int, Node, OpId, Outputs, PendingTypes, ShapeValues, TensorId,
    TensorType, TypeHint, Types, Unsupported, ValueInfo,
};
use nervure_ops::HasShapeValues;
use nervure_tensor::{DType, Result, error};
use smallvec::SmallVec;

use crate::Job;
use crate::analysis::binding_time::is_dynamic;

/// Arithmetic on sizes recurses, so a deeper expression is taken as unknown, and gets pinned.
const MAX_SIZE_DEPTH: usize = 128;

/// Gives each tensor what can be known of its [`TensorType`], and each shape tensor its [`ShapeValues`].
pub fn infer_types(
    graph: GraphRef,
    outputs: Query<&Outputs>,
    mut commands: Commands,
) -> bevy_ecs::error::Result {
    // Each operator must see the types found so far, and commands are applied only at the end.
    let count = graph.serial_count();
    let mut pending = PendingTypes { types: vec![None; count], values: vec![None; count] };
    for op in graph.order()? {
        let outputs = outputs.get(op.entity())?;
        let types = output_types(graph.node(op).with_pending(&pending))?;
        if types.is_empty() {
            continue;
        }
        for (output, ty) in outputs.iter().zip(types) {
            output.inspect(|output| pending.types[output.serial()] = Some(ty));
        }
        if let Some((output, values)) = shape_values(graph.node(op).with_pending(&pending)) {
            pending.values[output.serial()] = Some(values);
        }
    }
    commands.insert_batch(by_entity(&graph, pending.types));
    commands.insert_batch(by_entity(&graph, pending.values));
    Ok(())
}

fn by_entity<T>(graph: &Graph, mut by_serial: Vec<Option<T>>) -> Vec<(Entity, T)> {
    let take = |tensor: TensorId| Some((tensor.entity(), by_serial[tensor.serial()].take()?));
    graph.main().tensors().filter_map(take).collect()
}

/// Infers types again after an edit, from the `edited` operators on, for as far as types change.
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
        for (&output, (ty, values)) in outputs.iter().zip(before) {
            if (graph.get(output), graph.get(output)) != (ty.as_ref(), values.as_ref()) {
                graph.world_mut().entity_mut(output.entity()).remove::<(ValueInfo, TypeHint)>();
                let readers = graph.uses(output).readers();
                readers.for_each(|(reader, _)| is_stale[reader.serial()] = true);
            }
        }
    }
    first_error.map_or(Ok(()), Err)
}

/// Infers one operator's outputs, if all of its inputs have types.
pub fn infer(graph: &mut Graph, op: OpId) -> Result<()> {
    let types = output_types(graph.node(op));
    Job::attribute(graph, op);
    let types = types?;
    let may_have_values = types.first().is_some_and(ShapeValues::applies_to);
    for (&output, ty) in graph.outputs(op).clone().iter().zip(types) {
        output.inspect(|&output| graph.set(output, ty));
    }
    if may_have_values && let Some((output, values)) = shape_values(graph.node(op)) {
        graph.set(output, values);
    }
    Job::attribute(graph, op);
    Ok(())
}

fn output_types(node: Node<'_>) -> Result<SmallVec<[TensorType; 1]>> {
    let (graph, op) = (node.graph(), node.id());
    let is_untyped = |position| node.has_input(position) && node.optional(position).is_none();
    if (0..node.input_count()).any(is_untyped) {
        return Ok(SmallVec::new());
    }
    let checked = ensure_tensors(node).and_then(|()| {
        let Types(types) = graph.operator(op).infer(&node)?;
        types.iter().try_for_each(TensorType::check_limits).map(|()| types)
    });
    let mut types = checked.map_err(|error| error.at(&graph.label(op)))?;
    for dim in types.iter_mut().flat_map(|ty| &mut ty.dims) {
        if matches!(dim, Dim::Open(size) if size.depth() > MAX_SIZE_DEPTH) {
            *dim = Dim::Unknown;
        }
    }
    Ok(types)
}

/// An operator's one output with its elements, if that is a shape tensor.
fn shape_values(node: Node<'_>) -> Option<(TensorId, ShapeValues)> {
    node.output(0).filter(|ty| ShapeValues::applies_to(ty))?;
    let &[Some(output)] = &**node.graph().outputs(node.id()) else { return None };
    let values = HasShapeValues::shape_values(node.graph(), node.id(), &node)?;
    let is_shallow = values.iter().filter_map(Int::size).all(|size| size.depth() <= MAX_SIZE_DEPTH);
    is_shallow.then_some((output, ShapeValues(values)))
}

/// Only the operators that know of sequences and optionals may look inside one.
fn ensure_tensors(node: Node<'_>) -> Result<()> {
    let (graph, op) = (node.graph(), node.id());
    let takes_anything = || {
        is_dynamic(graph, op)
            || graph.operator(op).is_identity(&node)
            || graph.get::<Unsupported>(op).is_some()
    };
    match node.inputs().find(|ty| matches!(ty.dtype, DType::Sequence | DType::Absent)) {
        Some(ty) if !takes_anything() => {
            Err(error!(InvalidModel, "it needs tensors, but is given a {} value", ty.dtype))
        }
        _ => Ok(()),
    }
}
