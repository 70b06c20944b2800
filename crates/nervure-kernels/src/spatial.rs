//! Kernels that slide a window over signals and images.
