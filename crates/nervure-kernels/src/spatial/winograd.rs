//! Winograd convolution: F(2, 3) for signals, and F(2 × 2, 3 × 3) for images.
//!
//! Along an axis, a tile of two outputs takes four multiplications rather than six. The input and
//! the filters are each transformed into four *points*, a GEMM for each point sums over the input
//! channels, and the output transform gives the results. The transforms only add and halve, so it
//! is about as accurate as direct convolution, and a result depends on nothing outside its window.
//! An infinite input may give NaN where direct convolution gives an infinity.

#![allow(unsafe_code)]

use std::ops::Range;

use super::output::{Accumulator, Vector, for_each_vector};
use super::{ConvOutput, Filters, WindowAxis};
use crate::simd::{Hardware, Isa, LANES, Lanes, load, splat, store};

/// A band has at least this many tiles, to repay loading the weights.
const MIN_TILES: usize = 96;

/// The target size in `f32`s of a band's transformed input and output, so that they stay in L2.
const BAND_LEN: usize = 160 << 10;

/// The most weights for each tap of a 1-D filter, so that the transformed filters fit in 1 MiB.
/// Larger ones come from memory, where reading a third more costs a short signal what Winograd
/// saves.
const MAX_SIGNAL_WEIGHTS: usize = 1 << 16;

/// The geometry of a convolution with a stride of 1.
#[derive(Clone, Copy, Debug)]
pub struct Winograd {
    batch: usize,
    /// A 1-D convolution has only this axis.
    vertical: WindowAxis,
    horizontal: Option<WindowAxis>,
    /// The distance between the source's images, and along each axis. Its channels are adjacent.
    strides: [usize; 3],
    channels: usize,
    columns: usize,
}

/// Tiles that are transformed and multiplied together. No other tile writes their pixels.
#[derive(Clone, Debug)]
pub struct Band {
    /// The numbers of the tiles.
    pub tiles: Range<usize>,
    /// The numbers of the output pixels that the tiles write.
    pub pixels: Range<usize>,
}

/// What the GEMMs wrote: a vector of output channels for each point of each tile.
pub(crate) struct Products<'a, T> {
    pub sums: &'a [T],
    pub tile_stride: usize,
    pub point_stride: usize,
}

impl Winograd {
    /// The largest dilation at which the partial tiles at the end waste little enough.
    pub const MAX_DILATION: usize = 8;

    /// The points in a tile, if filters of this shape have enough channels for Winograd to pay.
    pub fn points(shape: &[usize]) -> Option<usize> {
        match *shape {
            [columns, channels, 3] if columns.saturating_mul(channels) > MAX_SIGNAL_WEIGHTS => None,
            [columns, channels, 3] if columns.min(channels) >= 96 => Some(4),
            [columns, channels, 3, 3] if columns.min(channels) >= 32 => Some(16),
            _ => None,
        }
    }

    /// The filter transform: turns one group of filters into a [packed](crate::pack) matrix for
    /// each point.
    pub fn pack(filters: Filters, source: &[f32], packed: &mut [f32]) {
        type Line = [f32; LANES];
        let transform = |[a, b, c]: [Line; 3]| -> [Line; 4] {
            let half = |sign: f32| std::array::from_fn(|i| 0.5 * (a[i] + c[i] + sign * b[i]));
            [a, half(1.0), half(-1.0), c]
        };
        let Filters { in_channels: channels, out_channels: columns, taps, .. } = filters;
        let (lines, count) = (packed.as_chunks_mut().0, columns.div_ceil(LANES) * channels);
        for line in 0..count {
            let (first, channel, mut filters) =
                (line / channels * LANES, line % channels, [[0.0; LANES]; 9]);
            for lane in 0..LANES.min(columns - first) {
                let filter = &source[((first + lane) * channels + channel) * taps..][..taps];
                filters.iter_mut().zip(filter).for_each(|(tap, &weight)| tap[lane] = weight);
            }
            let rows =
                [0, 3, 6].map(|at| transform([filters[at], filters[at + 1], filters[at + 2]]));
            for x in 0..4 {
                if taps == 3 {
                    lines[x * count + line] = rows[0][x];
                    continue;
                }
                for (y, point) in
                    transform([rows[0][x], rows[1][x], rows[2][x]]).into_iter().enumerate()
                {
                    lines[(4 * y + x) * count + line] = point;
                }
            }
        }
    }

    /// Plans for one or two axes. The strides are as for [`super::Windows::resize`].
    pub fn new(batch: usize, axes: &[WindowAxis], strides: &[isize], filters: Filters) -> Self {
        let strides =
            std::array::from_fn(|axis| strides.get(axis).map_or(0, |stride| stride.unsigned_abs()));
        let Filters { in_channels: channels, out_channels: columns, .. } = filters;
        Self {
            batch,
            vertical: axes[0],
            horizontal: axes.get(1).copied(),
            strides,
            channels,
            columns,
        }
    }

    /// The `f32`s in a transformed tile. An extra line keeps tiles out of the same cache sets.
    pub fn tile_len(&self) -> usize {
        self.point_count() * self.channels + LANES
    }

