//! Linear algebra beyond the plain product.

mod det;
mod einsum;
mod equation;
mod grouped;

pub use det::Det;
pub use einsum::Einsum;
pub use grouped::GroupedMatMul;

use nervure_graph::Arity;

use crate::catalogue::{ONE, THREE, catalogue, plain};

catalogue! {
    "Det": ONE, plain(Det);
    "Einsum": Arity::VARIADIC, Einsum::new;
    "GroupedMatMul": THREE.optional(1), GroupedMatMul::new;
}
