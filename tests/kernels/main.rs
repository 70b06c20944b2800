//! Kernels against plain references, on every instruction set.
