//! Kernels against plain references, on every instruction set.

mod cast;
mod chain;
mod copy;
mod gemm;
mod lstm;
mod math;
mod pack;
mod pointwise;
mod quantise;
mod random;
mod reduce;
mod softmax;
mod support;
mod walk;