    fn point_count(&self) -> usize {
        if self.horizontal.is_some() { 16 } else { 4 }
    }

    /// The tiles and the pixels across a row.
    fn row(&self) -> [usize; 2] {
        self.horizontal.map_or([1; 2], |horizontal| [tile_count(horizontal), horizontal.output])
    }

    /// The tiles in all of its images.
    pub fn tiles(&self) -> usize {
        self.batch.saturating_mul(tile_count(self.vertical)).saturating_mul(self.row()[0])
    }

    /// Into how many bands the work should be cut, which may be 0.
    pub fn band_count(&self) -> usize {
        self.tiles()
            / (BAND_LEN / (self.point_count() * (self.channels + self.columns))).max(MIN_TILES)
    }

    /// Each tile's image, and the row and the column of its first output.
    #[inline(always)]
    fn places(&self, tiles: Range<usize>) -> impl Iterator<Item = [usize; 3]> {
        let (rows, width) = (tile_count(self.vertical), self.row()[0]);
        let dilations =
            [self.vertical.dilation, self.horizontal.map_or(1, |horizontal| horizontal.dilation)];
        let position = |tile: usize, dilation| {
            if dilation == 1 { 2 * tile } else { 2 * tile - tile % dilation }
        };
        let mut next =
            [tiles.start / width / rows, tiles.start / width % rows, tiles.start % width];
        tiles.map(move |_| {
            let [image, y, x] = next;
            next = match (x + 1 < width, y + 1 < rows) {
                (true, _) => [image, y, x + 1],
                (_, true) => [image, y + 1, 0],
                _ => [image + 1, 0, 0],
            };
            [image, position(y, dilations[0]), position(x, dilations[1])]
        })
    }

    /// Transforms some tiles' input into `[tiles, points, channels]`, [`Self::tile_len`] apart.
    pub fn transform_input(
        &self,
        isa: Isa,
        source: &[f32],
        tiles: Range<usize>,
        target: &mut [f32],
    ) {
        match self.horizontal {
            Some(_) => {
                dispatch!(isa, simd => self.transform_f32_input::<_, 4>(simd, source, tiles, target))
            }
            None => {
                dispatch!(isa, simd => self.transform_f32_input::<_, 1>(simd, source, tiles, target))
            }
        }
    }

    #[inline(always)]
    fn transform_f32_input<S: Hardware, const WIDTH: usize>(
        &self,
        simd: S,
        source: &[f32],
        tiles: Range<usize>,
        target: &mut [f32],
    ) {
        let load = inlined!(|inputs: &[f32]| load(simd, inputs));
        let store = inlined!(|points, target: &mut [f32]| store(points, target));
        self.transform_input_as::<_, _, _, WIDTH>(
            source,
            tiles,
            target,
            splat(simd, 0.0),
            load,
            store,
        );
    }

    /// A tile is `WIDTH` samples across: 4 in an image, and 1 in a signal.
    #[inline(always)]
    pub(crate) fn transform_input_as<A, B, V: Vector, const WIDTH: usize>(
        &self,
        source: &[A],
        tiles: Range<usize>,
        target: &mut [B],
        zeros: V,
        load: impl Fn(&[A]) -> V,
        store: impl Fn(V, &mut [B]),
    ) {
        let horizontal = self.horizontal.unwrap_or(WindowAxis::pointwise(1));
        let Self { vertical, strides, channels, .. } = *self;
        let offset = |axis: WindowAxis, stride: usize, first: usize, i: usize| {
            let at = (first + i * axis.dilation) as i64 - axis.pads[0];
            (0..axis.input as i64).contains(&at).then(|| at as usize * stride)
        };
        for ([image, y, x], target) in
            self.places(tiles).zip(target.chunks_exact_mut(self.tile_len()))
        {
            let mut pixels = [[None; WIDTH]; 4];
            for (i, row) in pixels.iter_mut().enumerate() {
                for (j, pixel) in row.iter_mut().enumerate() {
                    let place = offset(vertical, strides[1], y, i)
                        .zip(offset(horizontal, strides[2], x, j));
                    *pixel = place
                        .map(|(y, x)| source[image * strides[0] + y + x..][..channels].as_ptr());
                }
            }
            let target = target[..4 * WIDTH * channels].as_mut_ptr();
            for_each_vector(
                channels,
                inlined!(|channel, len| {
                    let mut rows = [[zeros; WIDTH]; 4];
                    for (row, pixels) in rows.iter_mut().zip(&pixels) {
                        for (samples, pixel) in row.iter_mut().zip(pixels) {
                            if let Some(pixel) = pixel {
                                // SAFETY: the pixel was sliced to all of its channels.
                                *samples = load(unsafe {
                                    std::slice::from_raw_parts(pixel.add(channel), len)
                                });
                            }
                        }
                        if let Some(row) = row.as_mut_array() {
                            *row = input_transform(*row);
                        }
                    }
                    #[expect(clippy::needless_range_loop, reason = "it is a column of the rows")]
                    for j in 0..WIDTH {
                        let points =
                            input_transform([rows[0][j], rows[1][j], rows[2][j], rows[3][j]]);
                        for (i, point) in points.into_iter().enumerate() {
                            let at = (i * WIDTH + j) * channels + channel;
                            // SAFETY: the target was sliced to all of the tile's points.
                            store(point, unsafe {
                                std::slice::from_raw_parts_mut(target.add(at), len)
                            });
                        }
                    }
                }),
            );
        }
    }

