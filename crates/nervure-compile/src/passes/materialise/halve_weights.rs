//! Rounding weights to `f16`, if the user has asked for it.

use nervure_graph::{Constant, Graph};
use nervure_ops::HasWeights;
use nervure_tensor::{Result, Tensor, f16};

use crate::Job;

/// Rounds each large matrix that only matmuls read. Packing then finds that `f16` can hold it.
pub fn halve_weights(graph: &mut Graph) -> Result<()> {
    if !Job::of(graph).settings.half_weights {
        return Ok(());
    }
    for tensor in Vec::from_iter(graph.main().tensors()) {
        let Some(constant) = graph.get::<Constant>(tensor) else { continue };
        let uses = graph.uses(tensor);
        let may_halve = |(op, position)| {
            HasWeights::packing(graph, op, position)
                .is_some_and(|packing| packing.may_halve(constant.dtype(), constant.shape()))
        };
        let is_inner = uses.is_used() && !uses.is_output();
        if constant.is_deferred() || !is_inner || !uses.readers().all(may_halve) {
            continue;
        }
        let mut value = Tensor::clone(&*constant.value()?);
        let weights = value.as_mut_slice::<f32>()?;
        if weights.iter().all(|weight| weight.abs() <= f16::MAX.to_f32()) {
            weights.iter_mut().for_each(|weight| *weight = f16::from_f32(*weight).to_f32());
            graph.set_constant(tensor, Constant::new(value));
        }
    }
    Ok(())
}
