//! The few kinds of step that operators are composed from. Each takes views and returns a view.

mod concat;
mod formula;
mod margins;
mod matmul;
mod number;
mod product;
mod reduction;
mod scalar;
mod values;
mod zip;

pub use concat::concat;
pub use formula::{formula, formula_of_inputs, operands};
pub use margins::{
    appended, closed_up, count, indices, neutral, of_means, reshaped, spread_out, with_margins,
};
pub use matmul::matmul;
pub use number::Number;
pub(crate) use number::with_number;
pub use product::{Weights, product};
pub use reduction::{integer_mean, lines, plain as plain_reduction, reduction, reduction_within};
pub use scalar::cast;
pub use values::{
    conversion, convert_into, converted, counting, dense_as, filled, generated, input_as,
    number_in, unsqueezed,
};
pub use zip::{scalar_arithmetic, select, zip, zip_blocks};
