//! Which source pixels each target pixel reads.
//!
//! The target is cut into regions, each a box of pixels that have the same taps inside the source:
//! the interior, each edge and each corner. A transposed convolution has those for each phase
//! (output position modulo the stride), which makes it several forward convolutions.

use std::ops::Range;

use nervure_tensor::{Result, Shape, ensure};
use smallvec::SmallVec;

use super::ConvOutput;
use crate::walk::{Walk, advance};
use nervure_tensor::{Span, Strides, dense_strides};

/// The most regions, and the most rows of taps in all of them together.
const MAX_REGIONS: usize = 1 << 16;
const MAX_ROWS: usize = 1 << 21;

/// Reserving ahead stops at this many regions, or rows in a region. More are allocated on demand.
const MAX_RESERVED: usize = 1 << 10;

type PerAxis<T> = SmallVec<[T; 4]>;

/// How many pixels a kernel is given at once. Every height of tile divides it.
const CHUNK: usize = 48;

/// How a window moves along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WindowAxis {
    /// The size of the source.
    pub input: usize,
    /// The size of the target.
    pub output: usize,
    /// The number of taps.
    pub kernel: usize,
    /// The distance between windows, at least 1.
    pub stride: usize,
    /// The distance between taps, at least 1.
    pub dilation: usize,
    /// The padding at the start and at the end.
    pub pads: [i64; 2],
}

/// Whether the windows lie in the source or in the target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// Each target pixel gathers a window of the source.
    Forward,
    /// Each source pixel spreads over a window of the target.
    Transposed,
}

/// Positions `first`, `first + step` and so on. A step that is never taken may have wrapped.
#[derive(Clone, Copy, Debug, Default)]
struct Steps {
    first: usize,
    step: isize,
}

/// Along one axis, target positions that have the same taps.
#[derive(Clone, Copy, Debug)]
struct Segment {
    len: usize,
    target: Steps,
    /// Where the first tap lies, for each of them.
    source: Steps,
    taps: usize,
    /// The number of each tap in the kernel.
    kernel: Steps,
    /// The taps that lie in the source or its padding.
    padded_taps: usize,
}

/// Evenly spaced target positions, whose tap `t` lies at `start + position * step + t * tap_step`.
struct Phase {
    len: usize,
    target: Steps,
    start: i128,
    step: usize,
    taps: usize,
    tap_step: usize,
    kernel: Steps,
}

impl Phase {
    /// The taps of a position that lie within some bounds.
    fn taps_within(&self, position: usize, bounds: Range<i128>) -> Range<usize> {
        let (first, tap_step) = (self.locate(position, 0), self.tap_step as i128);
        // Dividing numbers this wide is slow.
        let below = |bound: i128| match bound - first {
            distance if distance <= 0 || self.tap_step == 1 => distance,
            distance => (distance + tap_step - 1) / tap_step,
        };
        let [start, end] =
            [bounds.start, bounds.end].map(|bound| below(bound).clamp(0, self.taps as i128));
        start as usize..end as usize
    }

    fn locate(&self, position: usize, tap: usize) -> i128 {
        self.start + position as i128 * self.step as i128 + tap as i128 * self.tap_step as i128
    }

    fn cut(&self, axis: &WindowAxis, segments: &mut Vec<Segment>) -> Result<()> {
        let (input, [before, after]) = (axis.input as i128, axis.pads.map(i128::from));
        let taps = |at| [0..input, -before..input + after].map(|ends| self.taps_within(at, ends));
        let mut first = 0;
        while first < self.len {
            // The ranges' ends never increase, so positions with equal taps are adjacent and
            // bisection finds them.
            let (first_taps, mut last, mut end) = (taps(first), first, self.len);
            // Most segments have one position, or reach almost to the end.
            let mut guesses = [first + 1, self.len - 1, self.len.saturating_sub(2)].into_iter();
            while last + 1 < end {
                let guess = guesses.find(|guess| (last + 1..end).contains(guess));
                let middle = guess.unwrap_or(last.midpoint(end));
                if taps(middle) == first_taps { last = middle } else { end = middle }
            }
            let [inside, padded] = first_taps;
            let source = match inside.is_empty() {
                true => Steps::default(),
                false => Steps {
                    first: self.locate(first, inside.start) as usize,
                    step: self.step as isize,
                },
            };
            check_count(segments.len(), MAX_REGIONS)?;
            segments.push(Segment {
                len: end - first,
                target: self.target.skip(first),
                source,
                taps: inside.len(),
                kernel: self.kernel.skip(inside.start),
                padded_taps: padded.len(),
            });
            first = end;
        }
        Ok(())
    }
}

