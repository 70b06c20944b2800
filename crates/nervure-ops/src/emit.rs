//! The few kinds of step that operators are composed from. Each takes views and returns a view.

mod cast;
mod concat;
pub mod epilogue;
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
pub use formula::{formula, formula_of_inputs, map, operands};
pub use gemm::{Weights, gemm, matrices};
pub(crate) use kernels::Kernels;
pub use kernels::{TargetIsa, copy_kernel};
pub use matmul::matmul;
pub use number::Number;
pub(crate) use number::with_number;
pub use quantisation::Codes;
pub use reduction::{by_lines, integer_mean, lines, of_means, reduction, terms};
pub use values::{
    conversion, converted, counting, dense_as, filled, generated, input_as, number_of, unsqueezed,
};
pub use zip::{scalar_arithmetic, select, zip, zip_blocks};
