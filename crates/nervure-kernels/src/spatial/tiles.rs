//! Direct convolution as an implicit GEMM that reads its input in place, for both `f32` and int8.
//!
//! A tile of pixels by panels stays in registers while it accumulates every tap in order, and
//! within a tap every input channel. So the tile's shape changes no bit.

#![allow(unsafe_code)]

use super::output::{Accumulator, ConvOutput};
use super::tap_order::TapOrder;
use super::windows::{Region, Windows};
use crate::pack::PANEL;
use crate::simd::{HALF, Hardware, prefetch};

/// The bytes of weights in a cache block. All pixels use a block while it is in the L2 cache.
const BLOCK_BYTES: usize = 384 << 10;

type Lane<S, A> = <<A as Arithmetic<S>>::Lanes as Accumulator<S>>::Lane;

/// One row of a panel of weights.
type Line<S, A> = [Lane<S, A>; PANEL];

/// The element types and the multiply-accumulate of a convolution.
pub(crate) trait Arithmetic<S: Hardware>: Copy {
    /// What one line of weights is multiplied by: one `f32`, or several packed integer channels.
    type Input: Copy;
    /// A vector of accumulators, which is also the type of a line of weights.
    type Lanes: Accumulator<S>;

    /// Whether `add` needs so many temporary registers that a tile should have fewer pixels.
    const NEEDS_TEMPORARIES: bool = false;

    /// The initial value of a panel's accumulators.
    fn start(self, simd: S, panel: &[Line<S, Self>]) -> Self::Lanes;

    fn add(self, sums: Self::Lanes, input: Self::Input, weights: Self::Lanes) -> Self::Lanes;

    /// Splits a line of weights into two parts, if multiplying by it whole might saturate.
    ///
    /// # Safety
    ///
    /// `end` must be the end of the line's panel.
    #[inline(always)]
    unsafe fn split(
        _end: *const Line<S, Self>,
        _line: usize,
        _weights: Self::Lanes,
    ) -> Option<[Self::Lanes; 2]> {
        None
    }
}

/// The sizes of a grouped convolution, in units of [`Arithmetic::Input`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Groups {
    pub count: usize,
    /// The inputs that a group reads from a pixel.
    pub inputs: usize,
    /// The distance between those.
    pub input_stride: usize,
    pub columns: usize,
    /// The lines of a panel.
    pub lines: usize,
}

/// Operands that [`convolve`] has checked against their windows.
struct Operands<'a, S: Hardware, A: Arithmetic<S>> {
    arithmetic: A,
    groups: Groups,
    source: &'a [A::Input],
    weights: &'a [Line<S, A>],
    target: &'a ConvOutput<'a>,
}

/// Checks the operands, and computes the target's block for the wanted regions. A block that lacks
/// some channels must consist of whole panels, and there must then be only one group.
#[expect(clippy::too_many_arguments, reason = "they have nothing in common to be grouped by")]
pub(crate) fn convolve<S: Hardware, A: Arithmetic<S>>(
    simd: S,
    arithmetic: A,
    windows: &Windows,
    groups: Groups,
    is_wanted: &dyn Fn(&Region) -> bool,
    source: &[A::Input],
    weights: &[Lane<S, A>],
    target: &ConvOutput<'_>,
) {
    let Groups { count, inputs, input_stride, columns, lines } = groups;
    let (weights, per_group) = (weights.as_chunks().0, columns.div_ceil(PANEL));
    let multiply = |a: usize, b| a.checked_mul(b).expect("the sizes are those of real tensors");
    windows.check(source.len(), multiply(count, inputs), input_stride, target);
    assert!(
        windows.channels == multiply(count, columns) && multiply(windows.taps, inputs) <= lines
    );
    assert_eq!(weights.len(), multiply(count * per_group, lines));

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
            let order = TapOrder::new(&region.taps, inputs, input_stride, &mut list);
            region.for_each_chunk(span.clone(), |pixels| {
                let (mut group, mut panel, mut left) =
                    (first / per_group, first % per_group, end - first);
                while left > 0 {
                    let strip = Strip { order: &order, pixels, group, panel };
                    // SAFETY: the pixels and taps are those of the checked windows, the panels are
                    // among the group's, and both are the block's.
                    let done = unsafe { operands.widest(simd, strip, left.min(per_group - panel)) };
                    (panel, left) = (panel + done, left - done);
                    if panel == per_group {
                        (group, panel) = (group + 1, 0);
                    }
                }
            });
        }
    }
}

