//! Winograd's convolution, for three taps along each of one or two axes.
//!
//! A tile of two results along an axis takes four products rather than six. Samples and filters are
//! each turned into four *points*, a matrix product sums each point over the channels, and the sums are
//! turned back. Only adding and halving are needed, so it is about as exact as the direct way, and a
//! result depends on nothing outside its own window. An infinite sample may give NaN instead.

#![allow(unsafe_code)]

mod numbers;

use std::ops::Range;

use self::numbers::{Floats, Vector};
pub(crate) use self::numbers::{Samples, Sums};
use super::output::for_each_vector;
use super::{ConvOutput, Filters, WindowAxis};
use crate::simd::isa::{Isa, dispatch};
use crate::simd::lanes::LANES;

/// A band has at least this many tiles, to repay loading the weights.
const FEWEST_TILES: usize = 96;

/// The floats that a band's points and their sums should come to, so as to stay in the L2 cache.
const BAND_LEN: usize = 160 << 10;

/// The most weights in a tap of a signal's filters. Their points then fit in 1 MiB. Any more would come
/// from memory, where a third more to read costs a short signal what the fewer products save.
const MOST_SIGNAL_WEIGHTS: usize = 1 << 16;

/// The geometry of a convolution with a stride of 1.
#[derive(Clone, Copy, Debug)]
pub struct Winograd {
    batch: usize,
    /// A signal has only the first.
    down: WindowAxis,
    across: Option<WindowAxis>,
    /// The distance between the source's images, and along each axis. Its channels are adjacent.
    strides: [usize; 3],
    channels: usize,
    columns: usize,
}

/// Some tiles, which are all that write some adjacent pixels.
#[derive(Clone, Debug)]
pub struct Band {
    /// Their numbers.
    pub tiles: Range<usize>,
    /// Those of the pixels.
    pub pixels: Range<usize>,
}

impl Winograd {
    /// The most dilation at which few enough tiles hang over the end.
    pub const MAX_DILATION: usize = 8;

    /// The points in a tile, if filters of this shape have enough channels to repay the turning.
    pub fn points(shape: &[usize]) -> Option<usize> {
        match *shape {
            [columns, channels, 3] if columns.saturating_mul(channels) > MOST_SIGNAL_WEIGHTS => {
                None
            }
            [columns, channels, 3] if columns.min(channels) >= 96 => Some(4),
            [columns, channels, 3, 3] if columns.min(channels) >= 32 => Some(16),
            _ => None,
        }
    }

    /// Turns one group of filters into a [packed](crate::pack) matrix for each point.
    pub fn pack(filters: Filters, source: &[f32], packed: &mut [f32]) {
        type Line = [f32; LANES];
        let turn = |[a, b, c]: [Line; 3]| -> [Line; 4] {
            let half = |sign: f32| std::array::from_fn(|i| 0.5 * (a[i] + c[i] + sign * b[i]));
            [a, half(1.0), half(-1.0), c]
        };
        let Filters { in_channels: channels, out_channels: columns, taps, .. } = filters;
        let (lines, count) = (packed.as_chunks_mut().0, columns.div_ceil(LANES) * channels);
        for line in 0..count {
            let (first, channel, mut own) =
                (line / channels * LANES, line % channels, [[0.0; LANES]; 9]);
            for lane in 0..LANES.min(columns - first) {
                let filter = &source[((first + lane) * channels + channel) * taps..][..taps];
                own.iter_mut().zip(filter).for_each(|(tap, &weight)| tap[lane] = weight);
            }
            let rows = [0, 3, 6].map(|at| turn([own[at], own[at + 1], own[at + 2]]));
            for x in 0..4 {
                if taps == 3 {
                    lines[x * count + line] = rows[0][x];
                    continue;
                }
                for (y, point) in turn([rows[0][x], rows[1][x], rows[2][x]]).into_iter().enumerate()
                {
                    lines[(4 * y + x) * count + line] = point;
                }
            }
        }
    }

    /// For one or two slides. The strides are as for [`super::Windows::resize`].
    pub fn new(batch: usize, slides: &[WindowAxis], strides: &[isize], filters: Filters) -> Self {
        let strides =
            std::array::from_fn(|axis| strides.get(axis).map_or(0, |own| own.unsigned_abs()));
        let Filters { in_channels: channels, out_channels: columns, .. } = filters;
        Self { batch, down: slides[0], across: slides.get(1).copied(), strides, channels, columns }
    }

