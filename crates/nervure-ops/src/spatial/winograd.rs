//! Convolution by Winograd's algorithm. Each band of the image takes three steps: the input
//! transform, a batch of GEMMs, and the output transform.

use std::ops::Range;

use bytemuck::Pod;
use nervure_exec::{Io, Needs, Shapes, Size, sizes};
use nervure_graph::{Lowering, View};
use nervure_kernels::gemm::Layout;
use nervure_kernels::spatial::{Band, ConvOutput, Filters, Winograd};
use nervure_tensor::{DType, Result};

use super::window::{OutputAxis, SlidingWindow};
use crate::emit::epilogue::{AccumulatingStep, FusedEpilogue};
use crate::emit::{self, LoweringExt, Weights};
use crate::rules::PerAxis;

/// An image that would need more bands than this gets larger bands instead.
const MAX_BANDS: usize = 256;

/// The cost of transforming one number, in multiply-adds.
const TRANSFORM_COST: usize = 6;

/// One band of a convolution, and what its steps are resized from.
#[derive(Clone)]
pub struct Tiling {
    sliding: SlidingWindow,
    filters: Filters,
    /// The source's batch and axes, their strides, and then the ends of the tiles and of the pixels.
    pub sizes: Vec<Size>,
    pub tiles: Size,
    pixels: [Size; 2],
}

impl Tiling {
    /// Cuts a channel-last source into bands of about equal size. Their number is chosen for the
    /// sizes that the plan is being compiled with.
    pub fn bands(source: &View, sliding: SlidingWindow, filters: Filters) -> Result<Vec<Self>> {
        let dims = &source.dims()[..source.rank() - 1];
        let strides = &source.open_strides()[..source.rank() - 1];
        // A strip is the rows that interleaved tiles share.
        let count = |(axis, OutputAxis { size, .. })| {
            let dilation = sliding.window.dilations.get(axis).copied().unwrap_or(1);
            let whole = size.over(2 * dilation);
            let tiles = &whole * dilation + (&size - whole * (2 * dilation)).at_most(dilation);
            [tiles, size, dilation.into()]
        };
        let mut axes = sliding.axes(&dims[1..])?.into_iter().enumerate().map(count);
        let [[rows, height, dilation], [row_tiles, width, _]] =
            [(); 2].map(|()| axes.next().unwrap_or([Size::ONE; 3]));
        let per_image = height.over_rounding_up(&dilation * 2);
        let strips = &per_image * &dims[0];
        let sizes = [dims, strides].concat();
        let whole = Self { sliding, filters, sizes, tiles: Size::ZERO, pixels: [Size::ZERO; 2] };
        let count =
            whole.example()?.band_count().min(strips.example() as usize).clamp(1, MAX_BANDS);
        let start = |band: usize| {
            let strip = (&strips * band).over(count);
            let image = if band == count { dims[0].clone() } else { strip.over(&per_image) };
            let row = (strip - &image * &per_image) * &dilation;
            [(&image * &rows + &row) * &row_tiles, (image * &height + row * 2) * &width]
        };
        let band = |band: usize| {
            let [tile, pixel] = if band == 0 { [Size::ZERO; 2] } else { start(band) };
            let [next_tile, next_pixel] = start(band + 1);
            let ends = [&tile, &next_tile, &pixel, &next_pixel].map(Size::clone);
            let sizes = [&whole.sizes[..], &ends].concat();
            Self { sizes, tiles: next_tile - tile, pixels: [pixel, next_pixel], ..whole.clone() }
        };
        Ok((0..count).map(band).collect())
    }

    fn example(&self) -> Result<Winograd> {
        self.geometry(self.sizes.iter().map(Size::example))
    }

    fn geometry(&self, mut sizes: impl Iterator<Item = i64>) -> Result<Winograd> {
        let rank = self.sliding.kernel.len() + 1;
        let shape = PerAxis::from_iter(sizes.by_ref().take(rank).map(|size| size as usize));
        let strides = PerAxis::from_iter(sizes.take(shape.len()).map(|stride| stride as isize));
        Ok(Winograd::new(shape[0], &self.sliding.window_axes(&shape[1..])?, &strides, self.filters))
    }

    /// The geometry and the band, for a step that has asked for [`Self::sizes`].
    fn at(&self, shapes: &Shapes<'_>) -> Result<(Winograd, Band)> {
        let [tile, next_tile, pixel, next_pixel] =
            std::array::from_fn(|end| shapes.size(self.sizes.len() - 4 + end) as usize);
        let band = Band { tiles: tile..next_tile, pixels: pixel..next_pixel };
        Ok((self.geometry(shapes.sizes())?, band))
    }
}

