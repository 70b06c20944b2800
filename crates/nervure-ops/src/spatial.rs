//! Operators on signals and images.
//!
//! Their tensors are `[batch, channels, axes…]`, but most results are views of channel-last
//! buffers. Each operator takes any layout, so a network is transposed only at its ends.

pub(crate) mod conv;
pub(crate) mod layout;
mod normalization;
pub(crate) mod pad;
pub(crate) mod pool;
mod resample;
mod resize;
mod space_depth;
pub(crate) mod window;

pub use conv::{Conv, Finish};
use nervure_kernels::spatial::Direction;

use self::normalization::{GroupNormalization, Lrn};
use self::pad::{CenterCropPad, Pad};
use self::pool::{GlobalPool, Pool, Statistic};
use self::resize::Resize;
use self::space_depth::SpaceDepth;
use crate::catalogue::{ONE, THREE, TWO, catalogue, plain};

catalogue! {
    "AveragePool": ONE, Pool::average;
    "CenterCropPad": TWO, CenterCropPad::new;
    "Conv": TWO.optional(1), |attributes| Conv::new(Direction::Forward, attributes);
    "ConvTranspose": TWO.optional(1), |attributes| Conv::new(Direction::Transposed, attributes);
    "DepthToSpace": ONE, |attributes| SpaceDepth::new(true, attributes);
    "GlobalAveragePool": ONE, plain(GlobalPool(Statistic::Mean));
    "GlobalLpPool": ONE, |attributes| Statistic::norm(attributes).map(GlobalPool);
    "GlobalMaxPool": ONE, plain(GlobalPool(Statistic::Max));
    "GroupNormalization": THREE, GroupNormalization::new;
    "InstanceNormalization": THREE, GroupNormalization::instance;
    "LRN": ONE, Lrn::new;
    "LpPool": ONE, Pool::norm;
    "MaxPool": ONE.outputs(2), Pool::max;
    "Pad": TWO.optional(2), Pad::new;
    "Resize": ONE.optional(3), Resize::new;
    "SpaceToDepth": ONE, |attributes| SpaceDepth::new(false, attributes);
    "com.microsoft.FusedConv": TWO.optional(2), Conv::fused;
}
