//! Matmul with low-bit weights that have a scale and a zero point for each block along K.
//!
//! The weights stay quantised in memory. A band of columns at a time is dequantised just before its
//! GEMM.

use crate::Isa;
use crate::gemm::{Gemm, Layout};
use crate::pack::PANEL;

/// The columns in a band.
const BAND: usize = 4 * PANEL;

/// The sizes of `A × B`, where `B` is stored as `[columns, blocks, block]` quantised values.
#[derive(Clone, Copy, Debug)]
pub struct BlockwiseMatmul {
    /// The rows of `A`, which is dense.
    pub rows: usize,
    /// The columns of `A`.
    pub k: usize,
    /// The columns of the result.
    pub columns: usize,
    /// The values in a block, which fill whole bytes.
    pub block: usize,
    /// The bits of a value, which divide 8. The first value of a byte is in its low bits.
    pub bits: usize,
}

impl BlockwiseMatmul {
    /// The elements of scratch space that [`Self::run`] needs.
    pub fn scratch_len(&self) -> usize {
        (self.k + self.rows) * BAND
    }

    /// The quantised value at a position of some packed bytes.
    #[inline]
    pub fn code(&self, bytes: &[u8], position: usize) -> f32 {
        let bit = position * self.bits;
        f32::from(bytes[bit / 8] >> (bit % 8) & u8::MAX >> (8 - self.bits))
    }

    /// Computes `A × B`. `affine` gives the scale and the zero point of a column's block.
    pub fn run(
        &self,
        isa: Isa,
        a: &[f32],
        packed: &[u8],
        affine: impl Fn(usize, usize) -> (f32, f32),
        scratch: &mut [f32],
        target: &mut [f32],
    ) {
        let Self { rows, k, columns, block, bits } = *self;
        let (weights, sums) = scratch.split_at_mut(k * BAND);
        let column_bytes = k.div_ceil(block) * block * bits / 8;
        for first in (0..columns).step_by(BAND) {
            let width = BAND.min(columns - first);
            if width < BAND {
                weights.fill(0.0);
            }
            for column in 0..width {
                let lines = &mut weights.as_chunks_mut::<PANEL>().0[column / PANEL * k..][..k];
                let packed = &packed[(first + column) * column_bytes..];
                for (number, lines) in lines.chunks_mut(block).enumerate() {
                    let (scale, zero) = affine(first + column, number);
                    for (i, line) in lines.iter_mut().enumerate() {
                        line[column % PANEL] =
                            (self.code(packed, number * block + i) - zero) * scale;
                    }
                }
            }
            let (b_layout, sums) = (Layout::Packed, &mut sums[..rows * width]);
            Gemm { rows, k, columns: width, a_stride: k, b_layout, activation: None }
                .run(isa, a, weights, None, sums);
            for (sums, row) in sums.chunks_exact(width).zip(target.chunks_exact_mut(columns)) {
                row[first..][..width].copy_from_slice(sums);
            }
        }
    }
}
