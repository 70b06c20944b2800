//! Kernels on quantised tensors.

mod blocks;
mod codes;
mod coding;
mod convolution;
mod depthwise;
mod dot;
mod gguf;
mod quads;
mod translate;
#[cfg(target_arch = "x86_64")]
mod winograd;

pub use blocks::BlockProduct;
pub use codes::Packer;
pub(crate) use coding::Quantiser;
pub use coding::{Coding, range};
pub use convolution::{ByteConvolution, finish_sums, remove_weight_zeros, widen};
pub use depthwise::{ByteDepthwise, DepthwiseOperands};
pub use gguf::BlockFormat;
pub use quads::Quadding;
pub use translate::translate;
#[cfg(target_arch = "x86_64")]
pub use winograd::ByteWinograd;