/// Convolves a channel-last source with `[points, panels, channels, 16]` weights, into `result`.
pub fn convolve(
    lowering: &mut Lowering<'_>,
    (source, sliding): (&View, SlidingWindow),
    (packed, filters): (&View, Filters),
    epilogue: &FusedEpilogue,
    result: &View,
) -> Result<()> {
    let Filters { in_channels: channels, out_channels: columns, .. } = filters;
    let isa = lowering.isa();
    let &[points, panels, k, width] = packed.shape() else {
        unreachable!("packing gives four axes")
    };
    let view = lowering.reshape(packed, &[points, panels * k, width])?;
    let weights = Weights { view, layout: Layout::Packed, k: k.into(), columns: columns.into() };
    let sum = |lowering: &mut Lowering<'_>, band: &Tiling, earlier: Option<&View>| {
        let inputs = [source].into_iter().chain(earlier);
        let transform = move |winograd: &Winograd, io: &Io<'_>, tiles, target: &mut _| {
            winograd.transform_input(isa, io.input(0), tiles, target);
        };
        let transformed = transform_input(lowering, band, inputs, DType::F32, transform)?;
        let samples = transformed.sliced(1, 0, points * channels, 1);
        let samples = lowering.reshape(&samples, &sizes![&band.tiles, points, channels])?;
        emit::gemm(lowering, &samples.swapped(0, 1), &weights, None, None)
    };
    let transform_output =
        move |(winograd, band): &(Winograd, Band), io: &Io<'_>, target: &ConvOutput<'_>| {
            winograd.transform_output(isa, band, io.input(0), target);
        };
    let bands = Tiling::bands(source, sliding, filters)?;
    in_bands(lowering, bands, (Some(epilogue), result), sum, transform_output)
}

/// Adds the step that writes a band's transformed input, which has a row for each tile.
pub fn transform_input<'v, T: Pod>(
    lowering: &mut Lowering<'_>,
    band: &Tiling,
    inputs: impl IntoIterator<Item = &'v View>,
    dtype: DType,
    kernel: impl Fn(&Winograd, &Io<'_>, Range<usize>, &mut [T]) + Send + Sync + 'static,
) -> Result<View> {
    let (tiling, len) = (band.clone(), band.example()?.tile_len());
    let transformed = lowering.buffer(dtype, &sizes![&band.tiles, len])?;
    let inputs = Vec::from_iter(inputs.into_iter().cloned());
    let resize = move |shapes: &Shapes<'_>, _| {
        let needs = Needs::of_rows(shapes, len, TRANSFORM_COST * shapes.output(0).elements());
        Ok((tiling.at(shapes)?, needs))
    };
    let outputs = [&transformed];
    lowering.open_step(
        "winograd input",
        &inputs,
        outputs,
        &band.sizes,
        resize,
        move |state, io| {
            let (winograd, band) = state;
            let (block, first) = (io.block(), band.tiles.start);
            let tiles = first + block.rows().start..first + block.rows().end;
            kernel(winograd, io, tiles, block.into_slice());
            Ok(())
        },
    );
    Ok(transformed)
}

/// For each band, calls `sum` to add the input transform and the GEMMs, and then adds a step that
/// runs `transform_output`.
///
/// `sum` is given the previous band's sums, and should make its first step depend on them. The band
/// can then reuse the previous one's memory, which is still in the cache.
pub fn in_bands(
    lowering: &mut Lowering<'_>,
    bands: Vec<Tiling>,
    (epilogue, result): (Option<&FusedEpilogue>, &View),
    sum: impl Fn(&mut Lowering<'_>, &Tiling, Option<&View>) -> Result<View>,
    transform_output: impl Fn(&(Winograd, Band), &Io<'_>, &ConvOutput<'_>)
    + Copy
    + Send
    + Sync
    + 'static,
) -> Result<()> {
    let (columns, mut earlier) = (result.dims()[result.rank() - 1].pin(), None);
    let matrix = sizes![result.count().over(columns), columns];
    for band in bands {
        let sums = sum(lowering, &band, earlier.as_ref())?;
        let mut part = |view: &View| -> Result<View> {
            let [start, end] = &band.pixels;
            Ok(lowering.reshape(view, &matrix)?.cut(0, start, end - start, 1))
        };
        let (target, mut epilogue) = (part(result)?, epilogue.cloned());
        if let Some(FusedEpilogue { residual: Some(residual), .. }) = &mut epilogue {
            *residual = part(residual)?;
        }
        let sizes = &band.sizes.clone();
        let resize = move |shapes: &Shapes<'_>, _| {
            let needs =
                Needs::of_rows(shapes, columns, TRANSFORM_COST * shapes.input(0).elements());
            Ok((band.at(shapes)?, needs))
        };
        let label = "winograd output".into();
        let step = AccumulatingStep { label, inputs: &[&sums], sizes, resize };
        step.add(lowering, epilogue.as_ref(), &target, transform_output)?;
        earlier = Some(sums);
    }
    Ok(())
}