/// Some pixels of a region, and the first panel to compute for them.
#[derive(Clone, Copy)]
struct Strip<'a> {
    order: &'a TapOrder<'a>,
    pixels: &'a [[usize; 2]],
    group: usize,
    panel: usize,
}

/// Each unsafe method needs a strip of the checked windows, whose group has the panels it covers.
impl<S: Hardware, A: Arithmetic<S>> Operands<'_, S, A> {
    /// Covers as many of `panels` panels as one tile can, and says how many that is.
    #[inline(always)]
    unsafe fn widest(&mut self, simd: S, strip: Strip<'_>, panels: usize) -> usize {
        // SAFETY: no tile is wider than `panels`.
        unsafe {
            if const { S::ACCUMULATORS >= 24 } {
                match panels {
                    1 => self.strip::<8, 1>(simd, strip),
                    2 => self.strip::<8, 2>(simd, strip),
                    // Tiles of 3 and 2 panels use more accumulators than tiles of 4 and 1.
                    3 | 5 => self.strip::<6, 3>(simd, strip),
                    _ => self.strip::<6, 4>(simd, strip),
                }
            } else if const { S::HALVES }
                && self.groups.columns - strip.panel * PANEL <= HALF
                && strip.pixels.len() >= 8
            {
                self.tiles::<8, 1, true>(simd, strip);
                1
            } else if const { A::NEEDS_TEMPORARIES } {
                self.strip::<4, 1>(simd, strip)
            } else if const { S::ACCUMULATORS >= 6 } {
                self.strip::<6, 1>(simd, strip)
            } else {
                self.tiles::<1, 1, false>(simd, strip);
                1
            }
        }
    }

    /// Covers a strip with tiles of `ROWS` pixels, and the remainder with the smallest tile that
    /// holds it.
    #[inline(always)]
    unsafe fn strip<const ROWS: usize, const PANELS: usize>(
        &mut self,
        simd: S,
        strip: Strip<'_>,
    ) -> usize {
        let left = Some(strip.pixels.len() % ROWS).filter(|&left| left <= 4).unwrap_or(0);
        let (tall, short) = strip.pixels.split_at(strip.pixels.len() - left);
        // SAFETY: these are the caller's pixels and panels.
        unsafe {
            if !tall.is_empty() {
                self.tiles::<ROWS, PANELS, false>(simd, Strip { pixels: tall, ..strip });
            }
            match left {
                0 => {}
                1 => self.tiles::<1, PANELS, false>(simd, Strip { pixels: short, ..strip }),
                _ => self.tiles::<4, PANELS, false>(simd, Strip { pixels: short, ..strip }),
            }
        }
        PANELS
    }

    /// A half tile is for a last panel whose channels fit in half a vector.
    #[inline(never)]
    unsafe fn tiles<const ROWS: usize, const PANELS: usize, const IS_HALF: bool>(
        &mut self,
        simd: S,
        strip: Strip<'_>,
    ) {
        let Groups { inputs, input_stride, columns, lines, .. } = self.groups;
        let Strip { order, pixels, group, panel } = strip;
        let weights = &self.weights[(group * columns.div_ceil(PANEL) + panel) * lines..];
        let tile = Tile::<S, A> {
            arithmetic: self.arithmetic,
            source: self.source.as_ptr().wrapping_add(group * inputs * input_stride),
            weights: weights.as_ptr(),
            lines,
            channel: group * columns + panel * PANEL,
            last_width: PANEL.min(columns - (panel + PANELS - 1) * PANEL),
            target: self.target,
        };
        // The hardware prefetcher misses stores that cover only some channels of each pixel.
        let fetches_target = columns > PANELS * PANEL;
        vectorized!(simd, {
            // Local copies stay in registers, since stores to the target can't alias them.
            let (tile, fetches_target) = ({ tile }, fetches_target);
            let mut firsts = [tile.arithmetic.start(simd, &weights[..lines]); PANELS];
            for (p, first) in firsts.iter_mut().enumerate().skip(1) {
                *first = tile.arithmetic.start(simd, &weights[p * lines..][..lines]);
            }
            let mut next_panels = PANELS * lines..(2 * PANELS * lines).min(weights.len());
            for_each_tile::<ROWS>(
                pixels,
                inlined!(|pixels| {
                    if fetches_target {
                        tile.target.fetch::<PANELS>(tile.channel, targets(pixels));
                    }
                    // Each of the first tiles prefetches one of the panels that come next.
                    let ahead = if next_panels.is_empty() { 0 } else { next_panels.start };
                    next_panels.start += tile.lines;
                    // SAFETY: these are some of the caller's pixels, and its panels.
                    unsafe {
                        tile.compute::<ROWS, PANELS, IS_HALF>(simd, order, firsts, pixels, ahead)
                    };
                }),
            );
        });
    }
}

