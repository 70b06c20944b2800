//! Which source pixels each target pixel reads.
//!
//! The target is cut into regions, each a box of pixels that have the same taps inside the source:
//! the interior, each edge and each corner. A transposed convolution has those once for each
//! remainder of its stride, which turns it into several plain ones.

use std::ops::Range;

use nervure_tensor::{Result, Shape, ensure};
use smallvec::SmallVec;

use super::ConvOutput;
use crate::walk::{Walk, advance};
use nervure_tensor::{Span, Strides, dense_strides};

/// The most regions, and the most rows of taps in all of them together.
const MOST_REGIONS: usize = 1 << 16;
const MOST_ROWS: usize = 1 << 21;

/// Room for more regions than this, or more rows in one, is made only when it is needed.
const MOST_RESERVED: usize = 1 << 10;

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

/// Which side the windows lie on.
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

    fn cut(&self, slide: &WindowAxis, segments: &mut Vec<Segment>) -> Result<()> {
        let (input, [before, after]) = (slide.input as i128, slide.pads.map(i128::from));
        let taps = |at| [0..input, -before..input + after].map(|ends| self.taps_within(at, ends));
        let mut first = 0;
        while first < self.len {
            // The ends of the ranges only fall, so equal ones are adjacent and can be bisected.
            let (own, mut last, mut end) = (taps(first), first, self.len);
            // Most segments have one position, or reach almost to the end.
            let mut guesses = [first + 1, self.len - 1, self.len.saturating_sub(2)].into_iter();
            while last + 1 < end {
                let guess = guesses.find(|guess| (last + 1..end).contains(guess));
                let middle = guess.unwrap_or(last.midpoint(end));
                if taps(middle) == own { last = middle } else { end = middle }
            }
            let [inside, padded] = own;
            let source = match inside.is_empty() {
                true => Steps::default(),
                false => Steps {
                    first: self.locate(first, inside.start) as usize,
                    step: self.step as isize,
                },
            };
            check_count(segments.len(), MOST_REGIONS)?;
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

impl WindowAxis {
    /// Each of `len` positions reads its own.
    pub fn pointwise(len: usize) -> Self {
        Self { input: len, output: len, kernel: 1, stride: 1, dilation: 1, pads: [0; 2] }
    }

    /// From one tap that a pixel reads to the next: the distance in the source and in the kernel.
    fn tap_steps(&self, direction: Direction) -> (usize, isize) {
        if direction == Direction::Forward {
            return (self.dilation, 1);
        }
        let (mut common, mut other) = (self.stride, self.dilation);
        while other > 0 {
            (common, other) = (other, common % other);
        }
        (self.dilation / common, -((self.stride / common) as isize))
    }

    /// The most segments that it has for any size of source.
    fn most_segments(&self, direction: Direction) -> usize {
        let reach = (self.kernel - 1).saturating_mul(self.dilation);
        let pads = self.pads.map(|pad| pad.unsigned_abs() as usize);
        match direction {
            Direction::Forward if reach == 0 && pads == [0; 2] => 1,
            Direction::Forward => {
                (pads[0].saturating_add(pads[1]) / self.stride + 4).min(2 * self.kernel + 1)
            }
            Direction::Transposed => self.stride.saturating_mul(
                2 * self.kernel.div_ceil(self.tap_steps(direction).1.unsigned_abs()) + 1,
            ),
        }
    }

    /// Adds its segments to a list.
    fn add_segments(&self, direction: Direction, segments: &mut Vec<Segment>) -> Result<()> {
        let before = i128::from(self.pads[0]);
        let (tap_step, kernel_step) = self.tap_steps(direction);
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

        check_count(self.stride, MOST_REGIONS)?;
        check_count(
            self.stride.min(self.output) * kernel_step.unsigned_abs().min(self.kernel),
            16 * MOST_ROWS,
        )?;
        let (stride, period) = (self.stride as i128, kernel_step.unsigned_abs());
        let reach = |tap: usize| tap as i128 * self.dilation as i128 - before;
        for remainder in 0..self.stride.min(self.output) {
            // Of the taps that land on a remainder, the last reads the earliest source pixel.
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

fn check_count(count: usize, most: usize) -> Result<()> {
    ensure!(count <= most, Limit, "its windows meet the edges in more than {most} ways");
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
    /// The runs of pixels that reach some offsets in the target: where each starts in the source and
    /// in the target, and which of its pixels lie there.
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
    /// Room for resizing: the segments of all axes, and the rows of regions that aren't in use.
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
        slides: &[WindowAxis],
        direction: Direction,
        source_strides: &[isize],
        channels: usize,
    ) -> Result<()> {
        assert!(!slides.is_empty() && source_strides.len() == slides.len() + 1);
        assert!(source_strides.iter().all(|&stride| stride >= 0));
        let sizes = |size: fn(&WindowAxis) -> usize| slides.iter().map(size);
        let source = Shape::collect([batch].into_iter().chain(sizes(|slide| slide.input)).map(Ok))?;
        let target = Shape::collect(
            [batch].into_iter().chain(sizes(|slide| slide.output)).chain([channels]).map(Ok),
        )?;
        let kernel = Shape::collect(sizes(|slide| slide.kernel).map(Ok))?;
        self.spare_rows.extend(self.regions.drain(..).map(|region| region.taps.rows));
        // Until it is whole, it suits no target.
        (self.channels, self.taps, self.target_len) = (channels, kernel.elements(), 0);
        self.source_len = Span::of(&source, source_strides).len;
        if target.elements() == 0 {
            return Ok(());
        }

        self.segments.clear();
        let mut axes = PerAxis::<Range<usize>>::new();
        for slide in slides {
            let first = self.segments.len();
            slide.add_segments(direction, &mut self.segments)?;
            axes.push(first..self.segments.len());
        }
        let count = axes.iter().map(Range::len).fold(1, usize::saturating_mul);
        check_count(count, MOST_REGIONS)?;
        let rows = axes.iter().enumerate().map(|(axis, range)| match axis + 1 < axes.len() {
            true => self.segments[range.clone()]
                .iter()
                .map(|segment| segment.taps)
                .fold(0, usize::saturating_add),
            false => range.len(),
        });
        check_count(rows.fold(1, |rows, more| rows.saturating_mul(more.max(1))), MOST_ROWS)?;

        let layout = Layout {
            batch,
            source: source_strides,
            target: &dense_strides(&target),
            kernel: &dense_strides(&kernel),
            tap_steps: &PerAxis::from_iter(slides.iter().map(|slide| slide.tap_steps(direction).0)),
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
    pub fn reserve(&mut self, slides: &[WindowAxis], direction: Direction) {
        let segments = slides.iter().map(|slide| slide.most_segments(direction));
        let regions = segments.clone().fold(1, usize::saturating_mul);
        let rows = slides[..slides.len() - 1]
            .iter()
            .map(|slide| slide.kernel)
            .fold(1, usize::saturating_mul);
        if self.spare_rows.capacity() < regions && regions <= MOST_RESERVED && rows <= MOST_RESERVED
        {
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
        (channels, stride): (usize, usize),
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
            for (side, (steps, own)) in sides.into_iter().enumerate() {
                starts[side] += steps.first * own[axis + 1] as usize;
                strides[side].push(if segment.len > 1 { steps.step * own[axis + 1] } else { 0 });
            }
            // What was the last axis so far becomes rows.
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
