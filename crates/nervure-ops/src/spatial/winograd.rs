//! Convolution in Winograd's way: three steps for each band of the image.

use nervure_exec::Grid;
use nervure_graph::{Lowering, View};
use nervure_kernels::gemm::Layout;
use nervure_kernels::spatial::{Filters, Slide, Winograd};
use nervure_tensor::{DType, Result};

use super::finishing::{Finishing, Summing};
use super::layout;
use crate::emit::{self, Weights};

/// Past this many, bands grow instead.
const MOST_BANDS: usize = 256;

/// What turning one number counts as, in multiply-adds.
const TURNING: usize = 6;

/// Convolves a channel-last source with `[points, panels, channels, 16]` weights, into `result`.
pub fn convolve(
    lowering: &mut Lowering<'_>,
    (source, slides): (&View, &[Slide]),
    (packed, filters): (&View, Filters),
    finishing: &Finishing,
    result: &View,
) -> Result<()> {
    let (Filters { channels, columns, .. }, isa) = (filters, lowering.isa());
    let winograd =
        Winograd::new(source.shape()[0], slides, &layout::pixel_strides(source), filters);
    let &[points, panels, depth, width] = packed.shape() else {
        unreachable!("packing gives four axes")
    };
    let view = lowering.reshape(packed, &[points, panels * depth, width])?;
    let weights = Weights { view, layout: Layout::Packed, depth, columns };
    let matrix = [result.elements() / columns, columns];
    let mut earlier = None;
    for band in winograd.bands(MOST_BANDS) {
        let (size, first) = ([band.tiles.len(), winograd.tile_len()], band.tiles.start);
        let turned = lowering.buffer(DType::F32, &size)?;
        let work = TURNING * turned.elements();
        // Waiting for the band before lets this one have its memory, which is still in the cache.
        let inputs = [source].into_iter().chain(&earlier);
        lowering.divided_step(
            "turn samples",
            work,
            Grid::of_rows(size, work),
            inputs,
            [&turned],
            move |io| {
                let block = io.block();
                let tiles = first + block.rows().start..first + block.rows().end;
                winograd.turn_samples(isa, io.input(0), tiles, block.into_slice());
                Ok(())
            },
        );
        let samples = lowering
            .reshape(&turned.sliced(1, 0, points * channels, 1), &[size[0], points, channels])?;
        let sums = emit::product(lowering, &samples.swapped(0, 1), &weights, None, None)?;

        let mut part = |view: &View| {
            Ok(lowering.reshape(view, &matrix)?.sliced(0, band.pixels.start, band.pixels.len(), 1))
        };
        let residual: Result<_> = finishing.residual.as_ref().map(&mut part).transpose();
        let (target, finishing) =
            (part(result)?, Finishing { residual: residual?, ..finishing.clone() });
        let work = TURNING * sums.elements();
        let grid = Grid::of_rows([band.pixels.len(), columns], work);
        let step = Summing { label: "turn sums".into(), work: work.into(), grid, inputs: &[&sums] };
        finishing.step(lowering, step, &target, move |io, target| {
            winograd.turn_sums(isa, &band, io.input(0), target)
        })?;
        earlier = Some(sums);
    }
    Ok(())
}
