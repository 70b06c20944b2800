//! The steps that the normalisation operators share.

use nervure_graph::{Attributes, Lowering, View};
use nervure_kernels::pointwise::{Binary, Unary};
use nervure_tensor::{DType, Result, ensure};

use crate::emit::map;
use crate::reduction::reduce::Reducer;
use crate::{Formula, emit};

/// Takes the type that a normalisation keeps its statistics in.
pub fn stash_type(attributes: &mut Attributes) -> Result<DType> {
    let dtype = attributes.take_or("stash_type", DType::F32)?;
    ensure!(dtype.is_float(), InvalidModel, "`stash_type` can't be {dtype}");
    Ok(dtype)
}

/// The type to normalise in. Halves have been widened by now, so only `f64` asks for more.
pub fn working_type(input: DType, stash_type: DType) -> DType {
    if stash_type == DType::F64 { stash_type } else { input }
}

/// The deviations from the mean over the sorted `axes`, and that mean.
pub fn centred(lowering: &mut Lowering<'_>, input: &View, axes: &[usize]) -> Result<[View; 2]> {
    let mean = Reducer::Mean.emit(lowering, input, axes)?;
    Ok([emit::binary(lowering, input, Binary::Sub, &mean)?, mean])
}

/// The mean square of some deviations over the sorted `axes`.
pub fn variance(lowering: &mut Lowering<'_>, deviations: &View, axes: &[usize]) -> Result<View> {
    let x = Formula::input(0);
    let squares = map(lowering, &(&x * &x), deviations)?;
    Reducer::Mean.emit(lowering, &squares, axes)
}

/// Divides by the root of the mean square over the sorted `axes`, then applies an optional scale
/// and bias. Also gives the inverse of that root.
pub fn rescaled(
    lowering: &mut Lowering<'_>,
    input: &View,
    axes: &[usize],
    epsilon: f32,
    scale: Option<View>,
    bias: Option<View>,
) -> Result<[View; 2]> {
    let (squares, x) = (Reducer::SumSquare.emit(lowering, input, axes)?, Formula::input);
    let root = (x(0) + epsilon).map(Unary::Sqrt);
    let root = emit::of_means(lowering, &squares, &emit::terms(input, axes), &root)?;
    let (mut formula, mut inputs) = (x(0) / x(1), vec![input.clone(), root.clone()]);
    for (function, operand) in [(Binary::Mul, scale), (Binary::Add, bias)] {
        if let Some(operand) = operand {
            formula = formula.zip(function, x(inputs.len()));
            inputs.push(operand);
        }
    }
    Ok([
        emit::formula(lowering, &formula, &inputs, input.dims())?,
        map(lowering, &x(0).map(Unary::Reciprocal), &root)?,
    ])
}

/// Divides by norms that broadcast, but leaves the input as it is where one is 0.
pub fn over_norms(lowering: &mut Lowering<'_>, input: &View, norms: &View) -> Result<View> {
    let x = Formula::input;
    let is_zero = Formula::from(1.0) - x(0).map(Unary::Sign).map(Unary::Abs);
    let divisors = map(lowering, &(x(0) + is_zero), norms)?;
    emit::binary(lowering, input, Binary::Div, &divisors)
}
