//! Attention in its various forms, and rotary position embeddings.

mod cache;
mod fused;
mod group_query;
mod heads;
mod linear;
mod mask;
mod multi_head;
mod recognised;
mod rotary;
mod standard;
mod terms;

use nervure_graph::Arity;

pub use fused::{Zeroed, is_quadratic, suits};
pub use multi_head::SelfAttention;
pub use recognised::{FusedAttention, KeySource, Leaf, LeafSource};
pub use standard::Attention;

use self::group_query::GroupQueryAttention;
use self::linear::LinearAttention;
use self::multi_head::MultiHeadAttention;
use self::rotary::{ContribRotaryEmbedding, RotaryEmbedding};
use crate::catalogue::{ONE, THREE, TWO, catalogue};

catalogue! {
    "Attention": THREE.optional(4).outputs(4), Attention::new;
    "LinearAttention": THREE.optional(3).outputs(3), LinearAttention::new;
    "RotaryEmbedding": THREE.optional(1), RotaryEmbedding::new;
    "com.microsoft.Attention": TWO.optional(5).outputs(2), SelfAttention::new;
    "com.microsoft.GroupQueryAttention": ONE.optional(16).outputs(4), GroupQueryAttention::new;
    "com.microsoft.MultiHeadAttention": ONE.optional(9).outputs(4), MultiHeadAttention::new;
    "com.microsoft.RotaryEmbedding": Arity::inputs(4), ContribRotaryEmbedding::new;
}
