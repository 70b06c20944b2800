//! Copies that exchange two axes, a square of vectors at a time.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use fearless_simd::{prelude::*, u8x16, u16x8, u32x4, u32x8, u64x2};

use super::copy::{Axes, for_each_start};
use crate::simd::{Hardware, Isa};
use crate::walk::Axis;

/// The rows of the source that are worked on together, which stay in the L1 cache.
const BAND: usize = 64;

/// Matrices whose rows are contiguous in the source, and whose columns are in the target.
pub(super) struct Transpose {
    width: usize,
    height: usize,
    /// The distance between the source's rows, and between the target's columns.
    steps: [usize; 2],
    outer: Axes,
    /// The bytes in an element.
    size: usize,
}

impl Transpose {
    /// Finds such matrices among a copy's axes, if each side fills 16 bytes.
    pub fn new(axes: &[Axis<2>], size: usize) -> Option<Self> {
        let contiguous_in = |side: usize| {
            axes.iter().position(|Axis { size: len, strides }| {
                strides[side] == 1 && strides[1 - side] > 1 && len * size >= 16
            })
        };
        let (along, down) = (contiguous_in(0)?, contiguous_in(1)?);
        let others = (0..axes.len()).filter(|&axis| axis != along && axis != down);
        Some(Self {
            width: axes[along].size,
            height: axes[down].size,
            steps: [axes[down].strides[0] as usize, axes[along].strides[1] as usize],
            outer: others.map(|axis| axes[axis]).collect(),
            size,
        })
    }

    /// Copies every matrix. It returns false, having done nothing, if there are no vectors.
    pub fn run(&self, isa: Isa, starts: [usize; 2], source: &[u8], target: &mut [u8]) -> bool {
        with_token!(isa, simd => self.with_widest(simd, starts, source, target))
    }

    fn with_widest<S: Hardware>(
        &self,
        simd: S,
        starts: [usize; 2],
        source: &[u8],
        target: &mut [u8],
    ) -> bool {
        if const { S::IS_SCALAR } {
            return false;
        }
        let side = self.width.min(self.height);
        let squares = match self.size {
            1 => Self::squares::<S, u8x16<S>, 16>,
            2 => Self::squares::<S, u16x8<S>, 8>,
            8 => Self::squares::<S, u64x2<S>, 2>,
            // Squares of 16 are several times slower on AMD, where their stores collide.
            _ if side >= 8 => Self::squares::<S, u32x8<S>, 8>,
            _ => Self::squares::<S, u32x4<S>, 4>,
        };
        for_each_start(&self.outer, starts, &mut |[from, to]| {
            squares(self, simd, &source[from * self.size..], &mut target[to * self.size..]);
        });
        true
    }

    /// Copies one matrix. The last square along each axis overlaps the one before it.
    fn squares<S: Hardware, V: SimdBase<S, Element: Pod>, const N: usize>(
        &self,
        simd: S,
        source: &[u8],
        target: &mut [u8],
    ) {
        let (source, target) = (cast_slice(source), cast_slice_mut(target));
        vectorized!(simd, {
            let Self { width, height, steps: [row_step, column_step], .. } = *self;
            let (source, target): (&[V::Element], &mut [V::Element]) = (source, &mut *target);
            for band in (0..height).step_by(BAND) {
                for x in (0..width).step_by(N) {
                    for y in (band..height.min(band + BAND)).step_by(N) {
                        let (x, y) = (x.min(width - N), y.min(height - N));
                        let (source, target) =
                            (&source[y * row_step + x..], &mut target[x * column_step + y..]);
                        let mut lines = [V::from_slice(simd, &source[..N]); N];
                        for (row, line) in lines.iter_mut().enumerate().skip(1) {
                            *line = V::from_slice(simd, &source[row * row_step..][..N]);
                        }
                        for (column, line) in transposed(lines).into_iter().enumerate() {
                            line.store_slice(&mut target[column * column_step..][..N]);
                        }
                    }
                }
            }
        });
    }
}

/// Each round is a perfect shuffle, which rotates the bits of an element's position by one.
#[inline(always)]
fn transposed<S: Simd, V: SimdBase<S>, const N: usize>(mut lines: [V; N]) -> [V; N] {
    let mut round = inlined!(|| {
        let old = lines;
        for i in 0..N / 2 {
            (lines[2 * i], lines[2 * i + 1]) = old[i].interleave(old[i + N / 2]);
        }
    });
    // LLVM doesn't unroll a loop this long, and the lines would then stay in memory.
    round();
    if const { N >= 4 } {
        round();
    }
    if const { N >= 8 } {
        round();
    }
    if const { N >= 16 } {
        round();
    }
    lines
}
