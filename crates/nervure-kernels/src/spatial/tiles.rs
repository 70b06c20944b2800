//! Convolution as a product whose rows are read in place, for floats and for bytes alike.
//!
//! A tile of pixels by panels stays in registers while it takes every tap in order, and within a tap
//! every channel. So no choice of tile changes a bit.

#![allow(unsafe_code)]

use std::ops::Range;

use super::ConvOutput;
use super::tap_order::Course;
use super::windows::{Region, Windows};
use crate::pack::PANEL;
use crate::simd::isa::vectorized;
use crate::simd::lanes::{HALF, Hardware};
use crate::simd::prefetch::prefetch;

/// How many bytes of weights to sweep all pixels over before moving on, so that they stay in L2.
const BLOCK_BYTES: usize = 384 << 10;

/// The numbers that a convolution works in.
pub(crate) trait Arithmetic<S>: Copy {
    /// What the source holds for one line of weights.
    type Factor: Copy;
    /// A lane of the weights.
    type Lane: Copy;
    /// A vector of those.
    type Lanes: Copy;

    /// Whether its operands take so many registers that a tile should be shorter.
    const IS_CRAMPED: bool = false;

    fn load(simd: S, line: &[Self::Lane; PANEL]) -> Self::Lanes;

    /// What the sums of a panel start from.
    fn start(self, simd: S, panel: &[[Self::Lane; PANEL]]) -> Self::Lanes;

    fn add(
        self,
        simd: S,
        sums: Self::Lanes,
        factor: Self::Factor,
        weights: Self::Lanes,
    ) -> Self::Lanes;

    /// A line of weights as two parts, if adding it whole might not be exact.
    ///
    /// # Safety
    ///
    /// `end` must be the end of the line's panel.
    #[inline(always)]
    unsafe fn split(
        _end: *const [Self::Lane; PANEL],
        _line: usize,
        _weights: Self::Lanes,
    ) -> Option<[Self::Lanes; 2]> {
        None
    }

    /// The low half twice, which lets the compiler drop all work on the high half.
    fn low_half(sums: Self::Lanes) -> Self::Lanes;

    /// Passes sums on to [`ConvOutput::write`], which also says when it is safe.
    unsafe fn finish<const ROWS: usize>(
        sums: [Self::Lanes; ROWS],
        channels: Range<usize>,
        offsets: &[usize; ROWS],
        target: &ConvOutput<'_>,
    );
}

/// The sizes of a grouped convolution, in factors.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Groups {
    pub count: usize,
    /// The factors that a group reads from a pixel.
    pub factors: usize,
    /// The distance between those.
    pub factor_stride: usize,
    pub columns: usize,
    /// The lines of a panel.
    pub lines: usize,
}

/// Operands that [`convolve`] has checked against their windows.
struct Operands<'a, S, A: Arithmetic<S>> {
    arithmetic: A,
    groups: Groups,
    source: &'a [A::Factor],
    weights: &'a [[A::Lane; PANEL]],
    target: &'a ConvOutput<'a>,
}

