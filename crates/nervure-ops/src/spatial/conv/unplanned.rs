//! Convolution between plans, for filters whose shape depends on data.

use bytemuck::cast_slice_mut;
use nervure_graph::{Operands, Packing, Results};
use nervure_kernels::gemm::{Gemm, Layout};
use nervure_kernels::pack::PANEL;
use nervure_kernels::spatial::{Epilogue, Filters, Target, Winograd, transpose};
use nervure_kernels::{Block, Isa};
use nervure_tensor::{DType, Result, ensure};

use super::patches::{Geometry, Outer, Tap};
use super::{Conv, Finish};
use crate::rules;

impl Geometry {
    /// Winograd's geometry over a channel-last image, and the lengths of the filters' points,
    /// the samples', their sums, and the channel-last result.
    fn turning(&self) -> (Winograd, [usize; 4]) {
        let (Filters { channels, columns, .. }, [inputs, _]) = (self.filters, self.pixels());
        let row = self.slides.get(1).map_or(1, |across| across.input) * channels;
        let strides = [inputs * channels, row, channels].map(|own| own as isize);
        let winograd = Winograd::new(self.shape[0], &self.slides, &strides, self.filters);
        let (points, tiles) = (4usize.pow(self.slides.len() as u32), winograd.tiles());
        let lens = [
            (points * channels).saturating_mul(columns.next_multiple_of(PANEL)),
            tiles.saturating_mul(winograd.tile_len()),
            tiles.saturating_mul(points * columns),
            self.shape.elements(),
        ];
        (winograd, lens)
    }

    /// As [`Self::sum`], in Winograd's way, over a channel-last image.
    fn sum_points(
        &self,
        isa: Isa,
        (weights, bias): (&[f32], Option<&[f32]>),
        image: &[f32],
        mut room: &mut [f32],
        result: &mut [f32],
    ) {
        let (Filters { channels, columns, .. }, [_, outputs]) = (self.filters, self.pixels());
        let (winograd, lens) = self.turning();
        let [packed, turned, sums, pixels] =
            lens.map(|len| room.split_off_mut(..len).expect("it has room for all"));
        Winograd::pack(self.filters, weights, packed);
        let (band, rows) = (winograd.bands(1).next().expect("it isn't empty"), winograd.tiles());
        winograd.turn_samples(isa, image, 0..rows, turned);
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
        transpose(isa, [outputs, columns], pixels, result);
    }
}

impl Conv {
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
        let turning = if may_turn { geometry.turning().1 } else { [0; 4] };
        let (samples, [inputs, _], width) =
            (image.as_slice::<f32>()?, geometry.pixels(), image.shape()[1]);
        let len =
            turning.into_iter().chain([samples.len()]).fold(geometry.room(), usize::saturating_add);
        let (pixels, room) = results.borrow(scratch, len)?.split_at_mut(samples.len());
        if !samples.is_empty() {
            transpose(isa, [width, inputs], samples, pixels);
        }
        let result = cast_slice_mut(results.shaped(0, DType::F32, &geometry.shape)?);

        let weights = (filters.as_slice()?, bias.map(|own| own.as_slice()).transpose()?);
        if may_turn && Winograd::points(filters.shape()).is_some() && !result.is_empty() {
            geometry.sum_points(isa, weights, pixels, room, result);
        } else {
            let read = |Tap { plane, pixel, number }| {
                let source =
                    geometry.source(pixel, number).map(|at| &pixels[plane * inputs + at * width..]);
                move |channel: usize| source.map_or(0.0, |own| own[channel])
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
