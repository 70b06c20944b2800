//! What kernels are written with: instruction sets, the 16-lane vector and functions on it.

#[macro_use]
mod isa;
mod convert;
mod lanes;
pub mod math;
mod prefetch;

pub use convert::Convert;
pub use isa::{InstructionSet, Isa};
pub(crate) use isa::{Token, out_of_line};
pub use lanes::*;
pub use prefetch::{prefetch, prefetch_all};