/// What the tiles of a strip share.
struct Tile<'a, S: Hardware, A: Arithmetic<S>> {
    arithmetic: A,
    /// The group's first input.
    source: *const A::Input,
    /// The first panel.
    weights: *const Line<S, A>,
    lines: usize,
    /// The first panel's first channel in the target.
    channel: usize,
    /// The channels in the last panel.
    last_width: usize,
    target: &'a ConvOutput<'a>,
}

impl<S: Hardware, A: Arithmetic<S>> Tile<'_, S, A> {
    /// The microkernel: computes some pixels in registers, starting each panel from `firsts`.
    ///
    /// # Safety
    ///
    /// The pixels, their tap order and the panels must be those of a checked strip.
    #[inline(always)]
    unsafe fn compute<const ROWS: usize, const PANELS: usize, const IS_HALF: bool>(
        &self,
        simd: S,
        order: &TapOrder<'_>,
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
        let mut add = inlined!(|at: usize, line: *const Line<S, A>| {
            // SAFETY: the tap is in the source, whose every input was checked.
            let input = |start: *const A::Input| unsafe { *start.add(at) };
            let mut vectors = firsts;
            for (p, vector) in vectors.iter_mut().enumerate() {
                // SAFETY: the tap is in the kernel, all of whose lines each panel has.
                *vector = Accumulator::load(simd, unsafe { &*line.add(p * self.lines) });
                let end = self.weights.wrapping_add((p + 1) * self.lines);
                // SAFETY: the line lies in the first panel, and this one ends there.
                let parts =
                    unsafe { A::split(end, line.offset_from_unsigned(self.weights), *vector) };
                if let Some([part, rest]) = parts {
                    for (sum, start) in sums[p].iter_mut().zip(starts) {
                        *sum = self.arithmetic.add(*sum, input(start), part);
                    }
                    *vector = rest;
                }
            }
            for (r, start) in starts.into_iter().enumerate() {
                let input = input(start);
                for p in 0..PANELS {
                    sums[p][r] = self.arithmetic.add(sums[p][r], input, vectors[p]);
                }
            }
        });
        match *order {
            TapOrder::Listed(places) => {
                let mut line = self.weights;
                for &at in places {
                    add(at as usize, line);
                    line = line.wrapping_add(1);
                }
            }
            TapOrder::Runs(runs) => runs.for_each(inlined!(|mut at, line| {
                let mut line = self.weights.wrapping_add(line);
                for _ in 0..runs.len {
                    if const { 2 * ROWS * PANELS >= S::ACCUMULATORS && ROWS > 2 && !IS_HALF } {
                        prefetch::<2, _>(line.wrapping_add(ahead));
                    }
                    add(at, line);
                    // LLVM would otherwise spend a register and an addition on each pixel's address.
                    (line, at) = (line.wrapping_add(1), opaque(at.wrapping_add(runs.stride)));
                }
            })),
        }

        let offsets = targets(pixels);
        for (p, mut sums) in sums.into_iter().enumerate() {
            let (channel, whole) = (self.channel + p * PANEL, if IS_HALF { HALF } else { PANEL });
            if IS_HALF {
                for sums in &mut sums {
                    *sums = sums.low_half();
                }
            }
            // SAFETY: the pixels are in the target, and the channels are in range.
            unsafe {
                if p + 1 < PANELS || self.last_width == whole {
                    Accumulator::write(sums, channel..channel + whole, &offsets, self.target);
                } else {
                    let channels = channel..channel + self.last_width % whole;
                    Accumulator::write(sums, channels, &offsets, self.target);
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
