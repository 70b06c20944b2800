//! Kernels on quantised integers.