impl Steps {
    fn skip(self, count: usize) -> Self {
        let first = self.first.wrapping_add_signed(self.step.wrapping_mul(count as isize));
        Self { first, ..self }
    }
}

/// The distance between consecutive taps of one output pixel, in the source and in the kernel.
struct TapSteps {
    source: usize,
    kernel: isize,
}

impl WindowAxis {
    /// A window of one tap, with no stride or padding, over `len` positions.
    pub fn pointwise(len: usize) -> Self {
        Self { input: len, output: len, kernel: 1, stride: 1, dilation: 1, pads: [0; 2] }
    }

    fn tap_steps(&self, direction: Direction) -> TapSteps {
        if direction == Direction::Forward {
            return TapSteps { source: self.dilation, kernel: 1 };
        }
        let (mut common, mut other) = (self.stride, self.dilation);
        while other > 0 {
            (common, other) = (other, common % other);
        }
        TapSteps { source: self.dilation / common, kernel: -((self.stride / common) as isize) }
    }

    /// An upper bound on the number of segments, for any size of source.
    fn max_segments(&self, direction: Direction) -> usize {
        let reach = (self.kernel - 1).saturating_mul(self.dilation);
        let pads = self.pads.map(|pad| pad.unsigned_abs() as usize);
        match direction {
            Direction::Forward if reach == 0 && pads == [0; 2] => 1,
            Direction::Forward => {
                (pads[0].saturating_add(pads[1]) / self.stride + 4).min(2 * self.kernel + 1)
            }
            Direction::Transposed => self.stride.saturating_mul(
                2 * self.kernel.div_ceil(self.tap_steps(direction).kernel.unsigned_abs()) + 1,
            ),
        }
    }

    /// Adds its segments to a list.
    fn add_segments(&self, direction: Direction, segments: &mut Vec<Segment>) -> Result<()> {
        let before = i128::from(self.pads[0]);
        let TapSteps { source: tap_step, kernel: kernel_step } = self.tap_steps(direction);
        let whole = Phase {
            len: self.output,
            target: Steps { first: 0, step: 1 },
            start: -before,
            step: self.stride,
            taps: self.kernel,
            tap_step,
            kernel: Steps { first: 0, step: kernel_step },
        };
        if direction == Direction::Forward {
            return whole.cut(self, segments);
        }

        check_count(self.stride, MAX_REGIONS)?;
        check_count(
            self.stride.min(self.output) * kernel_step.unsigned_abs().min(self.kernel),
            16 * MAX_ROWS,
        )?;
        let (stride, period) = (self.stride as i128, kernel_step.unsigned_abs());
        let reach = |tap: usize| tap as i128 * self.dilation as i128 - before;
        for remainder in 0..self.stride.min(self.output) {
            // Of the taps that contribute to this phase, the last reads the earliest source pixel.
            let last = (self.kernel.saturating_sub(period)..self.kernel)
                .find(|&tap| reach(tap).rem_euclid(stride) == remainder as i128);
            let phase = Phase {
                len: (self.output - remainder).div_ceil(self.stride),
                target: Steps { first: remainder, step: self.stride as isize },
                start: last.map_or(0, |last| (remainder as i128 - reach(last)) / stride),
                step: 1,
                taps: last.map_or(0, |last| last / period + 1),
                kernel: Steps { first: last.unwrap_or(0), step: kernel_step },
                ..whole
            };
            phase.cut(self, segments)?;
        }
        Ok(())
    }
}

fn check_count(count: usize, limit: usize) -> Result<()> {
    ensure!(count <= limit, Limit, "its windows meet the edges in more than {limit} ways");
    Ok(())
}

/// Where a row of taps starts: in the source from the pixel's first tap, and in the kernel.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Row {
    pub source: usize,
    pub tap: usize,
}

/// The taps that all pixels of a region read, as rows along the last axis.
#[derive(Clone, Debug, Default)]
pub(crate) struct Taps {
    pub rows: Vec<Row>,
    /// The taps in each row.
    pub len: usize,
    /// From one of them to the next, in the source and in the kernel.
    pub source_step: usize,
    pub tap_step: isize,
}

/// A box of target pixels that have the same taps.
#[derive(Clone, Debug)]
pub(crate) struct Region {
    /// Where the first pixel is in the source and in the target, and the others from there.
    pub starts: [usize; 2],
    pub pixels: Walk<2>,
    pub taps: Taps,
    /// How many taps there would be if padding counted.
    pub padded_taps: f32,
}

