//! Operators on signals and images.
//!
//! Their tensors are `[batch, channels, axes…]`, but most results are views of channel-last
//! buffers. Each operator takes any layout, so a network is transposed only at its ends.

mod causal;
mod center_crop;
pub(crate) mod conv;
mod deform;
pub(crate) mod global_pool;
mod grid;
mod image_scaler;
mod pad;
pub(crate) mod pool;
mod regions;
mod resample;
mod resize;
mod scatter;
mod space_depth;
pub(crate) mod window;
pub(crate) mod winograd;

pub use conv::Conv;
pub use pad::Pad;

use nervure_kernels::spatial::Direction;

use self::causal::CausalConv;
use self::center_crop::CenterCropPad;
use self::deform::DeformConv;
use self::global_pool::GlobalPool;
use self::grid::{AffineGrid, GridSample};
use self::image_scaler::ImageScaler;
use self::pool::{Pool, PoolKind, Statistic};
use self::regions::RoiPool;
use self::resize::Resize;
use self::scatter::{Col2Im, MaxUnpool};
use self::space_depth::SpaceDepth;
use crate::catalogue::{ONE, THREE, TWO, catalogue, plain};

catalogue! {
    "AffineGrid": TWO, AffineGrid::new;
    "AveragePool": ONE, Pool::average;
    "CausalConvWithState": TWO.optional(2).outputs(2), CausalConv::new;
    "CenterCropPad": TWO, CenterCropPad::new;
    "Col2Im": THREE, Col2Im::new;
    "Conv": TWO.optional(1), |attributes| Conv::new(Direction::Forward, attributes);
    "ConvTranspose": TWO.optional(1), |attributes| Conv::new(Direction::Transposed, attributes);
    "DeformConv": THREE.optional(2), DeformConv::new;
    "DepthToSpace": ONE, |attributes| SpaceDepth::new(true, attributes);
    "GlobalAveragePool": ONE, plain(GlobalPool(PoolKind::Average));
    "GlobalLpPool": ONE, |attributes| Ok(GlobalPool(Statistic::norm(attributes)?.kind()));
    "GlobalMaxPool": ONE, plain(GlobalPool(PoolKind::Max));
    "GridSample": TWO, GridSample::new;
    "ImageScaler": ONE, ImageScaler::new;
    "LpPool": ONE, Pool::norm;
    "MaxPool": ONE.outputs(2), Pool::max;
    "MaxRoiPool": TWO, RoiPool::max;
    "MaxUnpool": TWO.optional(1), MaxUnpool::new;
    "Pad": TWO.optional(2), Pad::new;
    "Resize": ONE.optional(3), Resize::new;
    "RoiAlign": THREE, RoiPool::align;
    "SpaceToDepth": ONE, |attributes| SpaceDepth::new(false, attributes);
    "com.microsoft.FusedConv": TWO.optional(2), Conv::fused;
}
