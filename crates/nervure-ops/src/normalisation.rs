//! Operators that rescale a tensor by its statistics or its norms.

mod batch;
mod channels;
mod layer;
mod norms;
mod skip;
pub(crate) mod statistics;

pub use batch::BatchNormalization;
pub use layer::LayerNormalization;
pub use skip::EmbedLayerNormalization;

use nervure_graph::Arity;

use self::channels::{GroupNormalization, Lrn};
use self::layer::RmsNormalization;
use self::norms::{LpNormalization, MeanVarianceNormalization};
use self::skip::SkipLayerNormalization;
use crate::catalogue::{ONE, THREE, TWO, catalogue};

catalogue! {
    "BatchNormalization": Arity::inputs(5).outputs(5), BatchNormalization::build;
    "GroupNormalization": THREE, GroupNormalization::new;
    "InstanceNormalization": THREE, GroupNormalization::instance;
    "LRN": ONE, Lrn::new;
    "LayerNormalization": TWO.optional(1).outputs(3), LayerNormalization::new;
    "LpNormalization": ONE, LpNormalization::new;
    "MeanVarianceNormalization": ONE, MeanVarianceNormalization::new;
    "RMSNormalization": TWO, RmsNormalization::new;
    "SimplifiedLayerNormalization": TWO.outputs(2), RmsNormalization::new;
    "com.microsoft.EmbedLayerNormalization": ONE.optional(8).outputs(3),
        EmbedLayerNormalization::new;
    "com.microsoft.SkipLayerNormalization": THREE.optional(2).outputs(4),
        |attributes| SkipLayerNormalization::new(true, attributes);
    "com.microsoft.SkipSimplifiedLayerNormalization": THREE.optional(1).outputs(4),
        |attributes| SkipLayerNormalization::new(false, attributes);
}
