//! Recognition of `x * sigmoid(x)`, which exporters write as two nodes.

use nervure_graph::Graph;
use nervure_kernels::pointwise::{Binary, Unary};
use nervure_ops::{Activation, Arithmetic};
use nervure_tensor::Result;

/// Makes a product of a tensor and its own sigmoid one activation.
pub fn fuse_swish(graph: &mut Graph) -> Result<()> {
    for op in graph.candidates::<Arithmetic>()? {
        if graph.get(op) != Some(&Arithmetic(Binary::Mul)) {
            continue;
        }
        for (gate, value) in [(0, 1), (1, 0)] {
            if let Some(sigmoid) = graph.sole_source(op, gate)
                && graph.get(sigmoid) == Some(&Activation::from_unary(Unary::Sigmoid))
                && let x = graph.inputs(sigmoid)[0]
                && x == graph.inputs(op)[value]
            {
                graph.rewrite(op, Activation::from_unary(Unary::Silu), &[x], &[sigmoid]);
                break;
            }
        }
    }
    Ok(())
}
