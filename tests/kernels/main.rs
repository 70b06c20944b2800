//! Kernels against plain references, on every instruction set.

mod cast;
mod chain;
mod copy;
mod extremes;
mod flush;
mod forest;
mod gemm;
mod lstm;
mod math;
mod narrow;
mod normalise;
mod pack;
mod pointwise;
mod quantise;
mod random;
mod reduce;
mod sequence;
mod softmax;
mod support;
mod walk;
mod wide;
mod zip;
