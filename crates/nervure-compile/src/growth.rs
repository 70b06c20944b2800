//! The values that a loop carries, where their sizes change from trip to trip.

use nervure_graph::{Declared, Dim, Graph, TensorType, Terminal};
use nervure_ops::Concat;
use nervure_tensor::DType;

use crate::passes::infer_types;

/// A change may pass from one value to another on each trip. Past this many, no type is kept.
const MOST_TRIALS: usize = 6;

/// The shape of a loop's trip number or its condition, which some files declare as a list of one.
pub fn counter_shape(declared: &Declared) -> &'static [usize] {
    if declared.dims.as_ref().is_some_and(|dims| dims.len() == 1) { &[1] } else { &[] }
}

/// The ports of the inputs that a loop's body gives back in another shape. If there is one, the inputs
/// get the types that hold on every trip, so that only the axes which change take margins.
pub fn resized_ports(
    body: &mut Graph,
    declared: &[Declared],
    initial: Vec<Option<TensorType>>,
) -> Vec<usize> {
    let counter = |(dtype, own)| Some(TensorType::new(dtype, counter_shape(own).iter().copied()));
    let counters = [DType::I64, DType::Bool].into_iter().zip(declared).map(counter);
    let mut types = Vec::from_iter(counters.chain(initial));
    let (inputs, outputs) = (body.main().inputs().to_vec(), body.main().outputs().to_vec());
    // Other arities are refused later.
    if types.len() != declared.len() || outputs.len() + 1 < types.len() {
        return Vec::new();
    }
    let appends = |(old, new): (&Terminal, &Terminal)| {
        let join = body.uses(new.tensor).producer().filter(|&op| body.get::<Concat>(op).is_some());
        join.is_some_and(|op| body.inputs(op).contains(&Some(old.tensor)))
    };
    let carried = inputs[..types.len()].iter().skip(2).zip(outputs.iter().skip(1));
    let (mut resized, mut is_settled) = (Vec::from_iter(carried.map(appends)), false);
    for _ in 0..MOST_TRIALS {
        let mut trial = body.clone();
        set_types(&mut trial, &types);
        // A run will report any error, if it gets that far.
        let is_inferred = infer_types(&mut trial).is_ok();
        let outputs = trial.main().outputs();
        is_settled = true;
        for ((ty, output), resized) in
            types.iter_mut().skip(2).zip(outputs.iter().skip(1)).zip(&mut resized)
        {
            let pair =
                ty.as_ref().zip(trial.get::<TensorType>(output.tensor).filter(|_| is_inferred));
            *resized |= pair.is_some_and(|(old, new)| old.dims != new.dims);
            let common = pair.and_then(|(old, new)| common_type(old, new));
            is_settled &= std::mem::replace(ty, common) == *ty;
        }
        if is_settled || !resized.contains(&true) {
            break;
        }
    }
    if is_settled && resized.contains(&true) {
        set_types(body, &types);
        let described = |(input, ty): (&mut Terminal, Option<TensorType>)| {
            input.declared = ty.map(Into::into).unwrap_or_default();
        };
        body.edit_ports(body.subgraphs()[0], |ports, _| {
            ports.iter_mut().zip(types).for_each(described)
        });
    }
    (2..).zip(resized).filter(|own| own.1).map(|own| own.0).collect()
}

fn set_types(body: &mut Graph, types: &[Option<TensorType>]) {
    for (input, ty) in body.main().inputs().to_vec().iter().zip(types) {
        ty.iter().for_each(|ty| body.set(input.tensor, ty.clone()));
    }
}

/// What two types have in common, if that includes a rank.
fn common_type(a: &TensorType, b: &TensorType) -> Option<TensorType> {
    let dims =
        a.dims.iter().zip(&b.dims).map(|(a, b)| if a == b { a.clone() } else { Dim::Unknown });
    ((a.dtype, a.rank()) == (b.dtype, b.rank())).then(|| TensorType::new(a.dtype, dims))
}
