//! Convolution between plans, for filters whose shape depends on data.
//!
//! A plan's geometry is built for one shape of filter. Here each pixel's patch is copied out instead,
//! and summed in the order that a plan would.

use bytemuck::cast_slice_mut;
use nervure_graph::{Dim, Operands, Packing, Results, TensorType};
use nervure_kernels::gemm::{Gemm, Layout};
use nervure_kernels::pack::PANEL;
use nervure_kernels::spatial::{Direction, Epilogue, Filters, Slide, Target, Winograd};
use nervure_kernels::{Block, Isa};
use nervure_tensor::{DType, Result, Shape, TensorView, ensure, error};

use super::{Conv, Finish};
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
    /// The first plane of its group, counting through the whole batch.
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
        let Filters { channels, columns, taps, .. } = self.filters;
        (channels * taps).saturating_add(PATCHES).saturating_mul(columns + PANEL + PATCHES)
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
        let (Filters { groups, channels, columns, taps, channels_first }, [_, pixels]) =
            (self.filters, self.pixels());
        let (depth, width) = (channels * taps, columns.next_multiple_of(PANEL));
        let line = |tap: usize, channel: usize| match (outer, self.direction) {
            (Outer::Channels, _) => channel * taps + tap,
            (_, Direction::Forward) => tap * channels + channel,
            (_, Direction::Transposed) => (taps - 1 - tap) * channels + channel,
        };
        let (matrix, room) = room.split_at_mut(depth * width);
        let (patches, sums) = room.split_at_mut(PATCHES * depth);
        for (number, planes) in result.chunks_mut((columns * pixels).max(1)).enumerate() {
            let group = number % groups;
            for (at, &weight) in
                weights[group * columns * depth..][..columns * depth].iter().enumerate()
            {
                let (channel, column) = match channels_first {
                    true => (at / taps / columns, at / taps % columns),
                    false => (at / taps % channels, at / depth),
                };
                matrix[line(at % taps, channel) * width + column] = weight;
            }
            for first in (0..pixels).step_by(PATCHES) {
                let rows = PATCHES.min(pixels - first);
                for (pixel, patch) in (first..first + rows).zip(patches.chunks_mut(depth.max(1))) {
                    for tap in 0..taps {
                        let sample = read(Tap { plane: number * channels, pixel, number: tap });
                        (0..channels)
                            .for_each(|channel| patch[line(tap, channel)] = sample(channel));
                    }
                }
                let (b_layout, sums) = (Layout::Rows(width), &mut sums[..rows * width]);
                Gemm { rows, depth, columns: width, a_stride: depth, b_layout, activation: None }
                    .run(isa, patches, matrix, None, sums);
                for (column, plane) in planes.chunks_mut(pixels).enumerate() {
                    let bias = bias.map_or(0.0, |own| own[group * columns + column]);
                    for (target, sums) in plane[first..].iter_mut().zip(sums.chunks(width)) {
                        *target = sums[column] + bias;
                    }
                }
            }
        }
    }

    /// Winograd's geometry over a channel-last image, and the lengths of that image, the filters'
    /// points, the samples', their sums, and the channel-last result.
    fn turning(&self) -> (Winograd, [usize; 5]) {
        let (Filters { channels, columns, .. }, [inputs, _]) = (self.filters, self.pixels());
        let row = self.slides.get(1).map_or(1, |across| across.input) * channels;
        let strides = [inputs * channels, row, channels].map(|own| own as isize);
        let winograd = Winograd::new(self.shape[0], &self.slides, &strides, self.filters);
        let (points, tiles) = (4usize.pow(self.slides.len() as u32), winograd.tiles());
        let lens = [
            self.shape[0] * inputs * channels,
            (points * channels).saturating_mul(columns.next_multiple_of(PANEL)),
            tiles.saturating_mul(winograd.tile_len()),
            tiles.saturating_mul(points * columns),
            self.shape.elements(),
        ];
        (winograd, lens)
    }

    /// As [`Self::sum`], in Winograd's way.
    fn sum_points(
        &self,
        isa: Isa,
        (weights, bias): (&[f32], Option<&[f32]>),
        image: &[f32],
        mut room: &mut [f32],
        result: &mut [f32],
    ) {
        let (Filters { channels, columns, .. }, [inputs, outputs]) = (self.filters, self.pixels());
        let (winograd, lens) = self.turning();
        let [source, packed, turned, sums, pixels] =
            lens.map(|len| room.split_off_mut(..len).expect("it has room for all"));
        transpose(image, [channels, inputs], source);
        Winograd::pack(self.filters, weights, packed);
        let (band, rows) = (winograd.bands(1).next().expect("it isn't empty"), winograd.tiles());
        winograd.turn_samples(isa, source, 0..rows, turned);
        let (a_stride, b_layout) = (winograd.tile_len(), Layout::Packed);
        let matrices = packed.chunks(channels * columns.next_multiple_of(PANEL));
        for (point, (matrix, sums)) in matrices.zip(sums.chunks_mut(rows * columns)).enumerate() {
            Gemm { rows, depth: channels, columns, a_stride, b_layout, activation: None }.run(
                isa,
                &turned[point * channels..],
                matrix,
                None,
                sums,
            );
        }
        let (mut block, epilogue) =
            (Block::whole(pixels, columns), Epilogue { bias, ..Epilogue::NONE });
        winograd.turn_sums(isa, &band, sums, &Target::floats(&mut block, epilogue));
        transpose(pixels, [outputs, columns], result);
    }
}

