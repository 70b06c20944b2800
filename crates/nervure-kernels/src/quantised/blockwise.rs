//! GEMM with weights of 2, 4 or 8 bits, which have a scale and a zero point for each block along K.
//!
//! The weights are [packed](crate::pack) as a matrix of 32-bit words, so they keep their size. Each word
//! holds the next few values of one column, the first in its low bits.

mod exact;
mod rounded;

use std::ops::Range;

use nervure_tensor::Block;

use crate::gemm::Layout;
use crate::matmul::layout::load_line;
use crate::pack::PANEL;
use crate::simd::{Hardware, Lanes, load, store};

/// One word for each column of a panel.
type Line = [i32; PANEL];

/// The sizes of `A × B + bias`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockwiseGemm {
    /// The columns of `A`, which is dense.
    pub k: usize,
    /// The columns of the result.
    pub columns: usize,
    /// The values in a block: a power of two, and at least 16.
    pub block: usize,
    /// The bits of a value: 2, 4 or 8.
    pub bits: usize,
}

/// All that `B` is made of, and the bias.
#[derive(Clone, Copy, Debug)]
pub struct BlockWeights<'a> {
    /// The packed words.
    pub words: &'a [i32],
    /// The scales.
    pub scales: Parameters<'a>,
    /// The zero points, unless all are in the middle of the values' range.
    pub zeros: Option<Parameters<'a>>,
    /// A term for each column.
    pub bias: Option<&'a [f32]>,
}

/// A packed matrix with a number for each block of each column.
#[derive(Clone, Copy, Debug)]
pub struct Parameters<'a> {
    /// The elements.
    pub values: &'a [f32],
    /// One of the packed layouts.
    pub layout: Layout,
}

impl Parameters<'_> {
    /// The line with this number, counting through all panels.
    #[inline(always)]
    fn line<S: Hardware>(self, simd: S, number: usize) -> Lanes<S> {
        load_line(simd, self.layout.half(), &self.values[number * self.layout.line_len()..])
    }
}

/// The value at a position of some bytes that hold values of `bits` bits, the first in the low bits.
#[inline]
pub fn unpacked(bytes: &[u8], bits: usize, position: usize) -> u8 {
    bytes[position * bits / 8] >> (position * bits % 8) & u8::MAX >> (8 - bits)
}

impl BlockwiseGemm {
    /// The blocks in a column.
    pub fn blocks(&self) -> usize {
        self.k.div_ceil(self.block)
    }

    /// The words in a column.
    pub fn words(&self) -> usize {
        self.blocks() * (self.block * self.bits / 32)
    }

    /// The zero point of a block that has none stated.
    pub fn middle(&self) -> i32 {
        1 << (self.bits - 1)
    }
}

/// The operands of one block of the result, whose rows of `A` hold `T`s.
struct Operands<'a, T> {
    gemm: BlockwiseGemm,
    a: &'a [T],
    weights: BlockWeights<'a>,
    c: Block<'a, f32>,
}

impl<'a, T> Operands<'a, T> {
    /// The block's panels.
    fn panels(&self) -> Range<usize> {
        assert!(self.c.columns().start.is_multiple_of(PANEL));
        self.c.columns().start / PANEL..self.c.columns().end.div_ceil(PANEL)
    }

    /// The lines of a panel.
    #[inline(always)]
    fn lines(&self, panel: usize) -> &'a [Line] {
        &self.weights.words.as_chunks().0[panel * self.gemm.words()..][..self.gemm.words()]
    }

    /// Adds the bias to the sums of some rows of a panel, and stores them.
    #[inline(always)]
    fn finish<S: Hardware, const ROWS: usize>(
        &mut self,
        row: usize,
        panel: usize,
        sums: [Lanes<S>; ROWS],
    ) {
        let column = panel * PANEL;
        let bias = self.weights.bias.map_or(&[-0.0; PANEL][..], |bias| &bias[column..]);
        let bias = load(sums[0].simd, bias);
        for (r, &sum) in sums.iter().enumerate() {
            store(sum + bias, self.c.row(row + r, column..column + PANEL));
        }
    }
}
