//! Which of the values that a loop carries change their sizes from trip to trip.

use nervure_graph::{Graph, TensorId, TensorType};
use nervure_ops::Concat;
use nervure_tensor::DType;

use crate::passes::infer_types;

/// The inputs of a loop's body that it gives back in another shape, from the types that they start
/// with. A wrong answer costs only time.
pub fn resized_inputs(body: &Graph, initial: &[Option<&TensorType>]) -> Vec<TensorId> {
    let (mut trial, scalar) = (body.clone(), |dtype| TensorType::new(dtype, [0usize; 0]));
    let (inputs, outputs) = (trial.main().inputs().to_vec(), trial.main().outputs().to_vec());
    let counters = [DType::I64, DType::Bool].map(scalar);
    let types = counters.iter().map(Some).chain(initial.iter().copied());
    for (input, ty) in inputs.iter().zip(types) {
        ty.inspect(|&ty| trial.set(input.tensor, ty.clone()));
    }
    // A run will report any error, if it gets that far.
    _ = infer_types(&mut trial);
    let is_resized = |&port: &usize| {
        let Some((old, new)) = inputs.get(port).zip(outputs.get(port - 1)) else { return false };
        let types = initial[port - 2].zip(trial.get::<TensorType>(new.tensor));
        let joins =
            trial.uses(new.tensor).producer().filter(|&op| trial.get::<Concat>(op).is_some());
        types.is_some_and(|(old, new)| old.dims != new.dims)
            || joins.is_some_and(|op| trial.inputs(op).contains(&Some(old.tensor)))
    };
    (2..initial.len() + 2)
        .filter(is_resized)
        .map(|port| body.main().inputs()[port].tensor)
        .collect()
}
