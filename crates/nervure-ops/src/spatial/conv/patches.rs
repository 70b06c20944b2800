//! A convolution's sums with no plan.
//!
//! A plan's geometry is built for one shape of filter. Here each pixel's patch is copied out instead,
//! and summed in the order that a plan would.

use nervure_kernels::Isa;
use nervure_kernels::gemm::{Gemm, Layout};
use nervure_kernels::pack::PANEL;
use nervure_kernels::spatial::{Direction, Filters, Slide};
use nervure_tensor::{Result, Shape, TensorView, ensure, error};

use super::Conv;
use crate::rules::{self, PerAxis};

/// The patches that are multiplied at once.
const PATCHES: usize = 24;

/// The sizes of one run.
pub struct Geometry {
    /// That of the result.
    pub shape: Shape,
    pub slides: PerAxis<Slide>,
    pub filters: Filters,
    pub direction: Direction,
}

/// Where a patch comes from.
#[derive(Clone, Copy)]
pub struct Tap {
    /// The first plane of its image, counting through the whole batch.
    pub plane: usize,
    pub pixel: usize,
    pub number: usize,
}

/// What a sum goes through in its outer loop.
#[derive(Clone, Copy, PartialEq)]
pub enum Outer {
    Taps,
    Channels,
}

impl Geometry {
    /// Checks the sizes, which no inference has.
    pub fn new(
        conv: &Conv,
        image: &[usize],
        weights: &[usize],
        bias: Option<TensorView<'_>>,
    ) -> Result<Self> {
        let (shape, slides) = conv.window.fit(image, weights.get(2..).unwrap_or_default())?;
        let filters =
            conv.weights().filters(weights).filter(|own| own.groups * own.channels == image[1]);
        let filters = filters.ok_or_else(|| {
            error!(InvalidInput, "filters {weights:?} don't fit the channels of {image:?}")
        })?;
        let written = filters.groups * filters.columns;
        let fits = bias.is_none_or(|own| own.shape() == [written]);
        ensure!(fits, InvalidInput, "its bias doesn't fit {written} channels");
        let shape = rules::joined(&[&[image[0], written], &shape[2..]])?;
        Ok(Self { shape, slides, filters, direction: conv.window.direction })
    }

    /// The pixels in a plane of the image, and in one of the result.
    pub fn pixels(&self) -> [usize; 2] {
        let count = |size: fn(&Slide) -> usize| self.slides.iter().map(size).product();
        [count(|own| own.input), count(|own| own.output)]
    }

    /// Where in a plane a pixel's tap reads, unless that is in the padding.
    pub fn source(&self, mut pixel: usize, mut tap: usize) -> Option<usize> {
        let (mut offset, mut step) = (0, 1);
        for &Slide { input, output, kernel, stride, dilation, pads } in self.slides.iter().rev() {
            let (at, stride) = ((pixel % output) as i64, stride as i64);
            let reach = (tap % kernel) as i64 * dilation as i64 - pads[0];
            let position = match self.direction {
                Direction::Forward => at * stride + reach,
                Direction::Transposed => Some(at - reach).filter(|own| own % stride == 0)? / stride,
            };
            offset += step * usize::try_from(position).ok().filter(|&own| own < input)?;
            (pixel, tap, step) = (pixel / output, tap / kernel, step * input);
        }
        Some(offset)
    }

    /// The floats that [`Self::sum`] works in.
    pub fn room(&self) -> usize {
        let Filters { groups, channels, columns, taps, .. } = self.filters;
        (groups * channels)
            .saturating_mul(taps)
            .saturating_add(PATCHES)
            .saturating_mul(columns + PANEL + PATCHES)
    }

    /// Writes a row-major result. `read` gives the sample of each of a tap's channels.
    pub fn sum<R: Fn(usize) -> f32>(
        &self,
        (isa, outer): (Isa, Outer),
        (weights, bias): (&[f32], Option<&[f32]>),
        read: impl Fn(Tap) -> R,
        room: &mut [f32],
        result: &mut [f32],
    ) {
        if result.is_empty() {
            return;
        }
        let (Filters { groups, channels, columns, taps, channels_first }, [_, pixels]) =
            (self.filters, self.pixels());
        let (depth, width) = (channels * taps, columns.next_multiple_of(PANEL));
        let line = |tap: usize, channel: usize| match (outer, self.direction) {
            (Outer::Channels, _) => channel * taps + tap,
            (_, Direction::Forward) => tap * channels + channel,
            (_, Direction::Transposed) => (taps - 1 - tap) * channels + channel,
        };
        let (matrices, room) = room.split_at_mut(groups * depth * width);
        let (patches, sums) = room.split_at_mut(PATCHES * groups * depth);
        for (number, filter) in weights.chunks(taps).enumerate() {
            let (group, own) = (number / (channels * columns), number % (channels * columns));
            let (channel, column) = match channels_first {
                true => (own / columns, own % columns),
                false => (own % channels, own / channels),
            };
            for (tap, &weight) in filter.iter().enumerate() {
                matrices[(group * depth + line(tap, channel)) * width + column] = weight;
            }
        }
        let (a_stride, b_layout) = (groups * depth, Layout::Rows(width));
        for (image, planes) in result.chunks_mut(groups * columns * pixels).enumerate() {
            for first in (0..pixels).step_by(PATCHES) {
                let rows = PATCHES.min(pixels - first);
                for (pixel, patch) in (first..first + rows).zip(patches.chunks_mut(a_stride.max(1)))
                {
                    for tap in 0..taps {
                        let sample =
                            read(Tap { plane: image * groups * channels, pixel, number: tap });
                        for (group, patch) in patch.chunks_mut(depth).enumerate() {
                            let (own, from) = (&mut patch[line(tap, 0)..], group * channels);
                            let take = |(own, channel): (&mut f32, usize)| *own = sample(channel);
                            match outer {
                                Outer::Taps => {
                                    own.iter_mut().zip(from..from + channels).for_each(take)
                                }
                                Outer::Channels => {
                                    own.iter_mut().step_by(taps).zip(from..).for_each(take)
                                }
                            }
                        }
                    }
                }
                let gemm =
                    Gemm { rows, depth, columns: width, a_stride, b_layout, activation: None };
                for (group, planes) in planes.chunks_mut(columns * pixels).enumerate() {
                    let (matrix, sums) =
                        (&matrices[group * depth * width..], &mut sums[..rows * width]);
                    gemm.run(isa, &patches[group * depth..], matrix, None, sums);
                    for (column, plane) in planes.chunks_mut(pixels).enumerate() {
                        let bias = bias.map_or(0.0, |own| own[group * columns + column]);
                        for (target, sums) in plane[first..].iter_mut().zip(sums.chunks(width)) {
                            *target = sums[column] + bias;
                        }
                    }
                }
            }
        }
    }
}
