//! `f32` convolution.
//!
//! Each result starts at zero and takes its products in order by fused multiply-adds. Taps in the
//! padding are left out.

#![allow(unsafe_code)]

use std::ops::Range;

use fearless_simd::prelude::*;

use super::channelwise::depthwise;
use super::output::Format;
use super::planes::{self, Planes};
use super::tiles::{Arithmetic, Groups, convolve};
use super::windows::Region;
use super::{ConvOutput, Filters, Windows};
use crate::pack::PANEL;
use crate::simd::isa::{Isa, with_token};
use crate::simd::lanes::{Hardware, Lanes, fma, splat};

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
            return depthwise(isa, windows, source, weights, target);
        }
        let groups = Groups {
            count: filters.groups,
            factors: filters.in_channels,
            factor_stride: channel_stride,
            columns: filters.out_channels,
            lines: filters.taps * filters.in_channels,
        };
        let has_planes = filters.prefers_planes()
            && !target.channels.is_empty()
            && matches!(target.format, Format::Floats);
        let is_planar = |region: &Region| has_planes && planes::suits(region);
        let (sizes, others) = ((windows, groups), &|region: &Region| !is_planar(region));
        with_token!(isa, simd => convolve(simd, Floats, sizes, others, source, weights, target));
        for region in windows.regions.iter().filter(|region| is_planar(region)) {
            for (group, weights) in weights.as_chunks().0.chunks(groups.lines).enumerate() {
                let mut planes =
                    Planes { convolution: self, region, group, source, weights, target };
                // SAFETY: the region suits, and `convolve` has checked the source and the target, which
                // has every channel since there is less than a panel in a group.
                unsafe { with_token!(isa, simd => planes.run(simd)) };
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Floats;

impl<S: Hardware> Arithmetic<S> for Floats {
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
    fn add(self, simd: S, sums: Lanes<S>, factor: f32, weights: Lanes<S>) -> Lanes<S> {
        fma(splat(simd, factor), weights, sums)
    }

    #[inline(always)]
    fn low_half(sums: Lanes<S>) -> Lanes<S> {
        let (low, _) = sums.split();
        low.combine(low)
    }

    #[inline(always)]
    unsafe fn finish<const ROWS: usize>(
        sums: [Lanes<S>; ROWS],
        channels: Range<usize>,
        offsets: &[usize; ROWS],
        target: &ConvOutput<'_>,
    ) {
        // SAFETY: the caller vouches for it.
        unsafe { target.write(sums, channels, offsets) };
    }
}
