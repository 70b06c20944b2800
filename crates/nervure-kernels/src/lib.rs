//! SIMD kernels, written once and dispatched at run time.
//!
//! Every kernel gives the same bits on every instruction set (NaN payloads aside), by four rules:
//!
//! - Vectors span outputs, and each output sums its products in order with fused multiply-adds.
//! - Reductions use 16 logical lanes and one fixed tree, whatever the hardware's width.
//! - Elementary functions are our own polynomials. Nothing calls the platform's maths library.
//! - Minimum and maximum are a compare and a select.
//!
//! Kernels never allocate. A slice too short for its kernel is a bug in the caller, and panics.

mod block;
pub mod cast;
pub mod chain;
pub mod copy;
pub mod fft;
mod float_mode;
pub mod forest;
pub mod gemm;
pub mod gru;
mod isa;
mod lanes;
pub mod lstm;
mod math;
mod narrow;
pub mod normalise;
pub mod pack;
pub mod pointwise;
mod prefetch;
pub mod quantised;
pub mod random;
pub mod reduce;
pub mod remap;
pub mod softmax;
pub mod spatial;
mod sweep;
pub mod walk;
mod wide;
pub mod zip;

pub use block::Block;
pub use float_mode::in_default_float_mode;
pub use isa::{InstructionSet, Isa};
