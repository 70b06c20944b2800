//! Kernels on signals and images: convolution, pooling and resampling.
//!
//! Most results are channel-last, so that a vector spans 16 channels of one pixel. A *tap* is one
//! position of a filter's window, and [`Windows`] works out beforehand which taps each pixel reads.
//! The kernels then test no bounds, and need neither a padded copy of the image nor an im2col
//! matrix.

mod blend;
mod channelwise;
mod convolution;
mod depthwise;
mod filters;
mod grid;
mod narrow;
pub(crate) mod output;
mod planar;
mod plane_pooling;
mod sample;
mod tap_order;
pub(crate) mod tiles;
mod windows;
pub(crate) mod winograd;

pub use blend::{Blend, Term, pick};
pub use channelwise::Pooling;
pub use convolution::Convolution;
pub use depthwise::{Depthwise, DepthwiseInput};
pub use filters::Filters;
pub use grid::GridSampling;
pub use narrow::Narrow;
pub use output::{ConvOutput, Epilogue};
pub use plane_pooling::PlanePooling;
pub use sample::{Border, Filter, Footprint, Tap, cubic, sample};
pub use windows::{Direction, WindowAxis, Windows};
pub use winograd::{Band, Winograd};
