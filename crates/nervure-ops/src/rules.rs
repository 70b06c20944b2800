//! What the operators share for reading attributes and for inference.

mod attributes;
mod inputs;
mod shape_values;
mod shapes;

pub use attributes::*;
pub use inputs::*;
pub use shape_values::*;
pub use shapes::*;
