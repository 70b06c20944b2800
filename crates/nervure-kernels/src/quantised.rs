//! Kernels on quantised tensors.

mod convolution;
mod dot;

pub use convolution::{ByteConvolution, remove_weight_zeros};
