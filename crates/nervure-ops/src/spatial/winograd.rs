//! Convolution in Winograd's way: three steps for each band of the image.

use std::ops::Range;

use bytemuck::Pod;
use nervure_exec::{Io, Needs, Shapes, Size, sizes};
use nervure_graph::{Lowering, View};
use nervure_kernels::gemm::Layout;
use nervure_kernels::spatial::{Band, ConvOutput, Filters, Winograd};
use nervure_tensor::{DType, Result};

use super::window::Sliding;
use crate::emit::epilogue::{Finishing, Summing};
use crate::emit::{self, Kernels, Weights};
use crate::rules::PerAxis;

/// Past this many, bands grow instead.
const MOST_BANDS: usize = 256;

/// What turning one number counts as, in multiply-adds.
const TURNING: usize = 6;

/// One band of a convolution, and what its steps are resized from.
#[derive(Clone)]
pub struct Tiling {
    sliding: Sliding,
    filters: Filters,
    /// The source's batch and axes, their strides, and then the ends of the tiles and of the pixels.
    pub sizes: Vec<Size>,
    pub tiles: Size,
    pixels: [Size; 2],
}

impl Tiling {
    /// Cuts a channel-last source into bands of about equal size. Their number suits the sizes in hand.
    pub fn bands(source: &View, sliding: Sliding, filters: Filters) -> Result<Vec<Self>> {
        let (dims, strides) =
            (&source.dims()[..source.rank() - 1], &source.open_strides()[..source.rank() - 1]);
        // A strip is the rows that interleaved tiles share.
        let count = |(axis, (size, _)): (usize, (Size, _))| {
            let dilation = sliding.window.dilations.get(axis).copied().unwrap_or(1);
            let whole = size.over(2 * dilation);
            [
                &whole * dilation + (&size - whole * (2 * dilation)).at_most(dilation),
                size,
                dilation.into(),
            ]
        };
        let mut axes = sliding.axes(&dims[1..])?.into_iter().enumerate().map(count);
        let [[rows, height, dilation], [row_tiles, width, _]] =
            [(); 2].map(|()| axes.next().unwrap_or([Size::ONE; 3]));
        let per_image = height.over_rounding_up(&dilation * 2);
        let strips = &per_image * &dims[0];
        let whole = Self {
            sliding,
            filters,
            sizes: [dims, strides].concat(),
            tiles: Size::ZERO,
            pixels: [Size::ZERO; 2],
        };
        let count =
            whole.example()?.band_count().min(strips.example() as usize).clamp(1, MOST_BANDS);
        let start = |band: usize| {
            let strip = (&strips * band).over(count);
            let image = if band == count { dims[0].clone() } else { strip.over(&per_image) };
            let row = (strip - &image * &per_image) * &dilation;
            [(&image * &rows + &row) * &row_tiles, (image * &height + row * 2) * &width]
        };
        let band = |band: usize| {
            let ([tile, pixel], [next_tile, next_pixel]) =
                (if band == 0 { [Size::ZERO; 2] } else { start(band) }, start(band + 1));
            let sizes = [
                &whole.sizes[..],
                &[tile.clone(), next_tile.clone(), pixel.clone(), next_pixel.clone()],
            ]
            .concat();
            Self { sizes, tiles: next_tile - tile, pixels: [pixel, next_pixel], ..whole.clone() }
        };
        Ok((0..count).map(band).collect())
    }

    fn example(&self) -> Result<Winograd> {
        self.geometry(self.sizes.iter().map(Size::example))
    }

    fn geometry(&self, mut sizes: impl Iterator<Item = i64>) -> Result<Winograd> {
        let shape = PerAxis::from_iter(
            sizes.by_ref().take(self.sliding.kernel.len() + 1).map(|size| size as usize),
        );
        let strides = PerAxis::from_iter(sizes.take(shape.len()).map(|stride| stride as isize));
        Ok(Winograd::new(shape[0], &self.sliding.slides(&shape[1..])?, &strides, self.filters))
    }

    /// The geometry and the band, for a step that has asked for [`Self::sizes`].
    fn at(&self, shapes: &Shapes<'_>) -> Result<(Winograd, Band)> {
        let [tile, next_tile, pixel, next_pixel] =
            std::array::from_fn(|end| shapes.size(self.sizes.len() - 4 + end) as usize);
        Ok((
            self.geometry(shapes.sizes())?,
            Band { tiles: tile..next_tile, pixels: pixel..next_pixel },
        ))
    }
}

