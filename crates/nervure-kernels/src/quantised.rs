//! Kernels on quantised tensors.

mod affine;
mod arithmetic;
mod bit_packing;
mod blockwise;
mod convolution;
mod depthwise;
mod dot;
mod dynamic;
mod gguf;
mod input;
mod lookup;
#[cfg(target_arch = "x86_64")]
mod winograd;

pub(crate) use affine::Quantiser;
pub use affine::{Quantisation, range};
pub use arithmetic::Int8Binary;
pub use bit_packing::BitPacker;
pub use blockwise::{BlockWeights, BlockwiseGemm, Parameters, unpacked};
pub use convolution::{Int8Convolution, apply_epilogue, subtract_weight_zero_points, widen};
pub use depthwise::{DepthwiseOperands, Int8Depthwise};
pub use dynamic::DynamicGemm;
pub use gguf::BlockFormat;
pub use input::InputPacker;
pub use lookup::lookup;
#[cfg(target_arch = "x86_64")]
pub use winograd::Int8Winograd;
