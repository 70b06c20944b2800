//! What kernels are written with: instruction sets, the 16-lane vector and functions on it.

#[macro_use]
mod isa;
mod convert;
pub mod emulated;
mod lanes;
pub mod math;
mod prefetch;
#[cfg(all(target_feature = "simd128", feature = "fused-wasm", not(feature = "fast-wasm")))]
mod relaxed;

pub use convert::Convert;
pub use isa::{InstructionSet, Isa};
pub(crate) use isa::{Token, out_of_line, vectorize};
pub use lanes::*;
pub use prefetch::{prefetch, prefetch_all};
