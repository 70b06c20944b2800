//! What rewrites share: matching patterns, and adding operators.

use super::infer::infer;
use bevy_ecs::prelude::*;
use nervure_graph::{AnyOperator, Origin};
use nervure_graph::{Constant, Graph, OpId, TensorId, TensorType};
use nervure_kernels::pointwise::{Binary, Unary};
use nervure_ops::FusedActivation;
use nervure_ops::{Activation, Arithmetic, Clip};
use nervure_ops::{Formula, HasFormula};
use nervure_tensor::DType;
use nervure_tensor::Result;

/// The operator that writes a tensor, whoever else reads that.
pub fn producer(graph: &Graph, tensor: TensorId) -> Option<OpId> {
    graph.uses(tensor).producer()
}

/// The two operands of an operator, if it is this function.
pub fn operands(graph: &Graph, op: OpId, function: Binary) -> Option<[TensorId; 2]> {
    let &[Some(a), Some(b)] = &**graph.inputs(op) else { return None };
    (graph.get(op) == Some(&Arithmetic(function))).then_some([a, b])
}

/// The same in both orders, each with the position of the first.
pub fn either_way(
    graph: &Graph,
    op: OpId,
    function: Binary,
) -> impl Iterator<Item = (usize, [TensorId; 2])> + use<> {
    operands(graph, op, function).into_iter().flat_map(|[a, b]| [(0, [a, b]), (1, [b, a])])
}

/// The operand of an operator, if it is this function.
pub fn argument(graph: &Graph, op: OpId, function: Unary) -> Option<TensorId> {
    graph
        .inputs(op)
        .first()
        .copied()
        .flatten()
        .filter(|_| graph.get(op) == Some(&Activation::from_unary(function)))
}

/// A constant `f32`, if it is one number that has no more axes than `beside`, which is `f32` too.
pub fn scalar(graph: &Graph, tensor: TensorId, beside: TensorId) -> Option<f32> {
    let (constant, ty) = (graph.get::<Constant>(tensor)?, graph.get::<TensorType>(beside)?);
    let fits = constant.bytes() == size_of::<f32>() && constant.shape().len() <= ty.rank();
    (fits && ty.dtype == DType::F32 && !constant.is_deferred()).then_some(())?;
    constant.value().ok()?.as_slice().ok()?.first().copied()
}

/// An operator as the activation of a convolution, if it can be one.
pub fn finish(graph: &Graph, op: OpId) -> Option<FusedActivation> {
    if let Some(function) = graph.get(op).and_then(Activation::as_unary) {
        return Some(function.into());
    }
    let (Clip, inputs) = (graph.get(op)?, graph.inputs(op));
    let bound = |position: usize, omitted| match inputs.get(position).copied().flatten() {
        Some(bound) => scalar(graph, bound, inputs[0]?).filter(|bound| !bound.is_nan()),
        None => Some(omitted),
    };
    Some(FusedActivation::Clamp([bound(1, f32::MIN)?, bound(2, f32::MAX)?]))
}

/// An operator's inputs, with others from `position` on.
pub fn with_inputs(
    graph: &Graph,
    op: OpId,
    position: usize,
    others: &[Option<TensorId>],
) -> Vec<Option<TensorId>> {
    let mut inputs = graph.inputs(op).to_vec();
    inputs.resize(inputs.len().max(position + others.len()), None);
    inputs[position..][..others.len()].copy_from_slice(others);
    inputs
}

/// Adds an operator with one output, and infers that. Errors and profiles name the nodes of `beside` for it.
pub fn add_beside(
    graph: &mut Graph,
    beside: OpId,
    operator: impl Into<AnyOperator>,
    inputs: &[Option<TensorId>],
) -> Result<(OpId, TensorId)> {
    let result = graph.add_tensor(graph.owner(beside), None);
    let op = graph.add_operator(graph.owner(beside), operator, inputs, &[Some(result)])?;
    graph.set(op, graph.get::<Origin>(beside).cloned().unwrap_or_default());
    infer(graph, op).map(|()| (op, result))
}

/// Has `op` become a fused form of `source`, which feeds it.
pub fn fuse<T: Component>(
    graph: &mut Graph,
    op: OpId,
    source: OpId,
    fused: T,
    inputs: &[Option<TensorId>],
) {
    graph.rewrite(op, graph.fused_operator(source, fused), inputs, &[source]);
}

/// An operator as a function of its `f32` inputs, if it is element-wise.
pub fn formula(graph: &Graph, op: OpId) -> Option<Formula> {
    HasFormula::formula(graph, op, &graph.node(op))
}
