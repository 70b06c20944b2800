//! Fusion of a convolution with what is added to it and its activation. No bit of the result changes.

use nervure_graph::{Graph, Node, OpId};
use nervure_kernels::pointwise::Binary;
use nervure_ops::spatial::{Conv, Finish};
use nervure_ops::{Activation, Arithmetic, Clip};
use nervure_tensor::{DType, Result};

/// Has each [`Conv`] absorb a residual and an activation that follow it alone.
pub fn fuse_convolutions(graph: &mut Graph) -> Result<()> {
    for op in graph.order()? {
        absorb_residual(graph, op).or_else(|| absorb_activation(graph, op));
    }
    Ok(())
}

/// The `f32` convolution with no activation that feeds only this input.
fn open_source(graph: &Graph, op: OpId, position: usize) -> Option<(OpId, Conv)> {
    let source = graph.sole_source(op, position)?;
    let conv = graph.get::<Conv>(source).filter(|conv| conv.finish.is_none())?;
    (graph.node(source).output(0)?.dtype == DType::F32).then(|| (source, conv.clone()))
}

fn absorb_residual(graph: &mut Graph, op: OpId) -> Option<()> {
    let (Arithmetic(Binary::Add), &[first, second]) = (graph.get(op)?, &**graph.inputs(op)) else {
        return None;
    };
    let ty = graph.node(op).optional(0)?;
    (first != second && ty.sizes().is_some() && graph.node(op).optional(1)? == ty).then_some(())?;
    [(0, second), (1, first)].into_iter().find_map(|(position, residual)| {
        let (source, conv) = open_source(graph, op, position)?;
        let mut inputs = graph.inputs(source).to_vec();
        inputs.resize(4, None);
        let is_free = std::mem::replace(&mut inputs[3], residual).is_none();
        is_free.then(|| graph.rewrite(op, conv, &inputs, &[source]))
    })
}

fn absorb_activation(graph: &mut Graph, op: OpId) -> Option<()> {
    let finish = match (graph.get(op), graph.get::<Clip>(op)) {
        (Some(&Activation::Function(function)), _) => function.into(),
        (_, Some(_)) => {
            let node = graph.node(op);
            Finish::Clamp([bound(&node, 1, f32::NEG_INFINITY)?, bound(&node, 2, f32::INFINITY)?])
        }
        _ => return None,
    };
    let (source, mut conv) = open_source(graph, op, 0)?;
    conv.finish = Some(finish);
    let inputs = graph.inputs(source).clone();
    graph.rewrite(op, conv, &inputs, &[source]);
    Some(())
}

/// One of a clip's bounds, if it is omitted or one constant number.
fn bound(node: &Node<'_>, position: usize, omitted: f32) -> Option<f32> {
    if !node.has_input(position) {
        return Some(omitted);
    }
    let &[bound] = node.value(position)?.as_slice::<f32>().ok()? else { return None };
    (!bound.is_nan()).then_some(bound)
}
