//! Rounding weights to int8, if the user has asked for it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use nervure_graph::{Constant, Graph};
use nervure_ops::MatMul;
use nervure_ops::quantised::Int8MatMul;
use nervure_tensor::{DType, Result};

use crate::Job;
use crate::passes::fuse::matmuls::fuse_matmuls;

/// Makes an [`Int8MatMul`] of each dense layer that is large enough to gain, and drops its `f32` weights.
pub fn quantise_weights(graph: &mut Graph) -> Result<()> {
    if !Job::of(graph).settings.int8_weights {
        return Ok(());
    }
    // Without optimisation, a `Gemm` hasn't become a `MatMul` yet.
    fuse_matmuls(graph)?;
    let mut packed = HashMap::new();
    for op in graph.candidates::<MatMul>()? {
        let mut inputs = graph.inputs(op).to_vec();
        let is_usable =
            |weights: &&Constant| weights.dtype() == DType::F32 && !weights.is_deferred();
        let (Some(&matmul), Some(weights)) =
            (graph.get::<MatMul>(op), graph.node(op).constant(1).filter(is_usable))
        else {
            continue;
        };
        let Some(layer) = Int8MatMul::replacing(matmul, weights.shape()) else { continue };
        // Layers that shared their weights go on doing so.
        let tensor = match packed.entry((weights.identity(), matmul.transposes_b())) {
            Entry::Occupied(earlier) => *earlier.get(),
            Entry::Vacant(entry) => {
                let value = layer.pack(matmul, weights.value()?.as_slice()?)?;
                *entry.insert(value.map(|value| graph.add_constant(graph.owner(op), value)))
            }
        };
        if let Some(tensor) = tensor {
            inputs[1] = Some(tensor);
            graph.rewrite(op, layer, &inputs, &[]);
        }
    }
    Ok(())
}
