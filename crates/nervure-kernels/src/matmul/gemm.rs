//! GEMM: `C = activation(A × B + bias)`.
//!
//! Each element of `C` starts at zero, accumulates along K in order with fused multiply-adds, and
//! then gets its bias. So neither the tile shape nor fusing the bias and the activation changes a
//! bit. Tiny elements of `A` are [flushed](crate::flush) first.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ops::Range;

use fearless_simd::prelude::*;

use super::layout::load_line;
pub use super::layout::{Half, Layout};
use crate::flush::OPERAND;
use crate::pack::{PANEL, pack_columns};
use crate::pointwise::Unary;
use crate::simd::emulated::Lines;
use crate::simd::math::at_least;
use crate::simd::{Hardware, Isa, LANES, Lanes, fma, load, load_columns, prefetch, splat, store};
use nervure_tensor::Block;

/// The bytes of `B` in a cache block. All rows of `A` use a block while it is in the L2 cache.
const BLOCK_BYTES: usize = 256 << 10;

/// The elements of `A` that are flushed at a time, on the stack.
const FLUSHED_LEN: usize = 12 << 10;

/// The sizes of a GEMM, and how its operands lie in memory. `C` is dense.
#[derive(Clone, Copy, Debug)]
pub struct Gemm {
    /// The rows of `A` and `C`.
    pub rows: usize,
    /// The columns of `A`, which are adjacent, and the rows of `B`.
    pub k: usize,
    /// The columns of `B` and `C`.
    pub columns: usize,
    /// The distance between rows of `A`.
    pub a_stride: usize,
    /// How `B` is laid out.
    pub b_layout: Layout,
    /// Applied last.
    pub activation: Option<Unary>,
}

impl Gemm {
    /// Computes all of `C`. A bias has one element for each column.
    pub fn run(&self, isa: Isa, a: &[f32], b: &[f32], bias: Option<&[f32]>, c: &mut [f32]) {
        if self.columns > 0 {
            self.run_block(isa, a, b, bias, Block::whole(c, self.columns));
        }
    }

    /// Computes a block of `C`, whose first column must start a panel.
    pub fn run_block(
        &self,
        isa: Isa,
        a: &[f32],
        b: &[f32],
        bias: Option<&[f32]>,
        mut c: Block<'_, f32>,
    ) {
        let Self { rows, k, columns, a_stride, .. } = *self;
        assert!(c.size() == [rows, columns] && c.columns().start.is_multiple_of(PANEL));
        if c.rows().is_empty() || c.columns().is_empty() {
            return;
        }
        let panels = columns.div_ceil(PANEL);
        let [panel_stride, b_stride] = self.b_layout.strides(k);
        // Wide arithmetic, so that absurd sizes can't wrap past the checks.
        let reach = |count: usize, stride: usize| (count - 1) as u128 * stride as u128;
        assert!(k == 0 || reach(rows, a_stride) + k as u128 <= a.len() as u128);
        if k > 0 && !matches!(self.b_layout, Layout::Columns { .. }) {
            let last_line = reach(panels, panel_stride) + reach(k, b_stride);
            assert!(last_line + self.b_layout.line_len() as u128 <= b.len() as u128);
        }
        assert!(bias.is_none_or(|bias| bias.len() == columns));

        let relu = matches!(self.activation, Some(Unary::Relu));
        let (row, column) = (c.rows().start, c.columns().start);
        let mut operands = Operands {
            // If K is 0, the operands may be empty.
            a: a.get(row * a_stride..).unwrap_or(a),
            b: b.get(column / PANEL * panel_stride..).unwrap_or(b),
            bias: bias.map(|bias| &bias[column..]),
            c: c.matrix().wrapping_add(row * columns + column),
            relu,
            rows: c.rows().len(),
            k,
            columns: c.columns().len(),
            c_stride: columns,
            a_stride,
            b_stride,
            panel_stride,
            next_block: 0,
            half: self.b_layout.half(),
        };
        match (self.b_layout, operands.needs_flushing(isa)) {
            (Layout::Columns { stride, factor }, has_tiny) => {
                operands.run_staged(isa, stride, factor, has_tiny)
            }
            (_, false) => operands.run(isa),
            (_, true) => operands.run_flushed(isa),
        }
        // Any other activation costs far more than a second pass over `C` does.
        if let Some(activation) = self.activation.filter(|_| !relu) {
            c.for_each_run(|run| activation.apply_in_place(isa, run));
        }
    }
}

