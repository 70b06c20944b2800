//! `f32` convolution.
//!
//! Each result starts at zero and takes its products in order by fused multiply-adds. Taps in the
//! padding are left out. With no bias, zero is added, so that not even the sign of a zero shows
//! whether a tap read a zero or was left out. The epilogue gives the bits that separate steps would.

#![allow(unsafe_code)]

use std::ops::Range;

use fearless_simd::prelude::*;

use super::channelwise::depthwise;
use super::planes::{self, Planes};
use super::tiles::{Arithmetic, Groups, convolve, store_rows};
use super::windows::Region;
use super::{Filters, Windows};
use crate::Block;
use crate::isa::{Isa, with_token};
use crate::lanes::{Hardware, Lanes, fma, load, splat};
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
    /// Convolves `source` with weights that [`Filters::pack`] has laid out, for a block of the
    /// target. With several groups, the block must have every channel.
    pub fn run(
        &self,
        isa: Isa,
        source: &[f32],
        weights: &[f32],
        epilogue: Epilogue<'_>,
        target: &mut Block<'_, f32>,
    ) {
        let Self { ref windows, filters, channel_stride } = *self;
        let len: usize = windows.size().iter().product();
        assert!(epilogue.residual.is_none_or(|residual| residual.len() == len));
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
        let has_planes = filters.prefers_planes() && !target.columns().is_empty();
        let is_planar = |region: &Region| has_planes && planes::suits(region);
        let (sizes, others) = ((windows, groups), &|region: &Region| !is_planar(region));
        with_token!(isa, simd => convolve(simd, epilogue, sizes, others, source, weights, target));
        for region in windows.regions.iter().filter(|region| is_planar(region)) {
            for (group, weights) in weights.as_chunks().0.chunks(groups.lines).enumerate() {
                let (convolution, span, target) = (self, target.span(), target.matrix());
                let mut planes =
                    Planes { convolution, region, group, source, weights, epilogue, span, target };
                // SAFETY: the region suits, and `convolve` has checked the source and the block, which
                // has every channel since there is less than a panel in a group.
                unsafe { with_token!(isa, simd => planes.run(simd)) };
            }
        }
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
    unsafe fn finish<const ROWS: usize>(
        self,
        mut sums: [Lanes<S>; ROWS],
        channels: Range<usize>,
        offsets: &[usize; ROWS],
        target: *mut f32,
    ) {
        let (simd, Range { start, end }) = (sums[0].simd, channels.clone());
        let bias = if let Some(bias) = self.bias {
            load(simd, &bias[start..end])
        } else {
            splat(simd, 0.0)
        };
        for sum in &mut sums {
            *sum += bias;
        }
        if let Some(residual) = self.residual {
            for (sum, offset) in sums.iter_mut().zip(offsets) {
                // SAFETY: `run` checked that it is as long as the target.
                *sum += load(simd, unsafe { residual.get_unchecked(offset + start..offset + end) });
            }
        }
        for sum in &mut sums {
            *sum = at_most(at_least(*sum, self.bounds[0]), self.bounds[1]);
        }
        // SAFETY: the caller vouches for it.
        unsafe { store_rows(sums, channels, offsets, target) };
    }
}
