//! The few kinds of step that operators are composed from. Each takes views and returns a view.

mod cast;
mod concat;
pub mod epilogue;
mod flush;
mod formula;
mod gemm;
mod kernels;
pub mod layout;
mod matmul;
mod number;
pub mod padding;
mod quantisation;
mod reduction;
mod values;
mod zip;

pub use cast::{cast, convert, convert_by};
pub use concat::concat;
pub use flush::{FlushedImage, flushed};
pub use formula::{binary, formula, formula_of_inputs, map};
pub use gemm::{Weights, common_batch, gemm, matrices, with_matrix};
pub(crate) use kernels::LoweringExt;
pub use kernels::{TargetIsa, copy_kernel, pack};
pub use matmul::matmul;
pub use number::Number;
pub(crate) use number::{with_number, with_wrapping};
pub use quantisation::QuantParams;
pub use reduction::{axis_of, by_lines, integer_mean, lines, of_means, reduction, terms};
pub use values::*;
pub use zip::{Body, run_zip, scalar_arithmetic, select, zip, zip_blocks, zip_resizer};