    /// Transforms a band's `[points, tiles, columns]` GEMM results into outputs. The target covers
    /// only that band.
    pub fn transform_output(&self, isa: Isa, band: &Band, sums: &[f32], target: &ConvOutput<'_>) {
        let point_stride = band.tiles.len() * self.columns;
        let sums = Products { sums, tile_stride: self.columns, point_stride };
        match self.horizontal {
            Some(_) => {
                dispatch!(isa, simd => self.transform_output_as::<_, Lanes<_>, 4>(simd, band, sums, |x| x, target))
            }
            None => {
                dispatch!(isa, simd => self.transform_output_as::<_, Lanes<_>, 1>(simd, band, sums, |x| x, target))
            }
        }
    }

    /// `scale` is applied to each output before the epilogue.
    #[inline(always)]
    pub(crate) fn transform_output_as<S: Hardware, V: Accumulator<S>, const WIDTH: usize>(
        &self,
        simd: S,
        band: &Band,
        Products { sums, tile_stride, point_stride }: Products<'_, V::Lane>,
        scale: impl Fn(V) -> V,
        target: &ConvOutput<'_>,
    ) {
        let horizontal = self.horizontal.unwrap_or(WindowAxis::pointwise(1));
        let (Self { vertical, columns, .. }, wanted) = (*self, target.pixels());
        assert_eq!((target.size, target.channels.len()), ([band.pixels.len(), columns], columns));
        assert_eq!(sums.len(), self.point_count() * band.tiles.len() * columns);
        for (tile, [image, y, x]) in self.places(band.tiles.clone()).enumerate() {
            let mut offsets = [None; 4];
            for (i, offset) in offsets.iter_mut().enumerate() {
                let (y, x) = (y + i / 2 * vertical.dilation, x + i % 2 * horizontal.dilation);
                let pixel = ((image * vertical.output + y) * horizontal.output + x)
                    .wrapping_sub(band.pixels.start);
                *offset = (y < vertical.output && x < horizontal.output && wanted.contains(&pixel))
                    .then(|| pixel * columns);
            }
            if offsets == [None; 4] {
                continue;
            }
            let sums = &sums[tile * tile_stride..][..(4 * WIDTH - 1) * point_stride + columns];
            for_each_vector(
                columns,
                inlined!(|column, len| {
                    let first = &sums[column..];
                    let (mut rows, first) =
                        ([[V::load(simd, &first[..len]); 2]; 4], first.as_ptr());
                    for (i, row) in rows.iter_mut().enumerate() {
                        let mut points = [row[0]; 4];
                        for (j, point) in points.iter_mut().enumerate().take(WIDTH) {
                            // SAFETY: the tile was sliced to every column of its last point.
                            *point = V::load(simd, unsafe {
                                std::slice::from_raw_parts(
                                    first.add((i * WIDTH + j) * point_stride),
                                    len,
                                )
                            });
                        }
                        *row = if WIDTH == 4 { output_transform(points) } else { [points[0]; 2] };
                    }
                    let [a, c] = output_transform([rows[0][0], rows[1][0], rows[2][0], rows[3][0]]);
                    let [b, d] = output_transform([rows[0][1], rows[1][1], rows[2][1], rows[3][1]]);
                    let (a, b, c, d) = (scale(a), scale(b), scale(c), scale(d));
                    let channels = column..column + len;
                    // SAFETY: the pixels are the target's, which has every channel.
                    unsafe {
                        match offsets {
                            [Some(p), Some(q), Some(r), Some(s)] if WIDTH == 4 => {
                                V::write([a, b, c, d], channels, &[p, q, r, s], target)
                            }
                            [Some(p), None, Some(r), None] => {
                                V::write([a, c], channels, &[p, r], target)
                            }
                            _ => {
                                for (result, offset) in [a, b, c, d].into_iter().zip(offsets) {
                                    if let Some(offset) = offset {
                                        V::write([result], channels.clone(), &[offset], target);
                                    }
                                }
                            }
                        }
                    }
                }),
            );
        }
    }
}

/// A tile's two results lie a dilation apart, so that they share their taps.
fn tile_count(WindowAxis { output, dilation, .. }: WindowAxis) -> usize {
    output / (2 * dilation) * dilation + (output % (2 * dilation)).min(dilation)
}

#[inline(always)]
fn input_transform<V: Vector>([a, b, c, d]: [V; 4]) -> [V; 4] {
    [a - c, b + c, c - b, b - d]
}

#[inline(always)]
fn output_transform<V: Vector>([a, b, c, d]: [V; 4]) -> [V; 2] {
    [a + b + c, b - c - d]
}
