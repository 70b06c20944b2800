//! Matrix products: `C = activation(A × B + bias)`.
//!
//! Each element of `C` starts at zero, takes its products in order by fused multiply-adds, and then
//! its bias. So no choice of tile changes a bit, and nor does fusing the bias or the activation.

#![allow(unsafe_code)]

use std::ops::Range;

use fearless_simd::prelude::*;

use crate::isa::{Isa, dispatch, vectorized};
use crate::lanes::{Hardware, Lanes, fma, load, splat, store};
use crate::pack::PANEL;
use crate::pointwise::Unary;

/// How much of `B` to sweep all rows over before moving on, so that it stays in the L2 cache.
const BLOCK_BYTES: usize = 256 << 10;

/// The sizes of a product, and how its operands lie in memory. `C` is dense.
#[derive(Clone, Copy, Debug)]
pub struct Gemm {
    /// The rows of `A` and `C`.
    pub rows: usize,
    /// The columns of `A`, which are adjacent, and the rows of `B`.
    pub depth: usize,
    /// The columns of `B` and `C`.
    pub columns: usize,
    /// The distance between rows of `A`.
    pub a_stride: usize,
    /// How `B` is laid out.
    pub b_layout: Layout,
    /// Applied last.
    pub activation: Option<Unary>,
}

/// A layout in which `B` can be read a panel at a time.
#[derive(Clone, Copy, Debug)]
pub enum Layout {
    /// As [`crate::pack`] leaves it.
    Packed,
    /// Row-major with this distance between rows. The columns must fill whole panels.
    Rows(usize),
}

impl Gemm {
    /// Computes the product. A bias has one element a column.
    pub fn run(&self, isa: Isa, a: &[f32], b: &[f32], bias: Option<&[f32]>, c: &mut [f32]) {
        let Self { rows, depth, columns, a_stride, .. } = *self;
        if rows == 0 || columns == 0 {
            return;
        }
        let panels = columns.div_ceil(PANEL);
        let (panel_stride, b_stride) = match self.b_layout {
            Layout::Packed => (depth * PANEL, PANEL),
            Layout::Rows(stride) => (PANEL, stride),
        };
        // Wide arithmetic, so that absurd sizes can't wrap past the checks.
        let reach = |count: usize, stride: usize| (count - 1) as u128 * stride as u128;
        if depth > 0 {
            assert!(reach(rows, a_stride) + depth as u128 <= a.len() as u128);
            let last_line = reach(panels, panel_stride) + reach(depth, b_stride);
            assert!(last_line + PANEL as u128 <= b.len() as u128);
        }
        assert!(rows.checked_mul(columns) == Some(c.len()));
        assert!(bias.is_none_or(|bias| bias.len() == columns));

        let mut operands =
            Operands { a, b, bias, c, depth, columns, a_stride, b_stride, panel_stride };
        let block = match rows {
            1 => panels,
            _ => (BLOCK_BYTES / (4 * PANEL * depth.max(1)) / 4).max(1) * 4,
        };
        let mut first = 0;
        while first < panels {
            let last = panels.min(first + block);
            dispatch!(isa, simd => operands.sweep(simd, rows, first..last));
            first = last;
        }
        if let Some(activation) = self.activation {
            activation.apply_in_place(isa, c);
        }
    }
}

/// Operands that [`Gemm::run`] has checked against their sizes.
struct Operands<'a> {
    a: &'a [f32],
    b: &'a [f32],
    bias: Option<&'a [f32]>,
    c: &'a mut [f32],
    depth: usize,
    columns: usize,
    a_stride: usize,
    b_stride: usize,
    panel_stride: usize,
}

