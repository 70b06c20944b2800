//! Attention, and the positions that it is given.

mod fused;
pub(crate) mod heads;
mod linear;
mod rotary;
mod standard;
pub use fused::FusedAttention;
pub use linear::LinearAttention;
pub use rotary::RotaryEmbedding;
pub use standard::Attention;

use crate::catalogue::{THREE, catalogue};

catalogue! {
    "Attention": THREE.optional(4).outputs(4), Attention::new;
    "LinearAttention": THREE.optional(3).outputs(3), LinearAttention::new;
    "RotaryEmbedding": THREE.optional(1), RotaryEmbedding::new;
}
