//! Kernels on signals and images: convolution, pooling and resampling.
//!
//! Results are channel-last, so that a vector spans 16 channels of one pixel. [`Windows`] works out
//! beforehand which taps each pixel reads. The kernels then test no bounds, and need neither a
//! padded copy of the image nor a matrix of its patches.

mod blend;
mod channelwise;
mod convolution;
mod course;
mod depthwise;
mod filters;
mod planes;
mod sample;
pub(crate) mod target;
pub(crate) mod tiles;
mod transpose;
mod windows;
pub(crate) mod winograd;

pub use blend::{Blend, Term};
pub use channelwise::Pooling;
pub use convolution::Convolution;
pub use depthwise::{Depthwise, Samples};
pub use filters::Filters;
pub use sample::{Border, Filter, Footprint, cubic, sample};
pub use target::{Epilogue, Target};
pub use transpose::transpose;
pub use windows::{Direction, Slide, Windows};
pub use winograd::{Band, Winograd};
