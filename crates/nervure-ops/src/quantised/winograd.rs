//! Int8 convolution by Winograd's algorithm, on CPUs where that is quicker. The results are the
//! same.

use nervure_exec::{Io, Needs, Partition, Shapes};
use nervure_graph::{Lowering, View, Work};
use nervure_kernels::quantised::Int8Winograd;
use nervure_kernels::spatial::{Band, ConvOutput, Direction, Filters, WindowAxis, Windows};
use nervure_tensor::{DType, Result};

use crate::Packing;
use crate::emit::epilogue::{AccumulatingStep, FusedEpilogue, result_buffer};
use crate::emit::{LoweringExt, QuantParams, layout};
use crate::spatial::window::SlidingWindow;
use crate::spatial::winograd::{self, Tiling};

/// Convolves the first input with unstrided filters whose zero points are 0, or returns `None` if
/// direct convolution is better. The result is channel-last. Without an epilogue, it holds the
/// `i32` accumulators.
pub fn convolve(
    lowering: &mut Lowering<'_>,
    (params, sliding): (&QuantParams, &SlidingWindow),
    (position, filters): (usize, Filters),
    epilogue: Option<&FusedEpilogue>,
) -> Result<Option<View>> {
    let (image, isa) = (lowering.input(0)?, lowering.isa());
    if image.dims().iter().any(|size| size.known().is_none()) {
        return Ok(None);
    }
    let window_axes = sliding.window_axes(&image.shape()[2..])?;
    let batch = image.shape()[0];
    let Filters { in_channels: channels, out_channels: columns, .. } = filters;
    if !Int8Winograd::is_faster(isa, batch, &window_axes, filters) {
        return Ok(None);
    }
    let Some(points) = lowering.packed_as(position, Packing::Int8Winograd)? else {
        return Ok(None);
    };
    let source = layout::with_adjacent_channels(lowering, &image)?;
    let strides =
        Vec::from_iter(source.strides()[..=window_axes.len()].iter().map(|stride| stride.abs()));
    let kernel = Int8Winograd::new(isa, batch, &window_axes, &strides, filters);
    let count = points.shape()[0];
    let sum = |lowering: &mut Lowering<'_>, band: &Tiling, earlier: Option<&View>| {
        let (tiles, tile_len) = (band.tiles.pin(), kernel.geometry.tile_len());
        let mut inputs = Vec::from_iter([&source].into_iter().chain(earlier).cloned());
        let quantisation = params.bind(&mut inputs);
        let transform = move |_: &_, io: &Io<'_>, tiles, target: &mut _| {
            kernel.transform_input(io.input(0), quantisation(io), tiles, target);
        };
        let transformed =
            winograd::transform_input(lowering, band, &inputs, DType::I16, transform)?;
        let (size, strides) = ([tiles, count * columns], [0, tile_len as isize / 2]);
        let (sums, multiply_adds) =
            (lowering.buffer(DType::I32, &size)?, size[0] * size[1] * channels);
        let resize = move |_: &Shapes<'_>, _| {
            let mut windows = Windows::default();
            let axes = [WindowAxis::pointwise(tiles)];
            windows.resize(1, &axes, Direction::Forward, &strides, size[1])?;
            let needs = Needs::divided(
                Work::Products(multiply_adds),
                Partition::of_rows(size, multiply_adds),
            );
            Ok((windows, needs))
        };
        let label = format!("int8 winograd gemm {count} of {tiles}×{channels}×{columns}");
        let step = AccumulatingStep { label, inputs: &[&transformed, &points], sizes: &[], resize };
        step.add(lowering, None, &sums, move |windows, io, target| {
            kernel.multiply(windows, io.input(0), io.input(1), target);
        })?;
        Ok(sums)
    };
    let transform_output = move |(_, band): &(_, Band), io: &Io<'_>, target: &ConvOutput<'_>| {
        kernel.transform_output(band, io.input(0), target)
    };
    let result = result_buffer(lowering, epilogue, &sliding.result(&image, columns)?)?;
    let bands = Tiling::bands(&source, sliding.clone(), filters)?;
    winograd::in_bands(lowering, bands, (epilogue, &result), sum, transform_output)?;
    Ok(Some(result))
}
