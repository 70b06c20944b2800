//! `f32` convolution.
//!
//! Each result starts at zero and takes its products in order by fused multiply-adds. Taps in the
//! padding are left out. The epilogue gives the bits that separate steps would.

use fearless_simd::prelude::*;

use super::channelwise::depthwise;
use super::tiles::{Arithmetic, Groups, convolve};
use super::{Filters, Windows};
use crate::isa::{Isa, with_token};
use crate::lanes::{Hardware, Lanes, fma, load, splat, store};
use crate::math::{at_least, at_most};
use crate::pack::PANEL;

/// A convolution, plain or transposed, from a strided source to a dense channel-last target.
#[derive(Clone, Debug)]
pub struct Convolution {
    /// Its geometry.
    pub windows: Windows,
    /// The sizes of its weights.
    pub filters: Filters,
    /// The distance between the source's channels. It must be 1 for depthwise filters.
    pub channel_stride: usize,
}

/// What is done to the sums while they are in registers, in this order.
#[derive(Clone, Copy, Debug)]
pub struct Epilogue<'a> {
    /// Added, with an element for each channel.
    pub bias: Option<&'a [f32]>,
    /// Added, with the layout of the target.
    pub residual: Option<&'a [f32]>,
    /// The least and the greatest result. Neither is NaN.
    pub bounds: [f32; 2],
}

impl Epilogue<'_> {
    /// Leaves the sums as they are.
    pub const NONE: Self =
        Self { bias: None, residual: None, bounds: [f32::NEG_INFINITY, f32::INFINITY] };
}

impl Convolution {
    /// Convolves `source` with weights that [`Filters::pack`] has laid out.
    pub fn run(
        &self,
        isa: Isa,
        source: &[f32],
        weights: &[f32],
        epilogue: Epilogue<'_>,
        target: &mut [f32],
    ) {
        let Self { ref windows, filters, channel_stride } = *self;
        if filters.is_depthwise() {
            assert_eq!(channel_stride, 1);
            return depthwise(isa, windows, source, weights, epilogue, target);
        }
        let groups = Groups {
            count: filters.groups,
            factors: filters.channels,
            factor_stride: channel_stride,
            columns: filters.columns,
            lines: filters.taps * filters.channels,
        };
        with_token!(isa, simd => convolve(simd, epilogue, (windows, groups), source, weights, target));
    }
}

impl<S: Hardware> Arithmetic<S> for Epilogue<'_> {
    type Factor = f32;
    type Lane = f32;
    type Lanes = Lanes<S>;

    #[inline(always)]
    fn load(simd: S, line: &[f32; PANEL]) -> Lanes<S> {
        Lanes::load_array_ref(simd, line)
    }

    #[inline(always)]
    fn start(self, simd: S, _: &[[f32; PANEL]]) -> Lanes<S> {
        splat(simd, 0.0)
    }

    #[inline(always)]
    fn add(simd: S, sums: Lanes<S>, factor: f32, weights: Lanes<S>) -> Lanes<S> {
        fma(splat(simd, factor), weights, sums)
    }

    #[inline(always)]
    fn finish(self, mut sums: Lanes<S>, channel: usize, offset: usize, target: &mut [f32]) {
        if let Some(bias) = self.bias {
            sums += load(sums.simd, &bias[channel..channel + target.len()]);
        }
        if let Some(residual) = self.residual {
            sums += load(sums.simd, &residual[offset..offset + target.len()]);
        }
        store(at_most(at_least(sums, self.bounds[0]), self.bounds[1]), target);
    }
}
