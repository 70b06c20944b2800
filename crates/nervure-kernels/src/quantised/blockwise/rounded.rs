//! The form that rounds `A` to `i8`, with a scale for each block of each row.
//!
//! Each group of 32 products is summed exactly, in integers, and the groups are added in order. So the bits
//! are the same everywhere, and no row affects another.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use fearless_simd::{i32x16, prelude::*};
use nervure_tensor::Block;

use super::{BlockWeights, BlockwiseGemm, Line, Operands};
use crate::quantised::dot::{Dot, with_dot};
use crate::quantised::dynamic::SMALLEST_SCALE;
use crate::reduce::{Max, Sum, of_lanes};
use crate::simd::math::{ROUNDER, max_or_first};
use crate::simd::{Convert, Hardware, Isa, LANES, Lanes, fma, load, prefetch, splat};

/// The elements of `A` in a [`Group`].
const GROUP: usize = 2 * LANES;

/// How far ahead weights are fetched from memory.
const LINES_AHEAD: usize = 64;

/// Some neighbouring elements of a row of `A`, rounded.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Group {
    /// Four `i8`s each. For 4-bit weights the even elements come first, since those meet the low nibbles.
    quads: [i32; GROUP / 4],
    scale: f32,
    /// The sum of the `i8`s, negated.
    minus_sum: f32,
    /// The same times the middle zero point, which is what integer sums start from.
    start: i32,
}

impl BlockwiseGemm {
    /// Whether `A` can be rounded for such weights.
    pub fn can_round(&self) -> bool {
        self.block >= GROUP && self.bits >= 4
    }

    /// The `i32`s in a rounded row of `A`.
    pub fn rounded_len(&self) -> usize {
        self.k.div_ceil(GROUP) * size_of::<Group>() / size_of::<i32>()
    }

    /// Rounds rows of `A`. A block that holds a NaN or an infinity gets a scale of NaN.
    pub fn round_rows(&self, isa: Isa, a: &[f32], rounded: &mut [i32]) {
        let rows = a.chunks_exact(self.k).zip(rounded.chunks_exact_mut(self.rounded_len()));
        dispatch!(isa, simd => for (row, target) in rows {
            let groups = bytemuck::cast_slice_mut::<_, Group>(target);
            for (block, groups) in row.chunks(self.block).zip(groups.chunks_mut(self.block / GROUP)) {
                let (mut largest, mut poison) = (splat(simd, 0.0), splat(simd, 0.0));
                for values in block.chunks(LANES) {
                    largest = max_or_first(largest, load(simd, values).abs());
                    poison += load(simd, values) * 0.0;
                }
                let largest = of_lanes::<_, Max>(largest);
                let (scale, inverse) = match largest / 127.0 {
                    _ if poison.is_nan().any_true() => (f32::NAN, 0.0),
                    ..SMALLEST_SCALE => (0.0, 0.0),
                    scale => (scale, 127.0 / largest),
                };
                for (values, group) in block.chunks(GROUP).zip(groups) {
                    let (low, high) = values.split_at(LANES.min(values.len()));
                    let (low, high) = (load(simd, low) * inverse + ROUNDER, load(simd, high) * inverse + ROUNDER);
                    let minus_sum = -of_lanes::<_, Sum>((low - ROUNDER) + (high - ROUNDER));
                    (group.scale, group.minus_sum) = (scale, minus_sum);
                    group.start = minus_sum as i32 * self.middle();
                    let (first, second) = if self.bits == 4 { (low.unzip_low(high), low.unzip_high(high)) } else { (low, high) };
                    let bytes = bytemuck::cast_slice_mut(&mut group.quads);
                    Convert::store_bytes(first.to_bits(), &mut bytes[..LANES]);
                    Convert::store_bytes(second.to_bits(), &mut bytes[LANES..]);
                }
            }
        });
    }

    /// Computes a block of the result from rounded rows. Its first column must start a panel.
    pub fn run_rounded(&self, isa: Isa, a: &[i32], weights: BlockWeights<'_>, c: Block<'_, f32>) {
        assert!(self.can_round());
        let mut operands =
            Operands { gemm: *self, a: bytemuck::cast_slice::<_, Group>(a), weights, c };
        with_dot!(isa, simd, dot => match self.bits {
            4 => operands.multiply::<_, _, 4>(simd, dot),
            _ => operands.multiply::<_, _, 8>(simd, dot),
        });
    }
}