impl Region {
    /// The runs of pixels that touch a range of offsets in the target. Each item is where the run
    /// starts in the source and in the target, and which of its pixels lie in the range.
    #[inline]
    pub fn runs(&self, span: Range<usize>) -> impl Iterator<Item = ([usize; 2], Range<usize>)> {
        let [source, target] = self.starts;
        let runs = self
            .pixels
            .runs_within(span.start.saturating_sub(target)..span.end.saturating_sub(target));
        runs.map(move |(run, within)| ([source + run[0], target + run[1]], within))
    }

    /// Visits the pixels at some offsets in the target, a few at a time: where each one's first tap
    /// is, and where its result goes.
    pub fn for_each_chunk(&self, span: Range<usize>, mut visit: impl FnMut(&[[usize; 2]])) {
        let (mut chunk, mut filled) = ([[0; 2]; CHUNK], 0);
        for (run, within) in self.runs(span) {
            let mut pixel = advance(run, self.pixels.run_strides(), within.start as isize);
            let mut left = within.len();
            while left > 0 {
                let count = left.min(CHUNK - filled);
                for slot in &mut chunk[filled..filled + count] {
                    (*slot, pixel) = (pixel, advance(pixel, self.pixels.run_strides(), 1));
                }
                (filled, left) = (filled + count, left - count);
                if filled == CHUNK {
                    visit(&chunk);
                    filled = 0;
                }
            }
        }
        if filled > 0 {
            visit(&chunk[..filled]);
        }
    }
}

/// The windows between a strided source and a dense channel-last target.
///
/// Every tap that it lists lies in the source and in the kernel, and it lists each target pixel once.
#[derive(Clone, Debug, Default)]
pub struct Windows {
    pub(crate) regions: Vec<Region>,
    /// Buffers that resizing reuses: the segments of all axes, and the rows of regions that aren't
    /// in use.
    segments: Vec<Segment>,
    spare_rows: Vec<Vec<Row>>,
    /// The channels of a target pixel.
    pub(crate) channels: usize,
    /// The taps of a whole window.
    pub(crate) taps: usize,
    /// The span of the source's first channel.
    source_len: usize,
    target_len: usize,
}

impl Windows {
    /// Plans `batch` images with at least one axis, whose target has `channels` channels. The
    /// source has a stride for the batch and for each axis, and none is negative.
    pub fn resize(
        &mut self,
        batch: usize,
        window_axes: &[WindowAxis],
        direction: Direction,
        source_strides: &[isize],
        channels: usize,
    ) -> Result<()> {
        assert!(!window_axes.is_empty() && source_strides.len() == window_axes.len() + 1);
        assert!(source_strides.iter().all(|&stride| stride >= 0));
        let sizes = |size: fn(&WindowAxis) -> usize| window_axes.iter().map(size);
        let source = Shape::collect([batch].into_iter().chain(sizes(|axis| axis.input)).map(Ok))?;
        let target = Shape::collect(
            [batch].into_iter().chain(sizes(|axis| axis.output)).chain([channels]).map(Ok),
        )?;
        let kernel = Shape::collect(sizes(|axis| axis.kernel).map(Ok))?;
        self.spare_rows.extend(self.regions.drain(..).map(|region| region.taps.rows));
        // With a length of 0, windows whose resizing failed match no real target.
        (self.channels, self.taps, self.target_len) = (channels, kernel.elements(), 0);
        self.source_len = Span::of(&source, source_strides).len;
        if target.elements() == 0 {
            return Ok(());
        }

        self.segments.clear();
        let mut axes = PerAxis::<Range<usize>>::new();
        for axis in window_axes {
            let first = self.segments.len();
            axis.add_segments(direction, &mut self.segments)?;
            axes.push(first..self.segments.len());
        }
        let count = axes.iter().map(Range::len).fold(1, usize::saturating_mul);
        check_count(count, MAX_REGIONS)?;
        let rows = axes.iter().enumerate().map(|(axis, range)| match axis + 1 < axes.len() {
            true => self.segments[range.clone()]
                .iter()
                .map(|segment| segment.taps)
                .fold(0, usize::saturating_add),
            false => range.len(),
        });
        check_count(rows.fold(1, |rows, more| rows.saturating_mul(more.max(1))), MAX_ROWS)?;

        let layout = Layout {
            batch,
            source: source_strides,
            target: &dense_strides(&target),
            kernel: &dense_strides(&kernel),
            tap_steps: &PerAxis::from_iter(
                window_axes.iter().map(|axis| axis.tap_steps(direction).source),
            ),
        };
        for mut number in 0..count {
            let pick = |range: &Range<usize>| {
                let segment = self.segments[range.start + number % range.len()];
                number /= range.len();
                segment
            };
            let segments = PerAxis::from_iter(axes.iter().map(pick));
            self.regions.push(layout.region(&segments, self.spare_rows.pop().unwrap_or_default()));
        }
        self.target_len = target.elements();
        Ok(())
    }

