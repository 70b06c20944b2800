//! The few kinds of step that operators are composed from. Each takes views and returns a view.

mod concat;
mod formula;
mod product;
mod reduction;
mod scalar;

pub use concat::concat;
pub use formula::{formula, own_formula};
pub use product::{Weights, product};
pub use reduction::{lines, reduction};
pub use scalar::{Number, cast, scalar_arithmetic, zip};
