//! Convolution as a product whose rows are read in place, for floats and for bytes alike.
//!
//! A tile of pixels by panels stays in registers while it takes every tap in order, and within a tap
//! every channel. So no choice of tile changes a bit.

#![allow(unsafe_code)]

use std::ops::Range;

use super::Target;
use super::windows::{Region, Taps, Windows};
use crate::isa::vectorized;
use crate::lanes::Hardware;
use crate::pack::PANEL;
use crate::prefetch::prefetch;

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

    /// Passes sums on to [`Target::write`], which also says when it is safe.
    unsafe fn finish<const ROWS: usize>(
        sums: [Self::Lanes; ROWS],
        channels: Range<usize>,
        offsets: &[usize; ROWS],
        target: &Target<'_>,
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
    target: &'a Target<'a>,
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
    target: &Target<'_>,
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
    for first in panels.clone().step_by(block) {
        let end = (first + block).min(panels.end);
        for region in windows.regions.iter().filter(|region| is_wanted(region)) {
            region.for_each_chunk(span.clone(), |pixels| {
                let (mut group, mut panel, mut left) =
                    (first / per_group, first % per_group, end - first);
                while left > 0 {
                    let band = Band { taps: &region.taps, pixels, group, panel };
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
    taps: &'a Taps,
    pixels: &'a [[usize; 2]],
    group: usize,
    panel: usize,
}

/// Each unsafe method needs a band of the checked windows, whose group has the panels that it covers.
impl<S: Hardware, A: Arithmetic<S>> Operands<'_, S, A> {
    /// A copy stays in registers, where a store to the target can't be taken to change it.
    #[inline(always)]
    fn copy(&mut self) -> Operands<'_, S, A> {
        Operands { ..*self }
    }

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
            } else if const { A::IS_CRAMPED } {
                self.band::<4, 1>(simd, band)
            } else if const { S::ACCUMULATORS >= 6 } {
                self.band::<6, 1>(simd, band)
            } else {
                self.tiles::<1, 1>(simd, band);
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
                self.tiles::<ROWS, PANELS>(simd, Band { pixels: tall, ..band });
            }
            match left {
                0 => {}
                1 => self.tiles::<1, PANELS>(simd, Band { pixels: short, ..band }),
                _ => self.tiles::<4, PANELS>(simd, Band { pixels: short, ..band }),
            }
        }
        PANELS
    }

    #[inline(never)]
    unsafe fn tiles<const ROWS: usize, const PANELS: usize>(&mut self, simd: S, band: Band<'_>) {
        vectorized!(simd, {
            let (mut operands, mut number) = (self.copy(), 0);
            for_each_tile::<ROWS>(
                band.pixels,
                #[inline(always)]
                |pixels| {
                    // The first few tiles each fetch one of the panels that come next.
                    let ahead = if number < PANELS { PANELS + number } else { 0 };
                    // SAFETY: these are some of the caller's pixels.
                    unsafe { operands.tile::<ROWS, PANELS>(simd, band, pixels, ahead) };
                    number += 1;
                },
            );
        });
    }

    /// Computes some of a band's pixels in registers.
    #[inline(always)]
    unsafe fn tile<const ROWS: usize, const PANELS: usize>(
        &mut self,
        simd: S,
        band: Band<'_>,
        pixels: &[[usize; 2]; ROWS],
        ahead: usize,
    ) {
        let Groups { factors, factor_stride, columns, lines, .. } = self.groups;
        let Band { taps, group, panel, .. } = band;
        let weights = &self.weights[(group * columns.div_ceil(PANEL) + panel) * lines..];
        let ahead = if ahead * lines < weights.len() { ahead * lines } else { 0 };
        let mut sums = [[self.arithmetic.start(simd, &weights[..lines]); ROWS]; PANELS];
        for (p, sums) in sums.iter_mut().enumerate().skip(1) {
            *sums = [self.arithmetic.start(simd, &weights[p * lines..][..lines]); ROWS];
        }
        let mut starts = [self.source.as_ptr().wrapping_add(group * factors * factor_stride); ROWS];
        for (start, [source, _]) in starts.iter_mut().zip(pixels) {
            *start = start.wrapping_add(*source);
        }

        if columns > PANELS * PANEL {
            // The hardware doesn't foresee pieces of pixels.
            self.target
                .fetch::<PANELS>(group * columns + panel * PANEL, pixels.map(|[_, target]| target));
        }

        // A row of taps is one long run where both operands carry on from each tap to the next.
        let stride = if factors == 1 { taps.source_step } else { factor_stride };
        let is_one_run = taps.tap_step == 1 && taps.source_step == factors.wrapping_mul(stride);
        let (runs, len) = if is_one_run { (1, taps.len * factors) } else { (taps.len, factors) };
        // With no channels the operands are empty, however many taps they claim.
        for row in if factors == 0 { &[][..] } else { &taps.rows } {
            for run in 0..runs {
                let tap = row.tap.wrapping_add_signed(run as isize * taps.tap_step);
                let mut line = weights.as_ptr().wrapping_add(tap * factors);
                let mut at = row.source + run * taps.source_step;
                for _ in 0..len {
                    let mut vectors = [sums[0][0]; PANELS];
                    for (p, vector) in vectors.iter_mut().enumerate() {
                        // SAFETY: the tap is in the kernel, all of whose lines each panel has.
                        *vector = A::load(simd, unsafe { &*line.add(p * lines) });
                    }
                    if const { 2 * ROWS * PANELS >= S::ACCUMULATORS && ROWS > 2 } {
                        prefetch::<2, _>(line.wrapping_add(ahead));
                    }
                    for r in 0..ROWS {
                        // SAFETY: the tap is in the source, whose every factor was checked.
                        let factor = unsafe { *starts[r].add(at) };
                        for p in 0..PANELS {
                            sums[p][r] = self.arithmetic.add(simd, sums[p][r], factor, vectors[p]);
                        }
                    }
                    (line, at) = (line.wrapping_add(1), at.wrapping_add(stride));
                    // LLVM would otherwise spend a register and an addition on each pixel's address.
                    at = opaque(at);
                }
            }
        }

        let offsets = targets(pixels);
        for (p, sums) in sums.into_iter().enumerate() {
            let column = (panel + p) * PANEL;
            let channel = group * columns + column;
            // SAFETY: the pixels are in the target, and the channels are among their own.
            unsafe {
                if p + 1 < PANELS || column + PANEL <= columns {
                    A::finish(sums, channel..channel + PANEL, &offsets, self.target);
                } else {
                    let channels = channel..channel + columns % PANEL;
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