/// Convolves a channel-last source with `[points, panels, channels, 16]` weights, into `result`.
pub fn convolve(
    lowering: &mut Lowering<'_>,
    (source, sliding): (&View, Sliding),
    (packed, filters): (&View, Filters),
    finishing: &Finishing,
    result: &View,
) -> Result<()> {
    let (Filters { in_channels: channels, out_channels: columns, .. }, isa) =
        (filters, lowering.isa());
    let &[points, panels, depth, width] = packed.shape() else {
        unreachable!("packing gives four axes")
    };
    let view = lowering.reshape(packed, &[points, panels * depth, width])?;
    let weights =
        Weights { view, layout: Layout::Packed, depth: depth.into(), columns: columns.into() };
    let sum = |lowering: &mut Lowering<'_>, band: &Tiling, earlier: Option<&View>| {
        let inputs = [source].into_iter().chain(earlier);
        let turned = transform_input(
            lowering,
            band,
            inputs,
            DType::F32,
            move |winograd, io, tiles, target| {
                winograd.transform_input(isa, io.input(0), tiles, target);
            },
        )?;
        let samples = lowering.reshape(
            &turned.sliced(1, 0, points * channels, 1),
            &sizes![&band.tiles, points, channels],
        )?;
        emit::gemm(lowering, &samples.swapped(0, 1), &weights, None, None)
    };
    let turn = move |(winograd, band): &(Winograd, Band), io: &Io<'_>, target: &ConvOutput<'_>| {
        winograd.transform_output(isa, band, io.input(0), target);
    };
    in_bands(
        lowering,
        Tiling::bands(source, sliding, filters)?,
        (Some(finishing), result),
        sum,
        turn,
    )
}

/// Adds the step that writes a band's turned samples, which have a row for each tile.
pub fn transform_input<'v, T: Pod>(
    lowering: &mut Lowering<'_>,
    band: &Tiling,
    inputs: impl IntoIterator<Item = &'v View>,
    dtype: DType,
    kernel: impl Fn(&Winograd, &Io<'_>, Range<usize>, &mut [T]) + Send + Sync + 'static,
) -> Result<View> {
    let (own, len) = (band.clone(), band.example()?.tile_len());
    let (turned, inputs) = (
        lowering.buffer(dtype, &sizes![&band.tiles, len])?,
        Vec::from_iter(inputs.into_iter().cloned()),
    );
    let resize = move |shapes: &Shapes<'_>, _| {
        Ok((own.at(shapes)?, Needs::of_rows(shapes, len, TURNING * shapes.output(0).elements())))
    };
    lowering.open_step(
        "turn samples",
        &inputs,
        [&turned],
        &band.sizes,
        resize,
        move |(winograd, band), io| {
            let (block, first) = (io.block(), band.tiles.start);
            kernel(
                winograd,
                io,
                first + block.rows().start..first + block.rows().end,
                block.into_slice(),
            );
            Ok(())
        },
    );
    Ok(turned)
}

/// Has `sum` add the steps that sum each band's points, and adds one in which `turn` makes results.
///
/// `sum` should wait for the sums of the band before, which it is given. It can then have that band's
/// memory, which is still in the cache.
pub fn in_bands(
    lowering: &mut Lowering<'_>,
    bands: Vec<Tiling>,
    (finishing, result): (Option<&Finishing>, &View),
    sum: impl Fn(&mut Lowering<'_>, &Tiling, Option<&View>) -> Result<View>,
    turn: impl Fn(&(Winograd, Band), &Io<'_>, &ConvOutput<'_>) + Copy + Send + Sync + 'static,
) -> Result<()> {
    let (columns, mut earlier) = (result.dims()[result.rank() - 1].pin(), None);
    let matrix = sizes![result.count().over(columns), columns];
    for band in bands {
        let sums = sum(lowering, &band, earlier.as_ref())?;
        let mut part = |view: &View| -> Result<View> {
            let [start, end] = &band.pixels;
            Ok(lowering.reshape(view, &matrix)?.cut(0, start, end - start, 1))
        };
        let (target, mut finishing) = (part(result)?, finishing.cloned());
        if let Some(Finishing { residual: Some(residual), .. }) = &mut finishing {
            *residual = part(residual)?;
        }
        let sizes = &band.sizes.clone();
        let resize = move |shapes: &Shapes<'_>, _| {
            Ok((
                band.at(shapes)?,
                Needs::of_rows(shapes, columns, TURNING * shapes.input(0).elements()),
            ))
        };
        Summing { label: "turn sums".into(), inputs: &[&sums], sizes, resize }.add(
            lowering,
            finishing.as_ref(),
            &target,
            turn,
        )?;
        earlier = Some(sums);
    }
    Ok(())
}
