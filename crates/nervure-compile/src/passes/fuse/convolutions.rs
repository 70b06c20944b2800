//! Fusion of a convolution with what comes before and after it. No bit of the result changes, unless
//! a weight isn't finite.

use nervure_graph::{Constant, Graph, OpId, Size, TensorType};
use nervure_kernels::pointwise::Binary;
use nervure_ops::spatial::{Conv, Pad};
use nervure_ops::{Activation, Arithmetic, BatchNormalization, Clip, Elementwise, Slice};
use nervure_tensor::{DType, Result};

use crate::passes::rewriting::{add_beside, either_way, fuse, fused_activation, with_inputs};

/// Has each [`Conv`] absorb the padding before it, and the operators that alone read its result: a
/// crop, a batch normalisation or a scale and a shift, a residual, and an activation.
pub fn fuse_convolutions(graph: &mut Graph) -> Result<()> {
    if graph.candidates::<Conv>()?.is_empty() {
        return Ok(());
    }
    for op in
        graph.candidates::<(Conv, Slice, BatchNormalization, Arithmetic, Activation, Clip)>()?
    {
        absorb_normalisation(graph, op)?;
        absorb_padding(graph, op)
            .or_else(|| absorb_crop(graph, op))
            .or_else(|| absorb_per_channel(graph, op, Binary::Mul, Conv::SCALE))
            .or_else(|| absorb_per_channel(graph, op, Binary::Add, Conv::SHIFT))
            .or_else(|| absorb_residual(graph, op))
            .or_else(|| absorb_activation(graph, op));
    }
    Ok(())
}

/// The `f32` convolution that feeds only this input, if it has no activation and omits the inputs
/// at the positions in `free`.
fn fusable_conv(graph: &Graph, op: OpId, position: usize, free: &[usize]) -> Option<(OpId, Conv)> {
    let source = graph.sole_source(op, position)?;
    let conv = graph.get::<Conv>(source).filter(|conv| conv.activation.is_none())?;
    let node = graph.node(source);
    let is_fusable =
        node.output(0)?.dtype == DType::F32 && !free.iter().any(|&slot| node.has_input(slot));
    is_fusable.then(|| (source, conv.clone()))
}

fn absorb_padding(graph: &mut Graph, op: OpId) -> Option<()> {
    let (conv, source) = (graph.get::<Conv>(op)?, graph.sole_source(op, 0)?);
    let amounts = graph.get::<Pad>(source)?.zeros(&graph.node(source))?;
    let padded = conv.padded(amounts.strip_prefix(&[[0; 2]; 2])?)?;
    let inputs = with_inputs(graph, op, 0, &graph.inputs(source)[..1]);
    graph.rewrite(op, graph.fused_operator(op, padded), &inputs, &[source]);
    Some(())
}

/// Causal networks pad both ends, and then cut one off.
fn absorb_crop(graph: &mut Graph, op: OpId) -> Option<()> {
    let (Slice, node) = (graph.get(op)?, graph.node(op));
    let (source, conv) =
        fusable_conv(graph, op, 0, &[Conv::RESIDUAL]).filter(|_| Slice::keeps_starts(&node))?;
    let (before, after) = (node.optional(0)?.open_sizes()?, node.output(0)?.open_sizes()?);
    let amount = |(before, after): (&Size, _)| usize::try_from((before - after).known()?).ok();
    let amounts = before.iter().zip(&after).map(amount);
    let amounts =
        amounts.collect::<Option<Vec<_>>>().filter(|_| after.iter().all(|size| *size != 0))?;
    let cropped = conv.cropped(amounts.strip_prefix(&[0; 2])?)?;
    let inputs = graph.inputs(source).clone();
    fuse(graph, op, source, cropped, &inputs)
}

fn absorb_normalisation(graph: &mut Graph, op: OpId) -> Result<()> {
    let node = graph.node(op);
    let is_plain = |_: &_| {
        node.inputs().all(|ty| ty.dtype == DType::F32) && BatchNormalization::is_per_channel(&node)
    };
    let Some(normalisation) = graph.get::<BatchNormalization>(op).copied().filter(is_plain) else {
        return Ok(());
    };
    let free = [Conv::RESIDUAL, Conv::SCALE, Conv::SHIFT];
    let Some((source, conv)) = fusable_conv(graph, op, 0, &free) else { return Ok(()) };
    // The scale and the shift don't depend on the image, so a per-channel input takes its place.
    let (statistics, mut terms) = (with_inputs(graph, op, 0, &graph.inputs(op)[1..2]), Vec::new());
    for formula in normalisation.terms() {
        terms.push(Some(add_beside(graph, op, Elementwise(formula), &statistics)?));
    }
    let inputs = with_inputs(graph, source, Conv::SCALE, &terms);
    fuse(graph, op, source, conv, &inputs);
    Ok(())
}

/// Absorbs a multiplication or an addition by a per-channel constant, as the input at `slot`.
fn absorb_per_channel(graph: &mut Graph, op: OpId, function: Binary, slot: usize) -> Option<()> {
    either_way(graph, op, function).find_map(|(position, [result, constant])| {
        let (source, conv) =
            fusable_conv(graph, op, position, &[slot, Conv::SHIFT, Conv::RESIDUAL])?;
        let shape = graph.get::<Constant>(constant)?.shape();
        let sizes = &graph.get::<TensorType>(result)?.dims;
        let mut axes = (sizes.len().checked_sub(shape.len())?..).zip(shape);
        let is_per_channel =
            axes.all(|(axis, &size)| size == 1 || (axis, Some(size)) == (1, sizes[1].known()));
        let inputs = is_per_channel.then(|| with_inputs(graph, source, slot, &[Some(constant)]))?;
        fuse(graph, op, source, conv, &inputs)
    })
}

fn absorb_residual(graph: &mut Graph, op: OpId) -> Option<()> {
    either_way(graph, op, Binary::Add).find_map(|(position, [result, residual])| {
        let (source, conv) = fusable_conv(graph, op, position, &[Conv::RESIDUAL])?;
        let ty = graph.get::<TensorType>(result).filter(|ty| ty.open_sizes().is_some())?;
        let inputs = with_inputs(graph, source, Conv::RESIDUAL, &[Some(residual)]);
        (result != residual && graph.get(residual) == Some(ty)).then_some(())?;
        fuse(graph, op, source, conv, &inputs)
    })
}

fn absorb_activation(graph: &mut Graph, op: OpId) -> Option<()> {
    let activation = fused_activation(graph, op)?;
    let (source, mut conv) = fusable_conv(graph, op, 0, &[])?;
    conv.activation = Some(activation);
    fuse(graph, op, source, conv, &graph.inputs(source).clone())
}
