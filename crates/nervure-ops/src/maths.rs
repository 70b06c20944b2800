//! Element-wise operators beyond arithmetic and activations.

mod bits;
mod classify;
mod dropout;
mod gated;
mod mean;
mod modulo;

pub use bits::{Bitwise, BitwiseNot};
pub use classify::Classify;
pub use dropout::Dropout;
pub use gated::Gated;
pub use mean::Mean;
pub use modulo::Mod;

use nervure_graph::Arity;

use crate::Activation;
use crate::catalogue::{ONE, TWO, catalogue, plain};

catalogue! {
    "BitShift": TWO, Bitwise::shift;
    "BitwiseAnd": TWO, plain(Bitwise::And);
    "BitwiseNot": ONE, plain(BitwiseNot);
    "BitwiseOr": TWO, plain(Bitwise::Or);
    "BitwiseXor": TWO, plain(Bitwise::Xor);
    "Dropout": ONE.optional(2).outputs(2), Dropout::new;
    "GeGLU": TWO, |attributes| Activation::gelu(attributes).map(Gated);
    "IsInf": ONE, Classify::infinite;
    "IsNaN": ONE, plain(Classify::Nan);
    "Mean": Arity::VARIADIC, plain(Mean);
    "Mod": TWO, Mod::new;
    "SwiGLU": TWO, |attributes| Activation::swish(attributes).map(Gated);
}
