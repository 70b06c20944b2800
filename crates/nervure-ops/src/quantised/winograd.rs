//! Convolution of bytes in Winograd's way, on the CPUs where that is quicker. The sums are the same.

use nervure_exec::{Grid, Io};
use nervure_graph::{Lowering, Packing, View, Work};
use nervure_kernels::quantised::ByteWinograd;
use nervure_kernels::spatial::{Band, Direction, Filters, Slide, Target, Windows};
use nervure_tensor::{DType, Result};

use super::Codes;
use crate::spatial::conv::result_shape;
use crate::spatial::finishing::{Finishing, Summing};
use crate::spatial::{layout, winograd};

/// Convolves the first input with unstrided filters whose zero points are 0, unless the direct way
/// should. The result is channel-last: finished, or else the `i32` sums.
pub fn convolve(
    lowering: &mut Lowering<'_>,
    (codes, slides): (&Codes, &[Slide]),
    (position, filters): (usize, Filters),
    finishing: Option<&Finishing>,
) -> Result<Option<View>> {
    let (image, isa) = (lowering.input(0)?, lowering.isa());
    let (size, Filters { channels, columns, .. }) = ((image.shape()[0], slides), filters);
    if !ByteWinograd::is_quicker(isa, size, filters) {
        return Ok(None);
    }
    let Some(points) = lowering.packed_as(position, Packing::BytePoints)? else { return Ok(None) };
    let source = layout::with_adjacent_channels(lowering, &image)?;
    let kernel = ByteWinograd::new(isa, size, &layout::pixel_strides(&source), filters);
    let count = points.shape()[0];

    let sum = |lowering: &mut Lowering<'_>, band: &Band, earlier: Option<&View>| {
        let (tiles, tile_len) = (band.tiles.len(), kernel.geometry.tile_len());
        let turned = lowering.buffer(DType::I16, &[tiles, tile_len])?;
        let mut inputs = Vec::from_iter([&source].into_iter().chain(earlier).cloned());
        let coding = codes.bind(&mut inputs);
        winograd::turn_samples(lowering, band, &inputs, &turned, move |io, tiles, target| {
            kernel.turn_samples((io.input(0), coding(io)), tiles, target);
        });

        let (size, strides) = ([tiles, count * columns], [0, tile_len as isize / 2]);
        let (sums, products) = (lowering.buffer(DType::I32, &size)?, size[0] * size[1] * channels);
        let windows =
            Windows::new(1, &[Slide::pointwise(tiles)], Direction::Forward, &strides, size[1])?;
        let step = Summing {
            label: format!("byte points {count} of {tiles}×{channels}×{columns}"),
            work: Work::Products(products),
            grid: Grid::of_rows(size, products),
            inputs: &[&turned, &points],
        };
        step.add(lowering, None, &sums, move |io, target| {
            kernel.multiply(&windows, io.input(0), io.input(1), target);
        })?;
        Ok(sums)
    };
    let turn = move |band: &Band, io: &Io<'_>, target: &Target<'_>| {
        kernel.turn_sums(band, io.input(0), target);
    };
    let result = Summing::buffer(lowering, finishing, &result_shape(size.0, slides, columns))?;
    winograd::in_bands(lowering, &kernel.geometry, (finishing, &result), sum, turn)?;
    Ok(Some(result))
}
