//! Kernels against plain references, on every instruction set.

mod cast;
mod chain;
mod copy;
mod flush;
mod gemm;
mod lstm;
mod math;
mod narrow;
mod pack;
mod pointwise;
mod quantise;
mod random;
mod reduce;
mod sequence;
mod softmax;
mod support;
mod walk;