impl Operands<'_> {
    /// Covers all rows of some panels with the tallest tiles that fit.
    #[inline(always)]
    fn sweep<S: Hardware>(&mut self, simd: S, rows: usize, panels: Range<usize>) {
        let mut row = 0;
        while row < rows {
            let panels = panels.clone();
            row += match rows - row {
                _ if S::ACCUMULATORS == 1 => self.band::<S, 1>(simd, row, panels),
                1 => self.band::<S, 1>(simd, row, panels),
                2 | 3 => self.band::<S, 2>(simd, row, panels),
                // Four and four run at full speed, but six and two would wait for memory.
                4 | 5 | 8 => self.band::<S, 4>(simd, row, panels),
                _ => self.band::<S, 6>(simd, row, panels),
            };
        }
    }

    /// Covers `ROWS` rows of some panels with the widest tiles that fit, and returns `ROWS`.
    #[inline(always)]
    fn band<S: Hardware, const ROWS: usize>(
        &mut self,
        simd: S,
        row: usize,
        panels: Range<usize>,
    ) -> usize {
        let mut panel = panels.start;
        while panel < panels.end {
            let left = panels.end - panel;
            // SAFETY: `sweep` keeps the rows, and these tests the panels, within what `run` checked.
            panel += unsafe {
                if const { S::ACCUMULATORS >= 4 * ROWS } && left >= 4 && left != 5 {
                    self.tile::<S, ROWS, 4>(simd, row, panel)
                } else if const { S::ACCUMULATORS >= 3 * ROWS } && left >= 3 {
                    self.tile::<S, ROWS, 3>(simd, row, panel)
                } else if const { S::ACCUMULATORS >= 2 * ROWS } && left >= 2 {
                    self.tile::<S, ROWS, 2>(simd, row, panel)
                } else {
                    self.tile::<S, ROWS, 1>(simd, row, panel)
                }
            };
        }
        ROWS
    }

    /// Computes `ROWS` rows of `PANELS` panels in registers, and returns `PANELS`.
    ///
    /// # Safety
    ///
    /// The tile must lie within the rows and panels that [`Gemm::run`] checked.
    #[inline(never)]
    unsafe fn tile<S: Hardware, const ROWS: usize, const PANELS: usize>(
        &mut self,
        simd: S,
        row: usize,
        panel: usize,
    ) -> usize {
        vectorized!(simd, {
            let Self { depth, columns, a_stride, b_stride, panel_stride, .. } = *self;
            let a = self.a.as_ptr().wrapping_add(row * a_stride);
            let b = self.b.as_ptr().wrapping_add(panel * panel_stride);
            let mut sums = [[splat(simd, 0.0); ROWS]; PANELS];
            for k in 0..depth {
                let mut weights = [splat(simd, 0.0); PANELS];
                for (p, weight) in weights.iter_mut().enumerate() {
                    // SAFETY: `run` checked the last line of the last panel.
                    let line = unsafe { &*b.add(k * b_stride + p * panel_stride).cast() };
                    *weight = Lanes::load_array_ref(simd, line);
                }
                for r in 0..ROWS {
                    // SAFETY: `run` checked the last element of the last row.
                    let factor = splat(simd, unsafe { *a.add(r * a_stride + k) });
                    for (sums, weight) in sums.iter_mut().zip(weights) {
                        sums[r] = fma(factor, weight, sums[r]);
                    }
                }
            }

            for (p, mut sums) in sums.into_iter().enumerate() {
                let column = (panel + p) * PANEL;
                let width = if p + 1 < PANELS { PANEL } else { PANEL.min(columns - column) };
                if let Some(bias) = self.bias {
                    // SAFETY: the panel starts within the columns, and `width` ends within them.
                    let bias = load(simd, unsafe { bias.get_unchecked(column..column + width) });
                    for sum in &mut sums {
                        *sum += bias;
                    }
                }
                for (r, sum) in sums.into_iter().enumerate() {
                    let start = (row + r) * columns + column;
                    // SAFETY: as for the bias, and `c` has every row.
                    store(sum, unsafe { self.c.get_unchecked_mut(start..start + width) });
                }
            }
        });
        PANELS
    }
}