    /// Makes room for these windows over a source of any size, so that resizing doesn't allocate. A
    /// smaller source may meet the edges in more ways than a larger one.
    pub fn reserve(&mut self, window_axes: &[WindowAxis], direction: Direction) {
        let segments = window_axes.iter().map(|axis| axis.max_segments(direction));
        let regions = segments.clone().fold(1, usize::saturating_mul);
        let rows = window_axes[..window_axes.len() - 1]
            .iter()
            .map(|axis| axis.kernel)
            .fold(1, usize::saturating_mul);
        if self.spare_rows.capacity() < regions && regions <= MAX_RESERVED && rows <= MAX_RESERVED {
            *self = Self {
                regions: Vec::with_capacity(regions),
                segments: Vec::with_capacity(segments.sum()),
                spare_rows: (0..regions).map(|_| Vec::with_capacity(rows)).collect(),
                ..Self::default()
            };
        }
    }

    /// The target as a matrix, with a row for each pixel.
    pub fn size(&self) -> [usize; 2] {
        [self.target_len / self.channels.max(1), self.channels]
    }

    /// Checks the sizes of a target, and of a source with `channels` channels `stride` apart.
    pub(crate) fn check(
        &self,
        source: usize,
        channels: usize,
        stride: usize,
        target: &ConvOutput<'_>,
    ) {
        assert_eq!(target.size, self.size());
        if self.source_len > 0 && channels > 0 {
            // Wide arithmetic, so that absurd sizes can't wrap past the check.
            let reach = (channels - 1) as u128 * stride as u128;
            assert!(self.source_len as u128 + reach <= source as u128);
        }
    }
}

/// The strides that turn positions into offsets. Those of the source and the target start with the batch's.
struct Layout<'a> {
    batch: usize,
    source: &'a [isize],
    target: &'a [isize],
    kernel: &'a [isize],
    tap_steps: &'a [usize],
}

impl Layout<'_> {
    fn region(&self, segments: &[Segment], mut rows: Vec<Row>) -> Region {
        let mut shape = PerAxis::from_elem(self.batch, 1);
        let mut starts = [0; 2];
        let mut strides = [self.source[0], self.target[0]].map(|s| Strides::from_elem(s, 1));
        rows.clear();
        rows.push(Row { source: 0, tap: 0 });
        let mut taps = Taps { rows, len: 1, source_step: 0, tap_step: 0 };
        for (axis, segment) in segments.iter().enumerate() {
            shape.push(segment.len);
            let sides = [(segment.source, self.source), (segment.target, self.target)];
            for (side, (steps, axis_strides)) in sides.into_iter().enumerate() {
                starts[side] += steps.first * axis_strides[axis + 1] as usize;
                strides[side].push(if segment.len > 1 {
                    steps.step * axis_strides[axis + 1]
                } else {
                    0
                });
            }
            // The previous axis's taps become rows, and this axis becomes the one within a row.
            let (count, len) = (taps.rows.len(), if segment.taps > 0 { taps.len } else { 0 });
            taps.rows.resize(count.max(count * len), Row { source: 0, tap: 0 });
            for position in (0..count * len).rev() {
                let (row, i) = (taps.rows[position / len], position % len);
                taps.rows[position] = Row {
                    source: row.source + i * taps.source_step,
                    tap: row.tap.wrapping_add_signed(i as isize * taps.tap_step)
                        + segment.kernel.first * self.kernel[axis] as usize,
                };
            }
            taps.rows.truncate(count * len);
            taps = Taps {
                rows: taps.rows,
                len: segment.taps,
                source_step: self.tap_steps[axis].wrapping_mul(self.source[axis + 1] as usize),
                tap_step: segment.kernel.step.wrapping_mul(self.kernel[axis]),
            };
        }
        Region {
            starts,
            pixels: Walk::new(&shape, [&strides[0], &strides[1]]),
            taps,
            padded_taps: segments.iter().map(|segment| segment.padded_taps as f32).product(),
        }
    }
}