/// Checks the operands, and computes a block of the regions that are wanted. Unless it has every
/// channel, there must be one group, and the block must be whole panels of that.
pub(crate) fn convolve<S: Hardware, A: Arithmetic<S>>(
    simd: S,
    arithmetic: A,
    (windows, groups): (&Windows, Groups),
    is_wanted: &dyn Fn(&Region) -> bool,
    source: &[A::Factor],
    weights: &[A::Lane],
    target: &ConvOutput<'_>,
) {
    let Groups { count, factors, factor_stride, columns, lines } = groups;
    let (weights, per_group) = (weights.as_chunks().0, columns.div_ceil(PANEL));
    let product = |a: usize, b| a.checked_mul(b).expect("the sizes are those of real tensors");
    windows.check(source.len(), (product(count, factors), factor_stride), target);
    assert!(windows.channels == product(count, columns) && product(windows.taps, factors) <= lines);
    assert_eq!(weights.len(), product(count * per_group, lines));

    let fitting = BLOCK_BYTES / (4 * PANEL * lines.max(1));
    let block = if fitting < 4 { 2 } else { fitting / 4 * 4 };
    let (span, channels) = (target.span.clone(), target.channels.clone());
    let is_panels =
        channels.start % PANEL == 0 && (channels.end % PANEL == 0 || channels.end == columns);
    let panels = match channels.len() == windows.channels {
        true => 0..count * per_group,
        false if count == 1 && is_panels => channels.start / PANEL..channels.end.div_ceil(PANEL),
        false => panic!("a block splits a panel"),
    };
    let mut operands = Operands { arithmetic, groups, source, weights, target };
    let mut list = None;
    for first in panels.clone().step_by(block) {
        let end = (first + block).min(panels.end);
        for region in windows.regions.iter().filter(|region| is_wanted(region)) {
            if region.runs(span.clone()).next().is_none() {
                continue;
            }
            let course = Course::new(&region.taps, (factors, factor_stride), &mut list);
            region.for_each_chunk(span.clone(), |pixels| {
                let (mut group, mut panel, mut left) =
                    (first / per_group, first % per_group, end - first);
                while left > 0 {
                    let band = Band { course: &course, pixels, group, panel };
                    // SAFETY: the pixels and taps are those of the checked windows, the panels are
                    // among the group's, and both are the block's.
                    let done = unsafe { operands.widest(simd, band, left.min(per_group - panel)) };
                    (panel, left) = (panel + done, left - done);
                    if panel == per_group {
                        (group, panel) = (group + 1, 0);
                    }
                }
            });
        }
    }
}

/// Some pixels of a region, from one panel of a group on.
#[derive(Clone, Copy)]
struct Band<'a> {
    course: &'a Course<'a>,
    pixels: &'a [[usize; 2]],
    group: usize,
    panel: usize,
}

