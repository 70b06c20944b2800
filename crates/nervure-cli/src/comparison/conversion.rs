//! Giving one input to two models that take it in different types.

use nervure::{DType, Element, Port, Result, Tensor, TensorView, bf16, f16};

use super::difference::Values;
use crate::elements::Scalar;

/// Converts a value that is meant for the input `given` to what `port` takes. A value that has no such
/// conversion stays as it is, for the run to refuse.
pub fn converted(value: TensorView<'_>, given: &Port, port: &Port) -> Result<Tensor> {
    let values = Values { tensor: value, quantisation: given.quantisation() };
    let dtype = port.dtype().unwrap_or(value.dtype());
    if dtype == value.dtype() && given.quantisation() == port.quantisation() {
        return value.to_tensor();
    }
    let step = port.quantisation().and_then(|it| match (&*it.scales, &*it.zero_points) {
        (&[scale], &[zero]) => Some((f64::from(scale), zero as f64)),
        _ => None,
    });
    // Casts from floats saturate.
    let quantised = |real: f64| step.map_or(real, |(scale, zero)| (real / scale).round() + zero);
    let fits_i32 = || values.elements().all(|index| index.to_f64().abs() <= f64::from(i32::MAX));
    match (dtype, values.is_real(), value.dtype()) {
        (DType::F64, true, _) => mapped(values, |real| real),
        (DType::F32, true, _) => mapped(values, |real| real as f32),
        (DType::F16, true, _) => mapped(values, f16::from_f64),
        (DType::BF16, true, _) => mapped(values, bf16::from_f64),
        (DType::I8, true, _) if step.is_some() => mapped(values, |real| quantised(real) as i8),
        (DType::U8, true, _) if step.is_some() => mapped(values, |real| quantised(real) as u8),
        (DType::I16, true, _) if step.is_some() => mapped(values, |real| quantised(real) as i16),
        (DType::I64, false, DType::I32) => mapped(values, |index| index as i64),
        (DType::I32, false, DType::I64) if fits_i32() => mapped(values, |index| index as i32),
        _ => value.to_tensor(),
    }
}

fn mapped<T: Element>(values: Values<'_>, convert: impl Fn(f64) -> T) -> Result<Tensor> {
    let elements = values.elements().map(Scalar::to_f64).map(convert);
    Tensor::from_vec(values.tensor.shape(), elements.collect())
}
