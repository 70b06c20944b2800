//! Fusion of a convolution with what comes before and after it. No bit of the result changes, unless
//! a weight isn't finite.

use crate::passes::rewriting::fuse;
use nervure_graph::{Constant, Graph, OpId, TensorType};
use nervure_kernels::pointwise::Binary;
use nervure_ops::spatial::{Conv, Pad};
use nervure_ops::{Activation, Arithmetic, Clip};
use nervure_ops::{BatchNormalization, Elementwise, Slice};
use nervure_tensor::{DType, Result};

use crate::passes::rewriting::{add_beside, either_way, finish, with_inputs};

/// Has each [`Conv`] absorb the padding before it, and what follows it alone: a crop, a batch
/// normalisation or its like, a residual and an activation.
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
            .or_else(|| absorb_list(graph, op, Binary::Mul, Conv::SCALE))
            .or_else(|| absorb_list(graph, op, Binary::Add, Conv::SHIFT))
            .or_else(|| absorb_residual(graph, op))
            .or_else(|| absorb_activation(graph, op));
    }
    Ok(())
}

/// The `f32` convolution that feeds only this input, if it has no activation and none of some inputs.
fn open_source(graph: &Graph, op: OpId, position: usize, free: &[usize]) -> Option<(OpId, Conv)> {
    let source = graph.sole_source(op, position)?;
    let (conv, node) =
        (graph.get::<Conv>(source).filter(|conv| conv.activation.is_none())?, graph.node(source));
    let is_open =
        node.output(0)?.dtype == DType::F32 && !free.iter().any(|&own| node.has_input(own));
    is_open.then(|| (source, conv.clone()))
}

fn absorb_padding(graph: &mut Graph, op: OpId) -> Option<()> {
    let (conv, source) = (graph.get::<Conv>(op)?, graph.sole_source(op, 0)?);
    let amounts = graph.get::<Pad>(source)?.zeros(&graph.node(source))?;
    let padded = conv.padded(amounts.strip_prefix(&[[0; 2]; 2])?)?;
    graph.rewrite(
        op,
        graph.fused_operator(op, padded),
        &with_inputs(graph, op, 0, &graph.inputs(source)[..1]),
        &[source],
    );
    Some(())
}

/// Causal networks pad both ends, and then cut one off.
fn absorb_crop(graph: &mut Graph, op: OpId) -> Option<()> {
    let (Slice, node) = (graph.get(op)?, graph.node(op));
    let (source, conv) =
        open_source(graph, op, 0, &[Conv::RESIDUAL]).filter(|_| Slice::keeps_starts(&node))?;
    let (before, after) = (node.optional(0)?.open_sizes()?, node.output(0)?.open_sizes()?);
    let amounts = before
        .iter()
        .zip(&after)
        .map(|(before, after)| usize::try_from((before - after).known()?).ok());
    let amounts =
        amounts.collect::<Option<Vec<_>>>().filter(|_| after.iter().all(|size| *size != 0))?;
    let cropped = conv.cropped(amounts.strip_prefix(&[0; 2])?)?;
    let inputs = graph.inputs(source).clone();
    fuse(graph, op, source, cropped, &inputs);
    Some(())
}

fn absorb_normalisation(graph: &mut Graph, op: OpId) -> Result<()> {
    let node = graph.node(op);
    let is_plain = |_: &_| {
        node.inputs().all(|ty| ty.dtype == DType::F32) && BatchNormalization::is_per_channel(&node)
    };
    let Some(normalisation) = graph.get::<BatchNormalization>(op).copied().filter(is_plain) else {
        return Ok(());
    };
    let Some((source, conv)) =
        open_source(graph, op, 0, &[Conv::RESIDUAL, Conv::SCALE, Conv::SHIFT])
    else {
        return Ok(());
    };
    // The terms don't read the image, so a list takes its place.
    let (statistics, mut terms) = (with_inputs(graph, op, 0, &graph.inputs(op)[1..2]), Vec::new());
    for formula in normalisation.terms() {
        terms.push(Some(add_beside(graph, op, Elementwise(formula), &statistics)?.1));
    }
    let inputs = with_inputs(graph, source, Conv::SCALE, &terms);
    fuse(graph, op, source, conv, &inputs);
    Ok(())
}

/// Absorbs a function of the result and a constant that varies only by channel, as the input at `slot`.
fn absorb_list(graph: &mut Graph, op: OpId, function: Binary, slot: usize) -> Option<()> {
    either_way(graph, op, function).find_map(|(position, [result, list])| {
        let (source, conv) =
            open_source(graph, op, position, &[slot, Conv::SHIFT, Conv::RESIDUAL])?;
        let (shape, sizes) =
            (graph.get::<Constant>(list)?.shape(), &graph.get::<TensorType>(result)?.dims);
        let mut axes = (sizes.len().checked_sub(shape.len())?..).zip(shape);
        axes.all(|(axis, &size)| size == 1 || (axis, Some(size)) == (1, sizes[1].known())).then(
            || {
                let inputs = with_inputs(graph, source, slot, &[Some(list)]);
                fuse(graph, op, source, conv, &inputs)
            },
        )
    })
}

fn absorb_residual(graph: &mut Graph, op: OpId) -> Option<()> {
    either_way(graph, op, Binary::Add).find_map(|(position, [result, residual])| {
        let (source, conv) = open_source(graph, op, position, &[Conv::RESIDUAL])?;
        let ty = graph.get::<TensorType>(result).filter(|ty| ty.open_sizes().is_some())?;
        let inputs = with_inputs(graph, source, Conv::RESIDUAL, &[Some(residual)]);
        (result != residual && graph.get(residual) == Some(ty))
            .then(|| fuse(graph, op, source, conv, &inputs))
    })
}

fn absorb_activation(graph: &mut Graph, op: OpId) -> Option<()> {
    let (finish, (source, mut conv)) = (finish(graph, op)?, open_source(graph, op, 0, &[])?);
    conv.activation = Some(finish);
    let inputs = graph.inputs(source).clone();
    fuse(graph, op, source, conv, &inputs);
    Some(())
}