/// Each unsafe method needs a band of the checked windows, whose group has the panels that it covers.
impl<S: Hardware, A: Arithmetic<S>> Operands<'_, S, A> {
    /// Covers as many of `panels` panels as one tile can, and says how many that is.
    #[inline(always)]
    unsafe fn widest(&mut self, simd: S, band: Band<'_>, panels: usize) -> usize {
        // SAFETY: no tile is wider than `panels`.
        unsafe {
            if const { S::ACCUMULATORS >= 24 } {
                match panels {
                    1 => self.band::<8, 1>(simd, band),
                    2 => self.band::<8, 2>(simd, band),
                    // Three and two keep more sums in flight than four and one.
                    3 | 5 => self.band::<6, 3>(simd, band),
                    _ => self.band::<6, 4>(simd, band),
                }
            } else if const { S::HALVES }
                && self.groups.columns - band.panel * PANEL <= HALF
                && band.pixels.len() >= 8
            {
                self.tiles::<8, 1, true>(simd, band);
                1
            } else if const { A::IS_CRAMPED } {
                self.band::<4, 1>(simd, band)
            } else if const { S::ACCUMULATORS >= 6 } {
                self.band::<6, 1>(simd, band)
            } else {
                self.tiles::<1, 1, false>(simd, band);
                1
            }
        }
    }

    /// Covers a band with tall tiles, and what they leave with the shortest tile that holds it.
    #[inline(always)]
    unsafe fn band<const ROWS: usize, const PANELS: usize>(
        &mut self,
        simd: S,
        band: Band<'_>,
    ) -> usize {
        let left = Some(band.pixels.len() % ROWS).filter(|&left| left <= 4).unwrap_or(0);
        let (tall, short) = band.pixels.split_at(band.pixels.len() - left);
        // SAFETY: these are the caller's pixels and panels.
        unsafe {
            if !tall.is_empty() {
                self.tiles::<ROWS, PANELS, false>(simd, Band { pixels: tall, ..band });
            }
            match left {
                0 => {}
                1 => self.tiles::<1, PANELS, false>(simd, Band { pixels: short, ..band }),
                _ => self.tiles::<4, PANELS, false>(simd, Band { pixels: short, ..band }),
            }
        }
        PANELS
    }

    /// A half tile is for a last panel whose channels fit in half a vector.
    #[inline(never)]
    unsafe fn tiles<const ROWS: usize, const PANELS: usize, const IS_HALF: bool>(
        &mut self,
        simd: S,
        band: Band<'_>,
    ) {
        let Groups { factors, factor_stride, columns, lines, .. } = self.groups;
        let Band { course, pixels, group, panel } = band;
        let weights = &self.weights[(group * columns.div_ceil(PANEL) + panel) * lines..];
        let tile = Tile::<S, A> {
            arithmetic: self.arithmetic,
            source: self.source.as_ptr().wrapping_add(group * factors * factor_stride),
            weights: weights.as_ptr(),
            lines,
            channel: group * columns + panel * PANEL,
            last_width: PANEL.min(columns - (panel + PANELS - 1) * PANEL),
            target: self.target,
        };
        // The hardware doesn't foresee pieces of pixels.
        let fetches_target = columns > PANELS * PANEL;
        vectorized!(simd, {
            // Copies stay in registers, where a store to the target can't be taken to change them.
            let (tile, fetches_target) = ({ tile }, fetches_target);
            let mut firsts = [tile.arithmetic.start(simd, &weights[..lines]); PANELS];
            for (p, first) in firsts.iter_mut().enumerate().skip(1) {
                *first = tile.arithmetic.start(simd, &weights[p * lines..][..lines]);
            }
            let mut next_panels = PANELS * lines..(2 * PANELS * lines).min(weights.len());
            for_each_tile::<ROWS>(
                pixels,
                #[inline(always)]
                |pixels| {
                    if fetches_target {
                        tile.target.fetch::<PANELS>(tile.channel, targets(pixels));
                    }
                    // The first few tiles each fetch one of the panels that come next.
                    let ahead = if next_panels.is_empty() { 0 } else { next_panels.start };
                    next_panels.start += tile.lines;
                    // SAFETY: these are some of the caller's pixels, and its panels.
                    unsafe {
                        tile.compute::<ROWS, PANELS, IS_HALF>(simd, course, firsts, pixels, ahead)
                    };
                },
            );
        });
    }
}

/// What the tiles of a band share.
struct Tile<'a, S, A: Arithmetic<S>> {
    arithmetic: A,
    /// The group's first factor.
    source: *const A::Factor,
    /// The first panel.
    weights: *const [A::Lane; PANEL],
    lines: usize,
    /// The first panel's first channel in the target.
    channel: usize,
    /// The channels in the last panel.
    last_width: usize,
    target: &'a ConvOutput<'a>,
}

