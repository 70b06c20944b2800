//! `f32` convolution.
//!
//! Each result starts at zero and accumulates its taps in order with fused multiply-adds. Taps in
//! the padding are left out.

#![allow(unsafe_code)]

use super::channelwise::depthwise;
use super::output::Format;
use super::planar::{self, Planar};
use super::tiles::{Arithmetic, Groups, convolve};
use super::windows::Region;
use super::{ConvOutput, Filters, Windows};
use crate::pack::PANEL;
use crate::simd::{Hardware, Isa, Lanes, fma, splat};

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

impl Convolution {
    /// Convolves `source` with weights that [`Filters::pack`] has laid out. With several groups, the
    /// target must have every channel.
    pub fn run(&self, isa: Isa, source: &[f32], weights: &[f32], target: &ConvOutput<'_>) {
        let Self { ref windows, filters, channel_stride } = *self;
        if filters.is_depthwise() {
            assert_eq!(channel_stride, 1);
            return depthwise(isa, windows, filters, source, weights, target);
        }
        let groups = Groups {
            count: filters.groups,
            inputs: filters.in_channels,
            input_stride: channel_stride,
            columns: filters.out_channels,
            lines: filters.taps * filters.in_channels,
        };
        let may_be_planar = filters.prefers_planes()
            && !target.channels.is_empty()
            && matches!(target.format, Format::F32);
        let is_planar = |region: &Region| may_be_planar && planar::suits(region);
        let others = &|region: &Region| !is_planar(region);
        with_token!(isa, simd => convolve(simd, F32Arithmetic, windows, groups, others, source, weights, target));
        if !may_be_planar {
            return;
        }
        let regions = windows.regions.iter().filter(|region| is_planar(region));
        for (group, weights) in weights.as_chunks().0.chunks(groups.lines).enumerate() {
            let planar = Planar { convolution: self, group, source, weights, target };
            // SAFETY: the regions suit, and `convolve` has checked the source, the weights and the
            // target, which has every channel since there is less than a panel in a group.
            unsafe { planar.run(isa, &mut regions.clone()) };
        }
    }
}

#[derive(Clone, Copy)]
struct F32Arithmetic;

impl<S: Hardware> Arithmetic<S> for F32Arithmetic {
    type Input = f32;

    type Lanes = Lanes<S>;

    #[inline(always)]
    fn start(self, simd: S, _: &[[f32; PANEL]]) -> Lanes<S> {
        splat(simd, 0.0)
    }

    #[inline(always)]
    fn add(self, sums: Lanes<S>, input: f32, weights: Lanes<S>) -> Lanes<S> {
        fma(splat(sums.simd, input), weights, sums)
    }
}
