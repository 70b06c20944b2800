//! Int8 convolution. An int8 matmul is the case of one tap.
//!
//! Accumulation is exact, modulo 2³². The kernel computes the sum of `(x - x_zero_point) * w` by
//! starting each accumulator from its column's sum of weights, which packing stores. The weights'
//! zero points are usually 0, so a separate pass subtracts them.

#![allow(unsafe_code)]

use std::marker::PhantomData;

use fearless_simd::{i32x16, prelude::*};

use super::dot::{Baseline, Dot, Wide};
use crate::pack::PANEL;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use crate::simd::Token;
use crate::simd::{Hardware, Isa};
use crate::spatial::output::{Accumulator, for_each_vector};
use crate::spatial::tiles::{Arithmetic, Groups, convolve};
use crate::spatial::{ConvOutput, Filters, Windows};

/// A line of weights that may saturate takes twice the work. Above this share, widening is faster.
const MAX_SATURATING: f32 = 0.35;

/// A convolution of `u8`s with `i8`s, to a dense channel-last target.
///
/// The source is channel-last, with each group's channels padded to a multiple of four.
#[derive(Clone, Debug)]
pub struct Int8Convolution {
    /// The geometry, with strides in units of four bytes. Every tap must lie in the source.
    pub windows: Windows,
    /// The sizes of its weights.
    pub filters: Filters,
    /// Whether the source has been through [`widen`]. Set it only if [`Self::is_faster_widened`].
    pub is_widened: bool,
}

impl Int8Convolution {
    /// Whether this CPU's fastest dot product would saturate so often that widening the input is
    /// faster. `weights` are the packed weights, if they are constant.
    pub fn is_faster_widened(isa: Isa, filters: Filters, weights: Option<&[i32]>) -> bool {
        let can_saturate = match isa.token {
            #[cfg(target_arch = "x86_64")]
            Token::Avx2(_) => super::dot::Vnni::detect().is_none(),
            _ => false,
        };
        can_saturate
            && weights.is_none_or(|weights| filters.saturating_share(weights) > MAX_SATURATING)
    }

    /// Convolves `source - zero_point` with weights that [`Filters::pack_int8`] has laid out.
    pub fn run(
        &self,
        isa: Isa,
        source: &[u8],
        zero_point: u8,
        weights: &[i32],
        target: &ConvOutput<'_>,
    ) {
        #[cfg(target_arch = "x86_64")]
        if let Token::Avx2(simd) = isa.token {
            if self.is_widened {
                return self.run_with(
                    simd,
                    super::dot::Widened,
                    source,
                    zero_point,
                    weights,
                    target,
                );
            }
            if let Some(dot) = super::dot::Vnni::detect() {
                return self.run_with(simd, dot, source, zero_point, weights, target);
            }
        }
        #[cfg(target_arch = "aarch64")]
        if let Token::Neon(simd) = isa.token
            && let Some(dot) = super::dot::Sdot::detect()
        {
            return self.run_with(simd, dot, source, zero_point, weights, target);
        }
        with_token!(isa, simd => self.run_with(simd, Baseline, source, zero_point, weights, target));
    }

    fn run_with<S: Hardware, F: bytemuck::Pod, D: Dot<S, F>>(
        &self,
        simd: S,
        dot: D,
        source: &[u8],
        zero_point: u8,
        weights: &[i32],
        target: &ConvOutput<'_>,
    ) {
        let groups = Groups {
            count: self.filters.groups,
            inputs: self.filters.in_channels.div_ceil(4),
            input_stride: 1,
            columns: self.filters.out_channels,
            lines: self.filters.packed_int8_shape()[2],
        };
        let arithmetic = Int8Arithmetic { zero_point, dot, inputs: PhantomData::<F> };
        let source = bytemuck::cast_slice(source);
        convolve(simd, arithmetic, &self.windows, groups, &|_| true, source, weights, target);
    }
}

/// Widens each four input bytes to 16 bits, once, so that the kernel needn't do it for every panel.
pub fn widen(isa: Isa, source: &[u8], target: &mut [u32]) {
    dispatch!(isa, _simd => {
        for (wide, &quad) in bytemuck::cast_slice_mut(target).iter_mut().zip(source.as_chunks().0) {
            *wide = Wide::new(quad);
        }
    });
}

/// Corrects the accumulators of `groups` groups for the weights' per-channel zero points. `totals`
/// has, for each pixel and group, the sum of the inputs in its window.
pub fn subtract_weight_zero_points(
    isa: Isa,
    groups: usize,
    zero_points: &[i32],
    sums: &[i32],
    totals: &[i32],
    target: &mut [i32],
) {
    let columns = zero_points.len() / groups;
    dispatch!(isa, _simd => {
        let lines = target.chunks_exact_mut(columns).zip(sums.chunks_exact(columns));
        for (((target, sums), zero_points), total) in lines.zip(zero_points.chunks_exact(columns).cycle()).zip(totals) {
            for ((result, sum), zero_point) in target.iter_mut().zip(sums).zip(zero_points) {
                *result = sum.wrapping_sub(zero_point.wrapping_mul(*total));
            }
        }
    });
}

/// Applies the epilogue to the target's share of some accumulators. It must have every channel.
pub fn apply_epilogue(isa: Isa, sums: &[i32], target: &ConvOutput<'_>) {
    let [pixels, width] = target.size;
    assert_eq!((sums.len(), target.channels.len()), (pixels * width, width));
    dispatch!(isa, simd => {
        for offset in target.pixels().map(|pixel| pixel * width) {
            for_each_vector(width, inlined!(|channel, len| {
                let sums = <i32x16<_> as Accumulator<_>>::load(simd, &sums[offset + channel..][..len]);
                // SAFETY: the pixel and the channels are the target's.
                unsafe { Accumulator::write([sums], channel..channel + len, &[offset], target) };
            }));
        }
    });
}

#[derive(Clone, Copy)]
struct Int8Arithmetic<D, F> {
    zero_point: u8,
    dot: D,
    inputs: PhantomData<F>,
}

impl<S: Hardware, F: Copy, D: Dot<S, F>> Arithmetic<S> for Int8Arithmetic<D, F> {
    type Input = F;

    type Lanes = i32x16<S>;

    const NEEDS_TEMPORARIES: bool = D::NEEDS_TEMPORARIES;

    #[inline(always)]
    fn start(self, simd: S, panel: &[[i32; PANEL]]) -> i32x16<S> {
        i32x16::load_array_ref(simd, &panel[panel.len() - 1])
            * (D::INPUT_OFFSET - i32::from(self.zero_point))
    }

    #[inline(always)]
    fn add(self, sums: i32x16<S>, inputs: F, weights: i32x16<S>) -> i32x16<S> {
        self.dot.dot(sums, inputs, weights)
    }

    #[inline(always)]
    unsafe fn split(
        end: *const [i32; PANEL],
        line: usize,
        weights: i32x16<S>,
    ) -> Option<[i32x16<S>; 2]> {
        // SAFETY: the caller vouches for the panel, which ends with its flags and its sums.
        let is_split = D::SATURATES && Filters::may_saturate(unsafe { &*end.sub(2) }, line);
        if is_split { Some([weights & 0x00ff_00ff, weights & !0x00ff_00ff]) } else { None }
    }
}
