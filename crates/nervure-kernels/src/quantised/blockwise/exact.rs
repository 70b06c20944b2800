//! The form that leaves `A` in `f32`. It dequantises each weight in a register, and gives the bits that a
//! plain GEMM would.

use std::ops::Range;

use fearless_simd::{i32x16, prelude::*};
use nervure_tensor::Block;

use super::{BlockWeights, BlockwiseGemm, Operands};
use crate::simd::{Hardware, Isa, Lanes, fma, prefetch, splat};

impl BlockwiseGemm {
    /// Computes a block of the result, whose first column must start a panel.
    pub fn run_block(&self, isa: Isa, a: &[f32], weights: BlockWeights<'_>, c: Block<'_, f32>) {
        let mut operands = Operands { gemm: *self, a, weights, c };
        with_token!(isa, simd => operands.multiply(simd));
    }
}

impl Operands<'_, f32> {
    fn multiply<S: Hardware>(&mut self, simd: S) {
        let rows = self.c.rows();
        if const { S::ACCUMULATORS >= 24 } {
            let rest = self.tiles::<S, 8, 2>(simd, rows);
            self.tiles::<S, 1, 4>(simd, rest);
        } else if const { S::ACCUMULATORS >= 4 } {
            let rest = self.tiles::<S, 4, 1>(simd, rows);
            self.tiles::<S, 1, 2>(simd, rest);
        } else {
            self.tiles::<S, 1, 1>(simd, rows);
        }
    }

    /// Covers as many rows as fill tiles, and returns the others.
    #[inline(never)]
    fn tiles<S: Hardware, const ROWS: usize, const PANELS: usize>(
        &mut self,
        simd: S,
        rows: Range<usize>,
    ) -> Range<usize> {
        let end = rows.end - rows.len() % ROWS;
        vectorized!(simd, {
            let all = self.panels();
            for first in all.clone().step_by(PANELS) {
                // The last tile repeats a panel if too few are left.
                let panels = std::array::from_fn(|p| (first + p).min(all.end - 1));
                for row in (rows.start..end).step_by(ROWS) {
                    let sums = self.tile::<S, ROWS, PANELS>(simd, row, panels);
                    for p in 0..PANELS {
                        self.finish(row, panels[p], sums[p]);
                    }
                }
            }
        });
        end..rows.end
    }

    #[inline(always)]
    fn tile<S: Hardware, const ROWS: usize, const PANELS: usize>(
        &self,
        simd: S,
        row: usize,
        panels: [usize; PANELS],
    ) -> [[Lanes<S>; ROWS]; PANELS] {
        let (gemm @ BlockwiseGemm { k, block, bits, .. }, blocks) = (self.gemm, self.gemm.blocks());
        let a: [_; ROWS] = std::array::from_fn(|r| &self.a[(row + r) * k..][..k]);
        let lines: [_; PANELS] = std::array::from_fn(|p| self.lines(panels[p]));
        let per_word = 32 / bits;
        let mask = i32x16::splat(simd, (1 << bits) - 1);
        let mut sums = [[splat(simd, 0.0); ROWS]; PANELS];
        let mut zeros = [splat(simd, gemm.middle() as f32); PANELS];
        let (mut scales, mut words) = (zeros, [mask; PANELS]);
        for (line, first) in (0..k).step_by(per_word).enumerate() {
            if first & (block - 1) == 0 {
                for p in 0..PANELS {
                    let number = panels[p] * blocks + (first >> block.trailing_zeros());
                    scales[p] = self.weights.scales.line(simd, number);
                    if let Some(stated) = self.weights.zeros {
                        zeros[p] = stated.line(simd, number);
                    }
                }
            }
            for p in 0..PANELS {
                words[p] = i32x16::load_array_ref(simd, &lines[p][line]);
                prefetch::<2, _>(lines[p].as_ptr().wrapping_add(line + PANELS * lines[p].len()));
            }
            #[expect(clippy::needless_range_loop, reason = "`step` indexes each row of `a`")]
            for step in first..k.min(first + per_word) {
                for p in 0..PANELS {
                    let values: Lanes<S> = (words[p] & mask).to_float();
                    let weights = (values - zeros[p]) * scales[p];
                    words[p] >>= bits as u32;
                    for r in 0..ROWS {
                        sums[p][r] = fma(splat(simd, a[r][step]), weights, sums[p][r]);
                    }
                }
            }
        }
        sums
    }
}
