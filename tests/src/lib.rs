//! What the test suites share.

use nervure::{DType, Tensor, TensorView};
use nervure_kernels::cast::converter;

/// The elements of a tensor of any numeric type.
pub fn numbers(tensor: TensorView<'_>) -> Vec<f64> {
    let mut wide = Tensor::zeros(DType::F64, tensor.shape()).unwrap();
    let convert = converter(tensor.dtype(), DType::F64).expect("the tensor holds numbers");
    convert(tensor.as_bytes(), wide.bytes_mut().unwrap());
    wide.as_slice().unwrap().to_vec()
}