/// A block's operands, which [`Gemm::run_block`] has checked against their sizes.
///
/// The unsafe methods need the rows, panels and columns that they cover to lie within those sizes.
#[derive(Clone, Copy)]
struct Operands<'a> {
    a: &'a [f32],
    b: &'a [f32],
    bias: Option<&'a [f32]>,
    c: *mut f32,
    relu: bool,
    rows: usize,
    k: usize,
    columns: usize,
    a_stride: usize,
    b_stride: usize,
    c_stride: usize,
    panel_stride: usize,
    /// The offset of the next cache block of `B`, or 0 if it isn't worth prefetching.
    next_block: usize,
    half: Option<Half>,
}

impl Operands<'_> {
    /// Whether the last panel is mostly padding, so that it is faster to vectorise it over rows.
    #[inline(always)]
    fn has_strip<S: Hardware>(&self, _: S) -> bool {
        let is_narrow = self.rows >= LANES && matches!(self.columns % PANEL, 1..=4) && self.k >= 4;
        is_narrow && self.half.is_none() && !S::EMULATES_FMA
    }

    #[inline(always)]
    fn needs_flushing(&self, isa: Isa) -> bool {
        let Self { a, rows, k, columns, a_stride, .. } = *self;
        match a_stride <= k || rows == 1 {
            _ if k == 0 => false,
            // A strip flushes what it loads. With so few columns, a scan would add half to the time.
            _ if columns < PANEL && with_token!(isa, simd => self.has_strip(simd)) => false,
            true => OPERAND.changes(isa, &a[..(rows - 1) * a_stride + k]),
            false => OPERAND.changes_rows(isa, a, [rows, k], a_stride),
        }
    }

    /// Multiplies by a column-major `B`, of which it packs a few panels at a time.
    #[inline(never)]
    fn run_staged(&mut self, isa: Isa, stride: usize, factor: f32, has_tiny: bool) {
        #[repr(align(64))]
        struct Staged([f32; Layout::STAGED_LEN]);

        let (Self { b, k, columns, .. }, mut staged) = (*self, Staged([0.0; _]));
        assert!(Layout::suits_columns(k));
        let width = Layout::STAGED_LEN / (k * PANEL) * PANEL;
        for first in (0..columns).step_by(width) {
            let columns = width.min(columns - first);
            let source = &b[first * stride..];
            pack_columns::<true>(isa, source, [k, columns], stride, factor, &mut staged.0);
            let (bias, c) = (self.bias.map(|bias| &bias[first..]), self.c.wrapping_add(first));
            let mut band = Operands {
                b: &staged.0,
                bias,
                c,
                columns,
                b_stride: PANEL,
                panel_stride: k * PANEL,
                ..*self
            };
            if has_tiny { band.run_flushed(isa) } else { band.run(isa) }
        }
    }

    fn run(&mut self, isa: Isa) {
        match self.half.is_some() {
            true => with_token!(isa, simd => self.multiply::<_, true>(simd)),
            false => with_token!(isa, simd => self.multiply::<_, false>(simd)),
        }
    }

    /// Multiplies a flushed copy of `A`, a band of rows at a time.
    #[cold]
    #[inline(never)]
    fn run_flushed(&mut self, isa: Isa) {
        let Self { a, rows, k, a_stride, c_stride, .. } = *self;
        let height = match FLUSHED_LEN / k {
            0 => return self.run_flushed_long_rows(isa),
            fitting @ ..6 => fitting,
            fitting => fitting / 6 * 6,
        };
        let mut room = [MaybeUninit::<f32>::uninit(); FLUSHED_LEN];
        let room = &mut room[..height.min(rows) * k];
        room.fill(MaybeUninit::new(0.0));
        // SAFETY: it has just been filled.
        let copy = unsafe { &mut *(std::ptr::from_mut(room) as *mut [f32]) };
        for first in (0..rows).step_by(height) {
            for (row, target) in (first..rows).zip(copy.chunks_exact_mut(k)) {
                OPERAND.copy(isa, &a[row * a_stride..][..k], target);
            }
            let (rows, c) = (height.min(rows - first), self.c.wrapping_add(first * c_stride));
            Operands { a: copy, a_stride: k, rows, c, ..*self }.run(isa);
        }
    }

    /// The same for rows that are too long to copy, which are flushed as they are read.
    fn run_flushed_long_rows(&mut self, isa: Isa) {
        let Self { a, b, rows, k, columns, a_stride, b_stride, panel_stride, .. } = *self;
        dispatch!(isa, simd => {
            for (panel, column) in (0..columns).step_by(PANEL).enumerate() {
                for row in 0..rows {
                    let mut sum = splat(simd, 0.0);
                    for (step, &x) in a[row * a_stride..][..k].iter().enumerate() {
                        let line = &b[panel * panel_stride + step * b_stride..];
                        sum = fma(splat(simd, OPERAND.of(x)), load_line(simd, self.half, line), sum);
                    }
                    self.finish(sum, [row, column]);
                }
            }
        });
    }

    #[inline(always)]
    fn multiply<S: Hardware, const HALF: bool>(&mut self, simd: S) {
        let Self { rows, k, columns, .. } = *self;
        let mut panels = columns.div_ceil(PANEL);
        if const { S::EMULATES_FMA } {
            return self.multiply_emulated(simd);
        }
        if rows == 1 {
            // SAFETY: these are the checked sizes.
            return unsafe { self.bands::<S, HALF, 1>(simd, 0..rows, 0..panels) };
        }

        if const { !HALF } && self.has_strip(simd) {
            panels -= 1;
            // SAFETY: there are enough rows and steps of K, and the last panel has that many columns.
            unsafe {
                match columns % PANEL {
                    1 => self.strip::<S, 1>(simd),
                    2 => self.strip::<S, 2>(simd),
                    3 => self.strip::<S, 3>(simd),
                    _ => self.strip::<S, 4>(simd),
                }
            }
        }

        let width = (BLOCK_BYTES / (4 * PANEL * k.max(1)) / 4).max(1) * 4;
        for first in (0..panels).step_by(width) {
            let (end, stride) = (panels.min(first + width), self.panel_stride);
            let has_next = self.b_stride <= PANEL && (end + 1) * stride <= self.b.len();
            self.next_block = if has_next { (end - first) * stride } else { 0 };
            // SAFETY: these are the checked rows and some of the checked panels.
            unsafe { self.block::<S, HALF>(simd, 0..rows, first..end) };
        }
    }

    /// Emulated multiply-adds are quicker if a block of lines is widened once for all rows.
    #[inline(never)]
    fn multiply_emulated<S: Hardware>(&mut self, simd: S) {
        let Self { a, b, rows, k, columns, a_stride, b_stride, panel_stride, .. } = *self;
        let (mut lines, zero) = (Lines::new(), splat(simd, 0.0));
        for (panel, column) in (0..columns).step_by(PANEL).enumerate() {
            for first in (0..k.max(1)).step_by(Lines::CAPACITY) {
                let steps = first..k.min(first + Lines::CAPACITY);
                let offsets = steps.clone().map(|step| panel * panel_stride + step * b_stride);
                lines.set(offsets.map(|at| load_line(simd, self.half, &b[at..])));
                for row in 0..rows {
                    let factors = if k == 0 { &[] } else { &a[row * a_stride..][steps.clone()] };
                    let target = self.target([row, column]);
                    let start = if first == 0 { zero } else { load(simd, target) };
                    let sum = lines.accumulate(start, factors, target.len());
                    if steps.end < k { store(sum, target) } else { self.finish(sum, [row, column]) }
                }
            }
        }
    }

    /// One row of the panel of `C` that starts at a column.
    #[inline(always)]
    fn target(&mut self, [row, column]: [usize; 2]) -> &mut [f32] {
        assert!(row < self.rows && column < self.columns);
        let (start, width) = (row * self.c_stride + column, PANEL.min(self.columns - column));
        // SAFETY: `c` has every row and column.
        unsafe { std::slice::from_raw_parts_mut(self.c.add(start), width) }
    }

    /// Applies the bias and ReLU to one row of a panel, and stores it.
    #[inline(always)]
    fn finish<S: Hardware>(&mut self, mut sum: Lanes<S>, [row, column]: [usize; 2]) {
        if let Some(bias) = self.bias {
            sum += load(sum.simd, &bias[column..]);
        }
        store(if self.relu { at_least(sum, 0.0) } else { sum }, self.target([row, column]));
    }

    /// Covers some rows and panels with the tallest tiles that fit.
    #[inline(never)]
    unsafe fn block<S: Hardware, const HALF: bool>(
        &mut self,
        simd: S,
        rows: Range<usize>,
        panels: Range<usize>,
    ) {
        // Two 4-row tiles run at full speed, whereas 6 rows and then 2 would be bound by loads.
        let sixes = (rows.len() / 6).saturating_sub(usize::from(matches!(rows.len() % 6, 2 | 3)));
        let fours = rows.start + sixes * 6;
        let twos = rows.end - (rows.end - fours) % 4;
        let last = rows.end - rows.len() % 2;
        // SAFETY: the ranges split the caller's rows into whole bands.
        unsafe {
            self.bands::<S, HALF, 6>(simd, rows.start..fours, panels.clone());
            self.bands::<S, HALF, 4>(simd, fours..twos, panels.clone());
            self.bands::<S, HALF, 2>(simd, twos..last, panels.clone());
            self.bands::<S, HALF, 1>(simd, last..rows.end, panels);
        }
    }

    /// Covers a multiple of `ROWS` rows of some panels with the widest tiles that fit.
    #[inline(always)]
    unsafe fn bands<S: Hardware, const HALF: bool, const ROWS: usize>(
        &mut self,
        simd: S,
        rows: Range<usize>,
        panels: Range<usize>,
    ) {
        let mut first = panels.start;
        while first < panels.end && !rows.is_empty() {
            let (left, rows) = (panels.end - first, rows.clone());
            // SAFETY: each range of panels is a whole number of tiles, and at most what is left.
            first = unsafe {
                if const { S::ACCUMULATORS >= 4 * ROWS } && left >= 4 && left != 5 {
                    // Tiles of 3 and 2 panels use more accumulators than tiles of 4 and 1.
                    let tiles = left / 4 - usize::from(left % 4 == 1);
                    self.tiles::<S, HALF, ROWS, 4>(simd, rows, first..first + tiles * 4)
                } else if const { S::ACCUMULATORS >= 4 * ROWS } && left >= 3 {
                    self.tiles::<S, HALF, ROWS, 3>(simd, rows, first..first + 3)
                } else if const { S::ACCUMULATORS >= 2 * ROWS } && left >= 2 {
                    self.tiles::<S, HALF, ROWS, 2>(simd, rows, first..first + left / 2 * 2)
                } else {
                    self.tiles::<S, HALF, ROWS, 1>(simd, rows, first..panels.end)
                }
            };
        }
    }

    /// Covers multiples of `ROWS` rows and `PANELS` panels, and returns the next panel.
    #[inline(never)]
    unsafe fn tiles<S: Hardware, const HALF: bool, const ROWS: usize, const PANELS: usize>(
        &mut self,
        simd: S,
        rows: Range<usize>,
        panels: Range<usize>,
    ) -> usize {
        vectorized!(simd, {
            // A local copy stays in registers, since stores to `C` can't alias it.
            let mut operands = *self;
            for (band, row) in rows.step_by(ROWS).enumerate() {
                // Each of the first bands of rows prefetches one panel of the next cache block for
                // every tile.
                let fetches = band < PANELS && operands.next_block > 0;
                let ahead =
                    if fetches { operands.next_block + band * operands.panel_stride } else { 0 };
                for panel in panels.clone().step_by(PANELS) {
                    // SAFETY: the caller's ranges are whole tiles.
                    unsafe { operands.tile::<S, HALF, ROWS, PANELS>(simd, [row, panel], ahead) };
                }
            }
        });
        panels.end
    }

    /// The microkernel: computes `ROWS` rows of `PANELS` panels in registers.
    #[inline(always)]
    unsafe fn tile<S: Hardware, const HALF: bool, const ROWS: usize, const PANELS: usize>(
        &mut self,
        simd: S,
        [row, panel]: [usize; 2],
        ahead: usize,
    ) {
        let Self { k, columns, a_stride, b_stride, panel_stride, half, .. } = *self;
        let a = self.a.as_ptr().wrapping_add(row * a_stride);
        let b = self.b.as_ptr().wrapping_add(panel * panel_stride);
        let mut sums = [[splat(simd, 0.0); ROWS]; PANELS];
        let mut add = inlined!(|step: usize| {
            let mut weights = [splat(simd, 0.0); PANELS];
            let mut load_as = inlined!(|half: Option<Half>| {
                for (p, weight) in weights.iter_mut().enumerate() {
                    let line = b.wrapping_add(step * b_stride + p * panel_stride);
                    // SAFETY: `run` checked the last line of the last panel.
                    *weight = unsafe {
                        match half {
                            Some(half) => half.load(simd, &*line.cast()),
                            None => Lanes::load_array_ref(simd, &*line.cast()),
                        }
                    };
                }
            });
            // A branch costs less here than another set of tiles would cost to compile.
            match half {
                _ if const { !HALF } => load_as(None),
                Some(Half::Bf16) => load_as(Some(Half::Bf16)),
                _ => load_as(Some(Half::F16)),
            }
            for r in 0..ROWS {
                // SAFETY: `run` checked the last element of the last row.
                let a_value = splat(simd, unsafe { *a.add(r * a_stride + step) });
                for (sums, weight) in sums.iter_mut().zip(weights) {
                    sums[r] = fma(a_value, weight, sums[r]);
                }
            }
        });
        // Narrow tiles are unrolled along K, or addressing and loop overhead would dominate.
        let unrolled = if const { PANELS == 1 && ROWS > 2 } { k / 4 } else { 0 };
        let fetch = |lines: Range<usize>| {
            if const { 2 * ROWS * PANELS >= S::ACCUMULATORS && ROWS > 2 } {
                lines.for_each(|step| prefetch::<2, _>(b.wrapping_add(step * b_stride + ahead)));
            }
        };
        for four in 0..unrolled {
            // Prefetches among the multiply-adds would make LLVM hoist loads and spill registers.
            fetch(four * 4..four * 4 + 4);
            for i in 0..4 {
                add(four * 4 + i);
            }
        }
        for step in unrolled * 4..k {
            fetch(step..step + 1);
            add(step);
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
            if self.relu {
                for sum in &mut sums {
                    *sum = at_least(*sum, 0.0);
                }
            }
            for (r, sum) in sums.into_iter().enumerate() {
                let start = (row + r) * self.c_stride + column;
                // SAFETY: as for the bias, and `c` has every row.
                store(sum, unsafe { std::slice::from_raw_parts_mut(self.c.add(start), width) });
            }
        }
    }

    /// Computes a last panel of `COLUMNS` columns, 16 rows at a time. There must be at least 16
    /// rows, and K must be at least 4.
    #[inline(never)]
    unsafe fn strip<S: Hardware, const COLUMNS: usize>(&mut self, simd: S) {
        vectorized!(simd, {
            let mut operands @ Self { rows, .. } = *self;
            // The last tile overlaps the one before it.
            for row in (0..rows).step_by(LANES).map(|row| row.min(rows - LANES)) {
                // SAFETY: all 16 rows exist, and the caller vouches for the rest.
                unsafe { operands.transposed_tile::<S, COLUMNS>(simd, row) };
            }
        });
    }

    /// Computes 16 rows of a [`Self::strip`], with a lane for each row.
    #[inline(always)]
    unsafe fn transposed_tile<S: Hardware, const COLUMNS: usize>(&mut self, simd: S, row: usize) {
        let Self { k, columns, a_stride, b_stride, panel_stride, .. } = *self;
        let a = self.a.as_ptr().wrapping_add(row * a_stride);
        let b = self.b.as_ptr().wrapping_add(columns / PANEL * panel_stride);
        let mut sums = [splat(simd, 0.0); COLUMNS];
        let mut add_four = inlined!(|step: usize, done: usize| {
            // SAFETY: `run` checked the last element of the last row.
            let a_values = unsafe { load_columns(simd, a.add(step), a_stride) };
            for (i, a_values) in a_values.into_iter().enumerate() {
                if i >= done {
                    let a_values = OPERAND.of_lanes(a_values);
                    for (j, sum) in sums.iter_mut().enumerate() {
                        // SAFETY: `run` checked the last line of the last panel.
                        *sum = fma(a_values, unsafe { *b.add((step + i) * b_stride + j) }, *sum);
                    }
                }
            }
        });
        for four in 0..k / 4 {
            add_four(four * 4, 0);
        }
        // The last four steps of K overlap the previous ones, so as not to read past a row.
        if k % 4 > 0 {
            add_four(k - 4, 4 - k % 4);
        }

        for (j, mut sum) in sums.into_iter().enumerate() {
            let column = columns - COLUMNS + j;
            if let Some(bias) = self.bias {
                sum += bias[column];
            }
            if self.relu {
                sum = at_least(sum, 0.0);
            }
            for (r, element) in sum.to_array().into_iter().enumerate() {
                // SAFETY: `c` has every row and column.
                unsafe { *self.c.add((row + r) * self.c_stride + column) = element };
            }
        }
    }
}
