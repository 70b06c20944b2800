//! The layout in which [`gemm`](crate::gemm) reads its right-hand matrix.
//!
//! A `k × columns` matrix becomes `[panels, k, 16]`. A *panel* holds 16 columns, and the last is
//! padded with zeros. A *line* is one row of a panel, which is one vector and one cache line. The
//! layout is the same on every instruction set.

use fearless_simd::prelude::*;

use crate::simd::{Isa, load_columns, prefetch};
use crate::walk::advance;

/// The number of columns in a panel.
pub const PANEL: usize = crate::simd::LANES;

/// A strided matrix.
#[derive(Clone, Copy, Debug)]
pub struct Matrix {
    /// The number of rows, which is the GEMM's K.
    pub k: usize,
    /// The number of columns.
    pub columns: usize,
    /// The distance between rows, and between columns.
    pub strides: [isize; 2],
}

impl Matrix {
    /// The packed shape.
    pub fn packed_shape(&self) -> [usize; 3] {
        [self.columns.div_ceil(PANEL), self.k, PANEL]
    }

    /// Packs the matrix whose first element is `source[origin]`.
    pub fn pack(&self, isa: Isa, source: &[f32], origin: usize, packed: &mut [f32]) {
        let step = self.strides[1];
        if self.strides[0] == 1 && step > 1 && self.k > 0 && self.columns > 0 {
            let size = [self.k, self.columns];
            return pack_columns::<false>(isa, &source[origin..], size, step as usize, 1.0, packed);
        }
        self.for_each_line(origin, |line, start, len| {
            let line: &mut [f32; PANEL] = &mut packed.as_chunks_mut().0[line];
            if step == 1 && len == PANEL {
                return line.copy_from_slice(&source[start..][..PANEL]);
            }
            *line = [0.0; PANEL];
            for (column, element) in line[..len].iter_mut().enumerate() {
                *element = source[start.wrapping_add_signed(column as isize * step)];
            }
        });
    }

    /// Undoes [`Self::pack`].
    pub fn unpack(&self, packed: &[f32], target: &mut [f32], origin: usize) {
        self.for_each_line(origin, |line, start, len| {
            for (column, &element) in packed[line * PANEL..][..len].iter().enumerate() {
                target[start.wrapping_add_signed(column as isize * self.strides[1])] = element;
            }
        });
    }

    /// Visits each packed line: its number, where it starts in the matrix, and its real columns.
    #[inline(always)]
    fn for_each_line(&self, origin: usize, mut visit: impl FnMut(usize, usize, usize)) {
        for (panel, column) in (0..self.columns).step_by(PANEL).enumerate() {
            let top = advance([origin], [self.strides[1]], column as isize);
            for row in 0..self.k {
                let [start] = advance(top, [self.strides[0]], row as isize);
                visit(panel * self.k + row, start, PANEL.min(self.columns - column));
            }
        }
    }
}

/// Packs a column-major matrix of `[k, columns]` that isn't empty, times `factor` if `SCALES`.
/// Otherwise it multiplies nothing, since subnormal weights would make that slow.
#[allow(unsafe_code)]
pub(super) fn pack_columns<const SCALES: bool>(
    isa: Isa,
    source: &[f32],
    [k, columns]: [usize; 2],
    stride: usize,
    factor: f32,
    packed: &mut [f32],
) {
    assert!((columns - 1) as u128 * stride as u128 + k as u128 <= source.len() as u128);
    let lines = &mut packed.as_chunks_mut::<PANEL>().0[..columns.div_ceil(PANEL) * k];
    let (whole, last) = lines.split_at_mut(columns / PANEL * k);
    dispatch!(isa, simd => for (panel, lines) in whole.chunks_exact_mut(k).enumerate() {
        let top = source.as_ptr().wrapping_add(panel * PANEL * stride);
        for (number, lines) in lines.as_chunks_mut::<4>().0.iter_mut().enumerate() {
            // Each round fetches a quarter of a cache line's worth of the panel after next.
            for column in 2 * PANEL + number % 4 * 4..2 * PANEL + number % 4 * 4 + 4 {
                prefetch::<2, _>(top.wrapping_add(column * stride + number / 4 * PANEL));
            }
            // SAFETY: the panel has 16 columns, and the last column's end has been checked.
            let loaded = unsafe { load_columns(simd, top.add(4 * number), stride) };
            for (line, values) in lines.iter_mut().zip(loaded) {
                let values = if SCALES { values * factor } else { values };
                values.store_array(line);
            }
        }
    });
    last.fill([0.0; PANEL]);
    // What is left is the last rows of each whole panel, and all of a partial one.
    let partial = columns / PANEL * PANEL;
    for column in if k.is_multiple_of(4) { partial } else { 0 }..columns {
        let rows = if column < partial { k / 4 * 4 } else { 0 }..k;
        let lines = &mut lines[column / PANEL * k..][rows.clone()];
        for (line, &element) in lines.iter_mut().zip(&source[column * stride..][rows]) {
            line[column % PANEL] = if SCALES { element * factor } else { element };
        }
    }
}
