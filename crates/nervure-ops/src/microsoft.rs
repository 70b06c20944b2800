//! The float operators that ONNX Runtime's optimiser leaves in the models that it saves.

mod attention;
mod gelu;
mod normalization;
mod products;

pub use attention::{MultiHeadAttention, SelfAttention};
pub use gelu::BiasedGelu;
pub use normalization::{EmbedLayerNormalization, SkipLayerNormalization};
pub use products::{FusedGemm, FusedMatMul};

use nervure_kernels::pointwise::Unary;

use crate::Activation;
use crate::RmsNormalization;
use crate::catalogue::{ONE, THREE, TWO, catalogue, plain};

catalogue! {
    "SimplifiedLayerNormalization": TWO.outputs(2), RmsNormalization::new;
    "com.microsoft.Attention": TWO.optional(5).outputs(2), SelfAttention::new;
    "com.microsoft.BiasGelu": TWO, plain(BiasedGelu { by_tanh: false });
    "com.microsoft.EmbedLayerNormalization": ONE.optional(8).outputs(3),
        EmbedLayerNormalization::new;
    "com.microsoft.FastGelu": ONE.optional(1), plain(BiasedGelu { by_tanh: true });
    "com.microsoft.FusedGemm": TWO.optional(1), FusedGemm::new;
    "com.microsoft.FusedMatMul": TWO, FusedMatMul::new;
    "com.microsoft.Gelu": ONE, plain(Activation::Function(Unary::Gelu));
    "com.microsoft.MultiHeadAttention": ONE.optional(9).outputs(4), MultiHeadAttention::new;
    "com.microsoft.QuickGelu": ONE,
        |attributes| Ok(Activation::Swish { alpha: attributes.take_or("alpha", 1.702)? });
    "com.microsoft.SkipLayerNormalization": THREE.optional(2).outputs(4),
        |attributes| SkipLayerNormalization::new(true, attributes);
    "com.microsoft.SkipSimplifiedLayerNormalization": THREE.optional(1).outputs(4),
        |attributes| SkipLayerNormalization::new(false, attributes);
}