/// Transposes each of some matrices.
pub fn transpose<T: Copy>(source: &[T], [rows, columns]: [usize; 2], target: &mut [T]) {
    let len = (rows * columns).max(1);
    for (source, target) in source.chunks(len).zip(target.chunks_mut(len)) {
        for (column, line) in target.chunks_mut(rows).enumerate() {
            line.iter_mut().zip(source.chunks(columns)).for_each(|(own, row)| *own = row[column]);
        }
    }
}

impl Conv {
    /// Whether filters of this type may have a kernel of any size.
    pub(crate) fn has_open_kernel(&self, filters: &TensorType) -> bool {
        self.window.kernel.is_empty() && filters.dims.iter().skip(2).any(|own| *own == Dim::Unknown)
    }

    /// Whether those may have any kernel, or any number of channels.
    pub(crate) fn has_open_filters(&self, filters: &TensorType) -> bool {
        self.has_open_kernel(filters) || filters.dims.iter().take(2).any(|own| *own == Dim::Unknown)
    }

    pub(super) fn evaluate(
        &self,
        operands: &Operands<'_>,
        results: &mut Results<'_>,
        scratch: &mut Vec<usize>,
    ) -> Result<()> {
        let (image, filters, bias) =
            (operands.tensor(0)?, operands.tensor(1)?, operands.optional(2));
        rules::require_f32(image.dtype())?;
        let (geometry, isa) =
            (Geometry::new(self, image.shape(), filters.shape(), bias)?, results.isa);
        let residual = operands.optional(Self::RESIDUAL);
        let fits = residual.is_none_or(|own| own.shape() == &geometry.shape[..]);
        ensure!(fits, InvalidInput, "what it adds isn't shaped {:?}", geometry.shape);
        // Smaller filters may be the first to use Winograd's way, so there is always room for that.
        let may_turn = self.weights() == Packing::UnstridedFilters && geometry.slides.len() <= 2;
        let turning = if may_turn { geometry.turning().1 } else { [0; 5] };
        let room = results
            .borrow(scratch, turning.into_iter().fold(geometry.room(), usize::saturating_add))?;
        let result = cast_slice_mut(results.shaped(0, DType::F32, &geometry.shape)?);

        let (samples, [inputs, _]) = (image.as_slice::<f32>()?, geometry.pixels());
        let weights = (filters.as_slice()?, bias.map(|own| own.as_slice()).transpose()?);
        if may_turn && Winograd::points(filters.shape()).is_some() && !result.is_empty() {
            geometry.sum_points(isa, weights, samples, room, result);
        } else {
            let read = |Tap { plane, pixel, number }| {
                let source = geometry.source(pixel, number);
                move |channel| source.map_or(0.0, |at| samples[(plane + channel) * inputs + at])
            };
            geometry.sum((isa, Outer::Taps), weights, read, room, result);
        }
        if let Some(residual) = residual {
            result.iter_mut().zip(residual.as_slice::<f32>()?).for_each(|(own, term)| *own += term);
        }
        match self.finish {
            Some(Finish::Clamp([low, high])) => {
                result.iter_mut().for_each(|x| *x = x.clamp(low, high))
            }
            Some(Finish::Function(function)) => function.apply_in_place(isa, result),
            Some(Finish::HardSigmoid([alpha, beta])) => {
                result.iter_mut().for_each(|x| *x = (*x * alpha + beta).clamp(0.0, 1.0));
            }
            None => {}
        }
        Ok(())
    }
}
