//! The choice of the convolutions that flush tiny numbers in their images.
//!
//! Looking at every image would slow a mobile network by several per cent, and a layer whose
//! weights and image have been flushed hardly ever gives a subnormal number. The choice can change
//! a result, so it is made before any optional pass.

use nervure_graph::{Graph, Id, TensorId};
use nervure_kernels::pointwise::Unary;
use nervure_ops::spatial::Conv;
use nervure_ops::{Activation, Concat, HasWeights};
use nervure_tensor::Result;

/// Has each [`Conv`] flush its image, unless that comes from another layer with weights.
pub fn mark_first_convolutions(graph: &mut Graph) -> Result<()> {
    if !graph.all_operators().any(|op| graph.get::<Conv>(op).is_some()) {
        return Ok(());
    }
    let mut follows_layer = vec![false; graph.serial_count()];
    for op in graph.order_of(graph.subgraphs())? {
        let follows = |tensor: &TensorId| follows_layer[tensor.serial()];
        let mut inputs = graph.inputs(op).iter().flatten();
        let result = match graph.get::<Conv>(op) {
            Some(conv) => {
                if !inputs.next().is_some_and(follows) {
                    graph.set(op, conv.flushing());
                }
                true
            }
            None if graph.get::<HasWeights>(op).is_some() => true,
            None if graph.get(op) == Some(&Activation::from_unary(Unary::Exp)) => false,
            // An input may be joined to a layer's channels. A history is joined along another axis.
            None if graph.get(op) == Some(&Concat { axis: 1 }) => inputs.all(follows),
            None => inputs.any(follows),
        };
        graph
            .outputs(op)
            .iter()
            .flatten()
            .for_each(|tensor| follows_layer[tensor.serial()] = result);
    }
    Ok(())
}
