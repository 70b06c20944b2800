//! Convolution of bytes in Winograd's way, on the CPUs where that is quicker. The sums are the same.

use nervure_exec::{Io, Needs, Partition, Shapes};
use nervure_graph::{Lowering, View, Work};
use nervure_kernels::quantised::Int8Winograd;
use nervure_kernels::spatial::{Band, ConvOutput, Direction, Filters, WindowAxis, Windows};
use nervure_tensor::{DType, Result};

use crate::Packing;
use crate::emit::epilogue::{Finishing, Summing, sums_buffer};
use crate::emit::{Codes, Kernels, layout};
use crate::spatial::window::Sliding;
use crate::spatial::winograd::{self, Tiling};

/// Convolves the first input with unstrided filters whose zero points are 0, unless the direct way
/// should. The result is channel-last: finished, or else the `i32` sums.
pub fn convolve(
    lowering: &mut Lowering<'_>,
    (codes, sliding): (&Codes, &Sliding),
    (position, filters): (usize, Filters),
    finishing: Option<&Finishing>,
) -> Result<Option<View>> {
    let (image, isa) = (lowering.input(0)?, lowering.isa());
    if image.dims().iter().any(|size| size.known().is_none()) {
        return Ok(None);
    }
    let slides = sliding.slides(&image.shape()[2..])?;
    let (batch, Filters { in_channels: channels, out_channels: columns, .. }) =
        (image.shape()[0], filters);
    if !Int8Winograd::is_faster(isa, batch, &slides, filters) {
        return Ok(None);
    }
    let Some(points) = lowering.packed_as(position, Packing::Int8Winograd)? else {
        return Ok(None);
    };
    let source = layout::with_adjacent_channels(lowering, &image)?;
    let strides =
        Vec::from_iter(source.strides()[..=slides.len()].iter().map(|stride| stride.abs()));
    let (kernel, count) =
        (Int8Winograd::new(isa, batch, &slides, &strides, filters), points.shape()[0]);
    let sum = |lowering: &mut Lowering<'_>, band: &Tiling, earlier: Option<&View>| {
        let (tiles, tile_len) = (band.tiles.pin(), kernel.geometry.tile_len());
        let mut inputs = Vec::from_iter([&source].into_iter().chain(earlier).cloned());
        let coding = codes.bind(&mut inputs);
        let turned = winograd::transform_input(
            lowering,
            band,
            &inputs,
            DType::I16,
            move |_, io, tiles, target| {
                kernel.transform_input(io.input(0), coding(io), tiles, target);
            },
        )?;
        let (size, strides) = ([tiles, count * columns], [0, tile_len as isize / 2]);
        let (sums, products) = (lowering.buffer(DType::I32, &size)?, size[0] * size[1] * channels);
        let resize = move |_: &Shapes<'_>, _| {
            let mut windows = Windows::default();
            windows.resize(
                1,
                &[WindowAxis::pointwise(tiles)],
                Direction::Forward,
                &strides,
                size[1],
            )?;
            Ok((
                windows,
                Needs::divided(Work::Products(products), Partition::of_rows(size, products)),
            ))
        };
        let label = format!("byte points {count} of {tiles}×{channels}×{columns}");
        Summing { label, inputs: &[&turned, &points], sizes: &[], resize }.add(
            lowering,
            None,
            &sums,
            move |windows, io, target| {
                kernel.multiply(windows, io.input(0), io.input(1), target);
            },
        )?;
        Ok(sums)
    };
    let turn = move |(_, band): &(_, Band), io: &Io<'_>, target: &ConvOutput<'_>| {
        kernel.transform_output(band, io.input(0), target)
    };
    let result = sums_buffer(lowering, finishing, &sliding.result(&image, columns)?)?;
    winograd::in_bands(
        lowering,
        Tiling::bands(&source, sliding.clone(), filters)?,
        (finishing, &result),
        sum,
        turn,
    )?;
    Ok(Some(result))
}
