//! What rewrites share: matching patterns, and adding operators.

use bevy_ecs::prelude::*;
use nervure_graph::{AnyOperator, Constant, Graph, OpId, Origin, TensorId, TensorType};
use nervure_kernels::pointwise::{Binary, Unary};
use nervure_ops::{Activation, Arithmetic, Clip, Formula, FusedActivation, HasFormula};
use nervure_tensor::{DType, Result};

use super::infer::infer;

/// The operator that writes a tensor, whoever else reads that.
pub fn producer(graph: &Graph, tensor: TensorId) -> Option<OpId> {
    graph.uses(tensor).producer()
}

/// An operator's input at `position`, unless it is omitted.
pub fn input(graph: &Graph, op: OpId, position: usize) -> Option<TensorId> {
    *graph.inputs(op).get(position)?
}

/// The two operands of an operator, if it computes `function`.
pub fn operands(graph: &Graph, op: OpId, function: Binary) -> Option<[TensorId; 2]> {
    let &[Some(a), Some(b)] = &**graph.inputs(op) else { return None };
    (graph.get(op) == Some(&Arithmetic(function))).then_some([a, b])
}

/// The operands of a commutative `function` in both orders, each with the first one's position.
pub fn either_way(
    graph: &Graph,
    op: OpId,
    function: Binary,
) -> impl Iterator<Item = (usize, [TensorId; 2])> + use<> {
    operands(graph, op, function).into_iter().flat_map(|[a, b]| [(0, [a, b]), (1, [b, a])])
}

/// The operand of an operator, if it computes `function`.
pub fn argument(graph: &Graph, op: OpId, function: Unary) -> Option<TensorId> {
    input(graph, op, 0).filter(|_| graph.get(op) == Some(&Activation::from_unary(function)))
}

/// The value of a constant of one `f32`, if broadcasting it with `beside` keeps that one's type.
pub fn scalar(graph: &Graph, tensor: TensorId, beside: TensorId) -> Option<f32> {
    let (constant, ty) = (graph.get::<Constant>(tensor)?, graph.get::<TensorType>(beside)?);
    let fits = constant.bytes() == size_of::<f32>() && constant.shape().len() <= ty.rank();
    (fits && ty.dtype == DType::F32 && !constant.is_deferred()).then_some(())?;
    constant.value().ok()?.as_slice().ok()?.first().copied()
}

/// The fused activation that computes the same as an operator, if there is one.
pub fn fused_activation(graph: &Graph, op: OpId) -> Option<FusedActivation> {
    if let Some(function) = graph.get(op).and_then(Activation::as_unary) {
        return Some(function.into());
    }
    let (Clip, inputs) = (graph.get(op)?, graph.inputs(op));
    let bound = |position: usize, omitted| match input(graph, op, position) {
        Some(bound) => scalar(graph, bound, inputs[0]?).filter(|bound| !bound.is_nan()),
        None => Some(omitted),
    };
    Some(FusedActivation::Clamp([bound(1, f32::MIN)?, bound(2, f32::MAX)?]))
}

/// An operator's inputs, with those from `position` on overwritten by `others`.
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

/// Adds an operator, and returns its one output with the type inferred. Errors and profiles
/// attribute it to the nodes of `beside`.
pub fn add_beside(
    graph: &mut Graph,
    beside: OpId,
    operator: impl Into<AnyOperator>,
    inputs: &[Option<TensorId>],
) -> Result<TensorId> {
    let result = graph.add_tensor(graph.owner(beside), None);
    let op = graph.add_operator(graph.owner(beside), operator, inputs, &[Some(result)])?;
    graph.set(op, graph.get::<Origin>(beside).cloned().unwrap_or_default());
    infer(graph, op).map(|()| result)
}

/// Replaces `op` with `fused`, a form of the operator `source` that feeds it. It always succeeds,
/// and returns an `Option` only so that a matcher can end with it.
pub fn fuse<T: Component>(
    graph: &mut Graph,
    op: OpId,
    source: OpId,
    fused: T,
    inputs: &[Option<TensorId>],
) -> Option<()> {
    graph.rewrite(op, graph.fused_operator(source, fused), inputs, &[source]);
    Some(())
}

/// An operator as a function of its `f32` inputs, if it is element-wise.
pub fn formula(graph: &Graph, op: OpId) -> Option<Formula> {
    HasFormula::formula(graph, op, &graph.node(op))
}