/// `BITS` is also the number of lines that a group meets.
impl Operands<'_, Group> {
    fn multiply<S: Hardware, D: Dot<S>, const BITS: usize>(&mut self, simd: S, dot: D) {
        let mut rows = self.c.rows();
        if const { S::ACCUMULATORS >= 24 } {
            rows = self.tiles::<S, D, BITS, 8>(simd, dot, rows);
        } else if const { S::ACCUMULATORS >= 4 } {
            rows = self.tiles::<S, D, BITS, 4>(simd, dot, rows);
        }
        self.tiles::<S, D, BITS, 1>(simd, dot, rows);
    }

    /// Covers as many rows as fill tiles, and returns the others. A tile is one panel wide, since memory
    /// gives one stream of weights much faster than two that are close together.
    #[inline(never)]
    fn tiles<S: Hardware, D: Dot<S>, const BITS: usize, const ROWS: usize>(
        &mut self,
        simd: S,
        dot: D,
        rows: Range<usize>,
    ) -> Range<usize> {
        let end = rows.end - rows.len() % ROWS;
        vectorized!(simd, {
            for panel in self.panels() {
                for row in (rows.start..end).step_by(ROWS) {
                    let sums = self.tile::<S, D, BITS, ROWS>(simd, dot, row, panel);
                    self.finish(row, panel, sums);
                }
            }
        });
        end..rows.end
    }

    #[inline(always)]
    fn tile<S: Hardware, D: Dot<S>, const BITS: usize, const ROWS: usize>(
        &self,
        simd: S,
        dot: D,
        row: usize,
        panel: usize,
    ) -> [Lanes<S>; ROWS] {
        let (gemm, groups) = (self.gemm, self.gemm.k.div_ceil(GROUP));
        let (blocks, shift) = (gemm.blocks(), (gemm.block / GROUP).trailing_zeros());
        let BlockWeights { scales, zeros, .. } = self.weights;
        let mut a = [&[][..]; ROWS];
        for (r, groups_of_row) in a.iter_mut().enumerate() {
            *groups_of_row = &self.a[(row + r) * groups..][..groups];
        }
        let mut sums = [splat(simd, 0.0); ROWS];
        for (group, lines) in self.lines(panel).as_chunks::<BITS>().0[..groups].iter().enumerate() {
            let (number, mut inputs) = (panel * blocks + (group >> shift), [&a[0][group]; ROWS]);
            for r in 0..ROWS {
                inputs[r] = &a[r][group];
            }
            for line in lines {
                prefetch::<2, _>(std::ptr::from_ref(line).wrapping_add(LINES_AHEAD));
            }
            let (scale, totals) = (scales.line(simd, number), products(simd, dot, inputs, lines));
            let mut exact = [splat(simd, 0.0); ROWS];
            for r in 0..ROWS {
                exact[r] = totals[r].to_float();
            }
            if let Some(zeros) = zeros {
                let excess = zeros.line(simd, number) - gemm.middle() as f32;
                for r in 0..ROWS {
                    exact[r] = fma(excess, inputs[r].minus_sum, exact[r]);
                }
            }
            for r in 0..ROWS {
                sums[r] = fma(exact[r], scale * inputs[r].scale, sums[r]);
            }
        }
        sums
    }
}

/// The sums of one group's products for each row, with the middle zero point subtracted.
#[inline(always)]
fn products<S: Hardware, D: Dot<S>, const BITS: usize, const ROWS: usize>(
    simd: S,
    dot: D,
    inputs: [&Group; ROWS],
    lines: &[Line; BITS],
) -> [i32x16<S>; ROWS] {
    let (zero, nibbles) = (i32x16::splat(simd, 0), i32x16::splat(simd, 0x0f0f_0f0f));
    let line = inlined!(|number: usize| i32x16::load_array_ref(simd, &lines[number]));
    let mut totals = [zero; ROWS];
    for r in 0..ROWS {
        totals[r] = i32x16::splat(simd, inputs[r].start);
    }
    if BITS == 4 && ROWS == 1 && D::TAKES_BYTES {
        // A lone row shifts its sum of the high nibbles, which is less work than shifting those.
        let mut high = zero;
        for step in 0..4 {
            totals[0] = dot.dot_signed(totals[0], inputs[0].quads[step], line(step) & nibbles);
            high = dot.dot_signed(high, inputs[0].quads[4 + step], line(step) & !nibbles);
        }
        totals[0] += high >> 4;
        return totals;
    }
    // A pass meets each quad with some bits of one line.
    let pass = inlined!(|mut totals: [i32x16<S>; ROWS], shift: u32| {
        let mut partial = totals;
        for partial in &mut partial {
            *partial = dot.begin_signed(*partial);
        }
        for step in 0..8 {
            let (quad, weights) = match BITS {
                4 => (step / 2 + step % 2 * 4, (line(step / 2) >> (step as u32 % 2 * 4)) & nibbles),
                _ if D::TAKES_BYTES => (step, line(step)),
                _ => (step, (line(step) >> shift) & nibbles),
            };
            for r in 0..ROWS {
                partial[r] = dot.dot_signed(partial[r], inputs[r].quads[quad], weights);
            }
        }
        for r in 0..ROWS {
            totals[r] = dot.end_signed(partial[r], totals[r]);
        }
        totals
    });
    if BITS == 8 && !D::TAKES_BYTES {
        let high = pass([zero; ROWS], 4);
        for r in 0..ROWS {
            totals[r] += high[r] << 4;
        }
    }
    pass(totals, 0)
}
