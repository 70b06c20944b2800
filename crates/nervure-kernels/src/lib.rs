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
//!
//! A kernel goes in the folder for its job. The private folders' modules are re-exported here.
//!
//! | Folder | Job |
//! |---|---|
//! | `simd` | Instruction sets, the 16-lane vector, and elementary functions on it |
//! | `memory` | Strided traversal, copying and transposing |
//! | `elementwise` | Activations, arithmetic, fused chains of them, casts, and attention's masks |
//! | `matmul` | GEMM, and the packing of its weights |
//! | `reduction` | Sums, extremes, softmax and layer normalisation |
//! | `recurrent` | LSTM and GRU cells, and their loop over time for small layers |
//! | [`spatial`] | Convolution, pooling and resampling |
//! | [`quantised`] | Quantisation, int8 convolution and matmul, and block-quantised weights |
//! | [`remap`] | Lookup tables with 64-bit keys |

// This module comes first because the others use its macros.
#[macro_use]
mod simd;

pub mod fft;
pub mod flush;
pub mod forest;
pub mod quantised;
pub mod random;
pub mod remap;
pub mod spatial;

mod memory {
    pub mod copy;
    pub(crate) mod shuffle;
    mod transpose;
    pub mod walk;
}

mod elementwise {
    pub mod cast;
    pub mod chain;
    pub mod compare;
    mod double;
    pub(crate) mod map_loop;
    pub mod pointwise;
    pub mod rotary;
    pub mod scores;
    pub mod zip;
}

mod matmul {
    pub mod gemm;
    pub(crate) mod layout;
    pub mod pack;
    pub mod wide_gemm;
}

mod reduction {
    pub mod extremes;
    pub mod normalise;
    pub mod reduce;
    pub mod softmax;
}

mod recurrent {
    pub mod gru;
    pub mod lstm;
    pub mod sequence;
}

pub use elementwise::{cast, chain, compare, pointwise, rotary, scores, zip};
pub use matmul::{gemm, pack, wide_gemm};
pub use memory::{copy, walk};
pub use recurrent::{gru, lstm, sequence};
pub use reduction::{extremes, normalise, reduce, softmax};

pub use simd::{InstructionSet, Isa, prefetch_all};
