//! The few kinds of step that operators are composed from. Each takes views and returns a view.

mod concat;
mod formula;
mod kernels;

mod matmul;
mod number;
mod product;
mod reduction;
mod scalar;
mod values;
mod zip;

pub use concat::concat;
pub use formula::{formula, formula_of_inputs, operands};
pub(crate) use kernels::Kernels;
pub use kernels::{TargetIsa, copy_kernel};
pub use matmul::matmul;
pub use number::Number;
pub(crate) use number::with_number;
pub use product::{Weights, matrices, product};
pub use reduction::{by_lines, integer_mean, lines, of_means, reduction, terms};
pub use scalar::cast;
pub use values::{
    conversion, converted, counting, dense_as, filled, generated, input_as, number_of, unsqueezed,
};
pub use zip::{scalar_arithmetic, select, zip, zip_blocks};
