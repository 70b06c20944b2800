//! Convolution in Winograd's way: three steps for each band of the image.

use std::ops::Range;

use bytemuck::Pod;
use nervure_exec::{Grid, Io};
use nervure_graph::{Lowering, View};
use nervure_kernels::gemm::Layout;
use nervure_kernels::spatial::{Band, Filters, Slide, Target, Winograd};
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
    let sum = |lowering: &mut Lowering<'_>, band: &Band, earlier: Option<&View>| {
        let tiles = band.tiles.len();
        let turned = lowering.buffer(DType::F32, &[tiles, winograd.tile_len()])?;
        let inputs = [source].into_iter().chain(earlier);
        turn_samples(lowering, band, inputs, &turned, move |io, tiles, target| {
            winograd.turn_samples(isa, io.input(0), tiles, target);
        });
        let samples = lowering
            .reshape(&turned.sliced(1, 0, points * channels, 1), &[tiles, points, channels])?;
        emit::product(lowering, &samples.swapped(0, 1), &weights, None, None)
    };
    let turn = move |band: &Band, io: &Io<'_>, target: &Target<'_>| {
        winograd.turn_sums(isa, band, io.input(0), target);
    };
    in_bands(lowering, &winograd, (Some(finishing), result), sum, turn)
}

/// Adds the step that writes a band's turned samples, which have a row for each tile.
pub fn turn_samples<'v, T: Pod>(
    lowering: &mut Lowering<'_>,
    band: &Band,
    inputs: impl IntoIterator<Item = &'v View>,
    turned: &'v View,
    kernel: impl Fn(&Io<'_>, Range<usize>, &mut [T]) + Send + Sync + 'static,
) {
    let (work, first) = (TURNING * turned.elements(), band.tiles.start);
    let grid = Grid::of_rows([band.tiles.len(), turned.shape()[1]], work);
    lowering.divided_step("turn samples", work, grid, inputs, [turned], move |io| {
        let block = io.block();
        kernel(io, first + block.rows().start..first + block.rows().end, block.into_slice());
        Ok(())
    });
}

/// Has `sum` add the steps that sum each band's points, and adds one in which `turn` makes results.
///
/// `sum` should wait for the sums of the band before, which it is given. It can then have that band's
/// memory, which is still in the cache.
pub fn in_bands(
    lowering: &mut Lowering<'_>,
    winograd: &Winograd,
    (finishing, result): (Option<&Finishing>, &View),
    sum: impl Fn(&mut Lowering<'_>, &Band, Option<&View>) -> Result<View>,
    turn: impl Fn(&Band, &Io<'_>, &Target<'_>) + Copy + Send + Sync + 'static,
) -> Result<()> {
    let (columns, mut earlier) = (result.shape()[result.rank() - 1], None);
    let matrix = [result.elements() / columns, columns];
    for band in winograd.bands(MOST_BANDS) {
        let sums = sum(lowering, &band, earlier.as_ref())?;
        let mut part = |view: &View| -> Result<View> {
            Ok(lowering.reshape(view, &matrix)?.sliced(0, band.pixels.start, band.pixels.len(), 1))
        };
        let (target, mut finishing) = (part(result)?, finishing.cloned());
        if let Some(Finishing { residual: Some(residual), .. }) = &mut finishing {
            *residual = part(residual)?;
        }
        let work = TURNING * sums.elements();
        let grid = Grid::of_rows([band.pixels.len(), columns], work);
        let step = Summing { label: "turn sums".into(), work: work.into(), grid, inputs: &[&sums] };
        step.add(lowering, finishing.as_ref(), &target, move |io, target| turn(&band, io, target))?;
        earlier = Some(sums);
    }
    Ok(())
}