    /// The floats that a tile's points take. An odd line keeps tiles from sharing a set of the cache.
    pub fn tile_len(&self) -> usize {
        self.point_count() * self.channels + LANES
    }

    fn point_count(&self) -> usize {
        if self.across.is_some() { 16 } else { 4 }
    }

    /// The tiles and the pixels across a row.
    fn row(&self) -> [usize; 2] {
        self.across.map_or([1; 2], |across| [tile_count(across), across.output])
    }

    /// The tiles in all of its images.
    pub fn tiles(&self) -> usize {
        self.batch.saturating_mul(tile_count(self.down)).saturating_mul(self.row()[0])
    }

    /// Into how many bands the work should be cut, which may be 0.
    pub fn band_count(&self) -> usize {
        self.tiles()
            / (BAND_LEN / (self.point_count() * (self.channels + self.columns))).max(FEWEST_TILES)
    }

    /// Some tiles' images, and the positions of their first results.
    #[inline(always)]
    fn places(&self, tiles: Range<usize>) -> impl Iterator<Item = [usize; 3]> {
        let (rows, width) = (tile_count(self.down), self.row()[0]);
        let dilations = [self.down.dilation, self.across.map_or(1, |across| across.dilation)];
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

    /// Turns the samples of some tiles into `[tiles, points, channels]`, each [`Self::tile_len`] long.
    pub fn transform_input(
        &self,
        isa: Isa,
        source: &[f32],
        tiles: Range<usize>,
        target: &mut [f32],
    ) {
        match self.across {
            Some(_) => {
                dispatch!(isa, simd => self.samples::<_, 4>(Floats(simd), source, tiles, target))
            }
            None => {
                dispatch!(isa, simd => self.samples::<_, 1>(Floats(simd), source, tiles, target))
            }
        }
    }

    /// A tile is `WIDTH` samples across: 4 in an image, and 1 in a signal.
    #[inline(always)]
    pub(crate) fn samples<N: Samples, const WIDTH: usize>(
        &self,
        numbers: N,
        source: &[N::Sample],
        tiles: Range<usize>,
        target: &mut [N::Point],
    ) {
        let across = self.across.unwrap_or(WindowAxis::pointwise(1));
        let Self { down, strides, channels, .. } = *self;
        let offset = |slide: WindowAxis, stride: usize, first: usize, i: usize| {
            let at = (first + i * slide.dilation) as i64 - slide.pads[0];
            (0..slide.input as i64).contains(&at).then(|| at as usize * stride)
        };
        for ([image, y, x], target) in
            self.places(tiles).zip(target.chunks_exact_mut(self.tile_len()))
        {
            let mut pixels = [[None; WIDTH]; 4];
            for (i, row) in pixels.iter_mut().enumerate() {
                for (j, pixel) in row.iter_mut().enumerate() {
                    let place =
                        offset(down, strides[1], y, i).zip(offset(across, strides[2], x, j));
                    *pixel = place
                        .map(|(y, x)| source[image * strides[0] + y + x..][..channels].as_ptr());
                }
            }
            let target = target[..4 * WIDTH * channels].as_mut_ptr();
            for_each_vector(
                channels,
                #[inline(always)]
                |channel, len| {
                    let mut rows = [[numbers.zeros(); WIDTH]; 4];
                    for (row, pixels) in rows.iter_mut().zip(&pixels) {
                        for (samples, pixel) in row.iter_mut().zip(pixels) {
                            if let Some(pixel) = pixel {
                                // SAFETY: the pixel was sliced to all of its channels.
                                *samples = numbers.load(unsafe {
                                    std::slice::from_raw_parts(pixel.add(channel), len)
                                });
                            }
                        }
                        if let Some(row) = row.as_mut_array() {
                            *row = to_points(*row);
                        }
                    }
                    #[expect(clippy::needless_range_loop, reason = "it is a column of the rows")]
                    for j in 0..WIDTH {
                        let points = to_points([rows[0][j], rows[1][j], rows[2][j], rows[3][j]]);
                        for (i, point) in points.into_iter().enumerate() {
                            let at = (i * WIDTH + j) * channels + channel;
                            // SAFETY: the target was sliced to all of the tile's points.
                            N::store(point, unsafe {
                                std::slice::from_raw_parts_mut(target.add(at), len)
                            });
                        }
                    }
                },
            );
        }
    }

    /// Turns a band's `[points, tiles, columns]` sums into results. The target is of that band alone.
    pub fn transform_output(&self, isa: Isa, band: &Band, sums: &[f32], target: &ConvOutput<'_>) {
        let sums = (sums, [self.columns, band.tiles.len() * self.columns]);
        match self.across {
            Some(_) => dispatch!(isa, simd => self.sums::<_, 4>(Floats(simd), band, sums, target)),
            None => dispatch!(isa, simd => self.sums::<_, 1>(Floats(simd), band, sums, target)),
        }
    }

    /// The sums come with the distances between their tiles and between their points.
    #[inline(always)]
    pub(crate) fn sums<N: Sums, const WIDTH: usize>(
        &self,
        numbers: N,
        band: &Band,
        (sums, [tile_stride, point_stride]): (&[f32], [usize; 2]),
        target: &ConvOutput<'_>,
    ) {
        let across = self.across.unwrap_or(WindowAxis::pointwise(1));
        let (Self { down, columns, .. }, wanted) = (*self, target.pixels());
        assert_eq!((target.size, target.channels.len()), ([band.pixels.len(), columns], columns));
        assert_eq!(sums.len(), self.point_count() * band.tiles.len() * columns);
        for (tile, [image, y, x]) in self.places(band.tiles.clone()).enumerate() {
            let mut offsets = [None; 4];
            for (i, offset) in offsets.iter_mut().enumerate() {
                let (y, x) = (y + i / 2 * down.dilation, x + i % 2 * across.dilation);
                let pixel =
                    ((image * down.output + y) * across.output + x).wrapping_sub(band.pixels.start);
                *offset = (y < down.output && x < across.output && wanted.contains(&pixel))
                    .then(|| pixel * columns);
            }
            if offsets == [None; 4] {
                continue;
            }
            let sums = &sums[tile * tile_stride..][..(4 * WIDTH - 1) * point_stride + columns];
            for_each_vector(
                columns,
                #[inline(always)]
                |column, len| {
                    let first = &sums[column..];
                    let (mut rows, first) = ([[numbers.load(&first[..len]); 2]; 4], first.as_ptr());
                    for (i, row) in rows.iter_mut().enumerate() {
                        let mut points = [row[0]; 4];
                        for (j, point) in points.iter_mut().enumerate().take(WIDTH) {
                            // SAFETY: the tile was sliced to every column of its last point.
                            *point = numbers.load(unsafe {
                                std::slice::from_raw_parts(
                                    first.add((i * WIDTH + j) * point_stride),
                                    len,
                                )
                            });
                        }
                        *row = if WIDTH == 4 { to_results(points) } else { [points[0]; 2] };
                    }
                    let [a, c] = to_results([rows[0][0], rows[1][0], rows[2][0], rows[3][0]]);
                    let [b, d] = to_results([rows[0][1], rows[1][1], rows[2][1], rows[3][1]]);
                    let channels = column..column + len;
                    // SAFETY: the pixels are the target's, which has every channel.
                    unsafe {
                        match offsets {
                            [Some(p), Some(q), Some(r), Some(s)] if WIDTH == 4 => {
                                N::write([a, b, c, d], channels, &[p, q, r, s], target)
                            }
                            [Some(p), None, Some(r), None] => {
                                N::write([a, c], channels, &[p, r], target)
                            }
                            _ => {
                                for (result, offset) in [a, b, c, d].into_iter().zip(offsets) {
                                    if let Some(offset) = offset {
                                        N::write([result], channels.clone(), &[offset], target);
                                    }
                                }
                            }
                        }
                    }
                },
            );
        }
    }
}

/// A tile's two results lie a dilation apart, so that they share their taps.
fn tile_count(WindowAxis { output, dilation, .. }: WindowAxis) -> usize {
    output / (2 * dilation) * dilation + (output % (2 * dilation)).min(dilation)
}

#[inline(always)]
fn to_points<V: Vector>([a, b, c, d]: [V; 4]) -> [V; 4] {
    [a - c, b + c, c - b, b - d]
}

#[inline(always)]
fn to_results<V: Vector>([a, b, c, d]: [V; 4]) -> [V; 2] {
    [a + b + c, b - c - d]
}
