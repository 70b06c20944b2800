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
    pub fn pack(&self, source: &[f32], origin: usize, packed: &mut [f32]) {
        let step = self.strides[1];
        if self.strides[0] == 1 && step != 1 && self.k > 0 {
            return self.pack_by_columns(source, origin, packed);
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

    /// Packs a transposed matrix, reading it in the order that it lies in.
    fn pack_by_columns(&self, source: &[f32], origin: usize, packed: &mut [f32]) {
        for (panel, first) in (0..self.columns).step_by(PANEL).enumerate() {
            let lines = &mut packed.as_chunks_mut::<PANEL>().0[panel * self.k..][..self.k];
            let columns = PANEL.min(self.columns - first);
            if columns < PANEL {
                lines.fill([0.0; PANEL]);
            }
            for column in 0..columns {
                let [top] = advance([origin], [self.strides[1]], (first + column) as isize);
                for (line, &element) in lines.iter_mut().zip(&source[top..][..self.k]) {
                    line[column] = element;
                }
            }
        }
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

/// Packs a column-major matrix of `[k, columns]`, times a factor. K must be a multiple of 4.
#[allow(unsafe_code)]
pub(super) fn pack_columns(
    isa: Isa,
    source: &[f32],
    [k, columns]: [usize; 2],
    stride: usize,
    factor: f32,
    packed: &mut [f32],
) {
    assert!(
        k.is_multiple_of(4)
            && (columns - 1) as u128 * stride as u128 + k as u128 <= source.len() as u128
    );
    let (whole, last) = packed.as_chunks_mut::<PANEL>().0.split_at_mut(columns / PANEL * k);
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
                (values * factor).store_array(line);
            }
        }
    });
    if !columns.is_multiple_of(PANEL) {
        last[..k].fill([0.0; PANEL]);
    }
    for column in columns / PANEL * PANEL..columns {
        for (line, &element) in last.iter_mut().zip(&source[column * stride..][..k]) {
            line[column % PANEL] = element * factor;
        }
    }
}
