//! Applying a signature.

use nervure_graph::{Constant, Graph};
use nervure_tensor::Result;

use crate::Job;

/// Gives each input its type in this signature, and makes one that decides a shape a constant.
pub fn specialise(graph: &mut Graph) -> Result<()> {
    let inputs: Vec<_> = graph.main().inputs().iter().map(|input| input.tensor).collect();
    for (tensor, (ty, value)) in
        inputs.into_iter().zip(Job::of(graph).signature.clone().unwrap_or_default())
    {
        match value {
            Some(value) => graph.set_constant(tensor, Constant::new(value)),
            None => graph.set(tensor, ty),
        }
    }
    Ok(())
}
