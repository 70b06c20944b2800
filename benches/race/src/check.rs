//! Whether an engine's outputs are right.

use anyhow::{Result, ensure};
use nervure_tensor::{DType, Tensor, bf16, f16, with_element};

use crate::workload::Expected;

/// Compares outputs with the expected ones, which are in the same order, within `leeway` times their bounds.
pub fn check(outputs: &[Tensor], expected: &[Expected], leeway: f64) -> Result<()> {
    let (given, needed) = (outputs.len(), expected.len());
    ensure!(given == needed, "it gave {given} outputs, not {needed}");
    for (output, Expected { name, tensor, tolerance }) in outputs.iter().zip(expected) {
        let [given, needed] = [output, tensor].map(|t| format!("{}{:?}", t.dtype(), t.shape()));
        ensure!(given == needed, "`{name}` is {given}, not {needed}");
        if let Some(tolerance) = tolerance.map(|bound| bound * leeway) {
            let error = largest_error(output, tensor)?;
            ensure!(error <= tolerance, "`{name}` is off by {error:.1e}, past {tolerance:e}");
        }
    }
    Ok(())
}

/// The largest difference. For floats it is relative to the largest finite expected value, or 1.
fn largest_error(output: &Tensor, expected: &Tensor) -> Result<f64> {
    let (given, needed) = (to_f64(output)?, to_f64(expected)?);
    let differences = given.iter().zip(&needed).map(|(&given, &needed)| {
        match (given.is_nan(), needed.is_nan()) {
            (true, true) => 0.0,
            (false, false) if given == needed => 0.0,
            (false, false) => (given - needed).abs(),
            _ => f64::INFINITY,
        }
    });
    let magnitudes = needed.iter().filter(|value| value.is_finite()).map(|value| value.abs());
    let scale = if expected.dtype().is_float() { magnitudes.fold(1.0, f64::max) } else { 1.0 };
    Ok(differences.fold(0.0, f64::max) / scale)
}

fn to_f64(tensor: &Tensor) -> Result<Vec<f64>> {
    let dtype: DType = tensor.dtype();
    Ok(with_element!(dtype, T in integers => {
        tensor.as_slice::<T>()?.iter().map(|&value| value as f64).collect()
    }, else with_element!(dtype, T in [F32: f32, F16: f16, BF16: bf16, Bool: bool] => {
        tensor.as_slice::<T>()?.iter().map(|&value| value.into()).collect()
    }, else tensor.as_slice::<f64>()?.to_vec())))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(output: &[f32], expected: &[f32], tolerance: Option<f64>) -> bool {
        let [output, tensor] =
            [output, expected].map(|x| Tensor::from_slice(&[x.len()], x).unwrap());
        check(&[output], &[Expected { name: String::new(), tensor, tolerance }], 1.0).is_ok()
    }

    #[test]
    fn the_tolerance_scales_with_the_largest_finite_value() {
        assert!(passes(&[100.0, 0.5], &[100.0, 0.0], Some(0.01)));
        assert!(passes(&[f32::INFINITY], &[f32::INFINITY], Some(0.0)));
        assert!(!passes(&[f32::INFINITY, 0.5], &[f32::INFINITY, 0.0], Some(0.01)));
        assert!(!passes(&[f32::NAN], &[0.0], Some(0.01)));
    }

    #[test]
    fn a_random_output_needs_only_its_shape() {
        assert!(passes(&[1.0], &[2.0], None));
        assert!(!passes(&[1.0, 1.0], &[2.0], None));
    }
}
