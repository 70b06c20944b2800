//! What the test suites share.

pub mod agents;
pub mod chains;
pub mod corpus;
pub mod decoders;
pub mod lifting;
pub mod onnx;
pub mod random_graph;
pub mod skips;
pub mod tflite;
pub mod threads;

use nervure::{DType, Element, Model, Outputs, Tensor, TensorView};
use nervure_kernels::cast::converter;
use nervure_ops::dynamic::Along;
use proptest::test_runner::{Config, RngSeed};

/// The policy that the project comes with.
pub const CARTPOLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../assets/cartpole.onnx");

/// The same cases on every run, and no files left behind.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Config::default() }
}

/// A tensor of these elements.
pub fn tensor<T: Element>(shape: &[usize], elements: &[T]) -> Tensor {
    Tensor::from_slice(shape, elements).unwrap()
}

/// An `f32` tensor of seeded values in `[-1, 1)`.
pub fn noise(seed: u64, shape: &[usize]) -> Tensor {
    let mut random = fastrand::Rng::with_seed(seed);
    let values = (0..shape.iter().product()).map(|_: usize| 2.0 * random.f32() - 1.0);
    Tensor::from_vec(shape, values.collect()).unwrap()
}

/// The elements of a tensor of any numeric type.
pub fn numbers(tensor: TensorView<'_>) -> Vec<f64> {
    let mut wide = Tensor::zeros(DType::F64, tensor.shape()).unwrap();
    let convert = converter(tensor.dtype(), DType::F64).expect("the tensor holds numbers");
    convert(tensor.as_bytes(), wide.bytes_mut().unwrap());
    wide.as_slice().unwrap().to_vec()
}

/// The outputs of a fresh session.
#[track_caller]
pub fn run(model: &Model, inputs: impl nervure::Inputs) -> Outputs {
    model.session().run(inputs).unwrap().clone()
}

/// Whether two tensors have the same type, shape and bits, NaN payloads aside.
pub fn same_bits(a: &Tensor, b: &Tensor) -> bool {
    let same = |(a, b): (f64, f64)| a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan());
    let are_floats = a.dtype().is_float() && (a.dtype(), a.shape()) == (b.dtype(), b.shape());
    a == b || (are_floats && numbers(a.view()).into_iter().zip(numbers(b.view())).all(same))
}

/// Asserts [`same_bits`] of each output.
#[track_caller]
pub fn assert_same_bits(actual: &Outputs, expected: &Outputs, how: impl std::fmt::Display) {
    assert_eq!(actual.len(), expected.len(), "{how}");
    for ((port, actual), expected) in actual.items().zip(expected.values()) {
        assert!(same_bits(actual, expected), "{how}, {port} is {actual:?}, not {expected:?}");
    }
}

/// Asserts that something failed, with a message that holds `part`.
#[track_caller]
pub fn assert_refused<T>(result: nervure::Result<T>, part: &str) {
    let Err(error) = result else { panic!("it wasn't refused with {part:?}") };
    assert!(error.to_string().contains(part), "{error:?} lacks {part:?}");
}

/// The first `len` positions along an axis.
pub fn shortened(tensor: &Tensor, axis: usize, len: usize) -> Tensor {
    let (along, mut shape, mut result) =
        (Along::of(&tensor.view(), axis), tensor.shape().to_vec(), Tensor::default());
    shape[axis] = len;
    along.read(tensor.as_bytes(), 0..len, result.resize(tensor.dtype(), &shape).unwrap());
    result
}