impl<S: Hardware, A: Arithmetic<S>> Tile<'_, S, A> {
    /// Computes some pixels in registers, from the sums that each panel starts with.
    ///
    /// # Safety
    ///
    /// The pixels, their course and the panels must be those of a checked band.
    #[inline(always)]
    unsafe fn compute<const ROWS: usize, const PANELS: usize, const IS_HALF: bool>(
        &self,
        simd: S,
        course: &Course<'_>,
        firsts: [A::Lanes; PANELS],
        pixels: &[[usize; 2]; ROWS],
        ahead: usize,
    ) {
        let mut sums = [[firsts[0]; ROWS]; PANELS];
        for (sums, first) in sums.iter_mut().zip(firsts) {
            *sums = [first; ROWS];
        }
        let mut starts = [self.source; ROWS];
        for (start, [source, _]) in starts.iter_mut().zip(pixels) {
            *start = start.wrapping_add(*source);
        }
        let mut add = std::convert::identity(
            #[inline(always)]
            |at: usize, line: *const [A::Lane; PANEL]| {
                // SAFETY: the tap is in the source, whose every factor was checked.
                let factor = |start: *const A::Factor| unsafe { *start.add(at) };
                let mut vectors = firsts;
                for (p, vector) in vectors.iter_mut().enumerate() {
                    // SAFETY: the tap is in the kernel, all of whose lines each panel has.
                    *vector = A::load(simd, unsafe { &*line.add(p * self.lines) });
                    let end = self.weights.wrapping_add((p + 1) * self.lines);
                    // SAFETY: the line lies in the first panel, and this one ends there.
                    let parts =
                        unsafe { A::split(end, line.offset_from_unsigned(self.weights), *vector) };
                    if let Some([part, rest]) = parts {
                        for (sum, start) in sums[p].iter_mut().zip(starts) {
                            *sum = self.arithmetic.add(simd, *sum, factor(start), part);
                        }
                        *vector = rest;
                    }
                }
                for (r, start) in starts.into_iter().enumerate() {
                    let factor = factor(start);
                    for p in 0..PANELS {
                        sums[p][r] = self.arithmetic.add(simd, sums[p][r], factor, vectors[p]);
                    }
                }
            },
        );
        match *course {
            Course::Listed(places) => {
                let mut line = self.weights;
                for &at in places {
                    add(at as usize, line);
                    line = line.wrapping_add(1);
                }
            }
            Course::Runs(runs) => runs.for_each(
                #[inline(always)]
                |mut at, line| {
                    let mut line = self.weights.wrapping_add(line);
                    for _ in 0..runs.len {
                        if const { 2 * ROWS * PANELS >= S::ACCUMULATORS && ROWS > 2 && !IS_HALF } {
                            prefetch::<2, _>(line.wrapping_add(ahead));
                        }
                        add(at, line);
                        // LLVM would otherwise spend a register and an addition on each pixel's address.
                        (line, at) = (line.wrapping_add(1), opaque(at.wrapping_add(runs.stride)));
                    }
                },
            ),
        }

        let offsets = targets(pixels);
        for (p, mut sums) in sums.into_iter().enumerate() {
            let (channel, whole) = (self.channel + p * PANEL, if IS_HALF { HALF } else { PANEL });
            if IS_HALF {
                for sums in &mut sums {
                    *sums = A::low_half(*sums);
                }
            }
            // SAFETY: the pixels are in the target, and the channels are among their own.
            unsafe {
                if p + 1 < PANELS || self.last_width == whole {
                    A::finish(sums, channel..channel + whole, &offsets, self.target);
                } else {
                    let channels = channel..channel + self.last_width % whole;
                    A::finish(sums, channels, &offsets, self.target);
                }
            }
        }
    }
}

/// Visits pixels `ROWS` at a time. A short last tile repeats its last pixel.
#[inline(always)]
pub(super) fn for_each_tile<const ROWS: usize>(
    pixels: &[[usize; 2]],
    mut visit: impl FnMut(&[[usize; 2]; ROWS]),
) {
    let (whole, rest) = pixels.as_chunks();
    let last = rest.last().map(|last| std::array::from_fn(|r| *rest.get(r).unwrap_or(last)));
    for tile in whole.iter().chain(&last) {
        visit(tile);
    }
}

/// Where each pixel's results go.
#[inline(always)]
pub(super) fn targets<const ROWS: usize>(pixels: &[[usize; 2]; ROWS]) -> [usize; ROWS] {
    let mut offsets = [0; ROWS];
    for (offset, [_, target]) in offsets.iter_mut().zip(pixels) {
        *offset = *target;
    }
    offsets
}

/// Hides a value from the optimiser, at no cost.
#[inline(always)]
pub(super) fn opaque(#[allow(unused_mut)] mut value: usize) -> usize {
    // SAFETY: there is no instruction.
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    unsafe {
        std::arch::asm!("/* {0} */", inout(reg) value, options(pure, nomem, nostack, preserves_flags));
    }
    value
}
