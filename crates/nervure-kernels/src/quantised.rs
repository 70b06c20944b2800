//! Kernels on quantised tensors.

mod blocks;
mod codes;
mod convolution;
mod dot;
mod gguf;

pub use blocks::BlockProduct;
pub use codes::Packer;
pub use convolution::{ByteConvolution, remove_weight_zeros};
pub use gguf::BlockFormat;
