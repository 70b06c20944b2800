//! Applying a signature.

use nervure_graph::{Constant, Graph};
use nervure_tensor::Result;

use crate::Job;
use crate::job::InputBinding;

/// Gives each input its type in this signature, and its value if that decides a shape.
pub fn bind_inputs(graph: &mut Graph) -> Result<()> {
    let inputs: Vec<_> = graph.main().inputs().iter().map(|input| input.tensor).collect();
    let signature = Job::of(graph).signature.clone().unwrap_or_default();
    for (tensor, InputBinding { ty, value, shape_values }) in inputs.into_iter().zip(signature) {
        match value {
            Some(value) => graph.set_constant(tensor, Constant::new(value)),
            None => graph.set(tensor, ty),
        }
        shape_values.into_iter().for_each(|values| graph.set(tensor, values));
    }
    Ok(())
}
