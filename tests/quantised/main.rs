//! The quantised operators against plain references, on every instruction set.

mod blockwise;
mod depthwise;
#[allow(dead_code)]
#[path = "../spatial/geometry.rs"]
mod geometry;
#[path = "../spatial/harness.rs"]
mod harness;
mod int8_weights;
mod layers;
mod matmuls;
mod storage;
#[allow(dead_code)]
#[path = "../kernels/support.rs"]
mod support;

use nervure::{DType, Tensor};
use nervure_tensor::RandomKey;

/// Random bytes, of which many are at the ends of their range, where an inexact product would show.
fn bytes(key: RandomKey, dtype: DType, shape: &[usize]) -> Tensor {
    let byte =
        |i| (key.uniform(i) * 400.0 - 72.0) as u8 ^ if dtype == DType::I8 { 0x80 } else { 0 };
    let bytes: Vec<_> = (0..shape.iter().product()).map(byte).collect();
    Tensor::from_bytes(dtype, shape, &bytes).unwrap()
}

fn integers(tensor: &Tensor) -> Vec<i32> {
    nervure_tests::numbers(tensor.view()).into_iter().map(|number| number as i32).collect()
}
