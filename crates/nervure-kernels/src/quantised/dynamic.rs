//! A GEMM of `f32` rows with int8 weights, which quantises each row by its own range.
//!
//! Integer sums are exact, and no row affects another, so results have the same bits everywhere.

use std::ops::Range;

use fearless_simd::{i32x16, prelude::*};
use nervure_tensor::Block;

use super::dot::{Dot, Quad, with_dot};
use crate::pack::{Matrix, PANEL};
use crate::pointwise::Unary;
use crate::simd::math::{self, ROUNDER};
use crate::simd::{Convert, Hardware, Isa, LANES, Lanes, fma, fold, load, splat, store};

/// A row or a column whose values all lie within 127 times this of zero is taken as zeros. So the
/// product of two scales is never subnormal.
pub(super) const SMALLEST_SCALE: f32 = 2e-19;

/// One 32-bit word for each column of a panel.
type Line = [i32; PANEL];

/// The sizes of `activation(A × B + bias)`.
///
/// A packed panel of `B` is a line of scales, a line of column sums, and then a line for every four
/// steps along K. A quantised row of `A` is its scale, its zero point, and then its `u8` values.
#[derive(Clone, Copy, Debug)]
pub struct DynamicGemm {
    /// The columns of `A`, and the rows of `B`.
    pub k: usize,
    /// The columns of `B` and of the result.
    pub columns: usize,
    /// Applied last.
    pub activation: Option<Unary>,
}

impl DynamicGemm {
    /// The largest K at which every sum fits an `i32`.
    pub const MAX_K: usize = 1 << 16;

    /// The shape of the packed weights, in `i32`s.
    pub fn packed_shape(&self) -> [usize; 3] {
        [self.columns.div_ceil(PANEL), 2 + self.k.div_ceil(4), PANEL]
    }

    /// The `i32`s in a quantised row.
    pub fn row_len(&self) -> usize {
        2 + self.k.next_multiple_of(LANES) / 4
    }

    /// Rounds finite weights to `i8`, with a scale for each column. `packed` must hold zeros.
    ///
    /// The scale also keeps the sum of each pair of neighbours within ±128. That costs about half a bit, and
    /// lets AVX2 use its fastest multiply-add, which would otherwise saturate.
    pub fn pack(&self, Matrix { strides, .. }: Matrix, weights: &[f32], packed: &mut [i32]) {
        let mut values = vec![0.0; self.k.next_multiple_of(4)];
        for column in 0..self.columns {
            for (step, value) in values[..self.k].iter_mut().enumerate() {
                *value =
                    weights[step * strides[0].unsigned_abs() + column * strides[1].unsigned_abs()];
            }
            let needed = |pair: &[f32; 2]| {
                let [a, b] = pair.map(|weight| weight / 127.0);
                a.abs().max(b.abs()).max((a + b).abs())
            };
            let scale = values.as_chunks().0.iter().map(needed).fold(0.0, f32::max);
            if scale < SMALLEST_SCALE {
                continue;
            }
            let panel =
                &mut packed.as_chunks_mut::<PANEL>().0[column / PANEL * self.packed_shape()[1]..];
            panel[0][column % PANEL] = scale.to_bits().cast_signed();
            for (number, quad) in values.as_chunks::<4>().0.iter().enumerate() {
                let quad = quad.map(|weight| (weight / scale + ROUNDER).to_bits() as i8);
                panel[1][column % PANEL] += quad.map(i32::from).iter().sum::<i32>();
                panel[2 + number][column % PANEL] = bytemuck::cast(quad);
            }
        }
    }

    /// Quantises dense rows of `A`. A row that holds a NaN or an infinity gets a scale of NaN.
    pub fn quantise_rows(&self, isa: Isa, a: &[f32], quantised: &mut [i32]) {
        let rows = a.chunks_exact(self.k).zip(quantised.chunks_exact_mut(self.row_len()));
        dispatch!(isa, simd => {
            for (row, target) in rows {
                let (whole, rest) = row.as_chunks::<LANES>();
                let (last, zero) = (load(simd, rest), splat(simd, 0.0));
                let (mut least, mut most, mut poison) = (math::min_or_first(zero, last), math::max_or_first(zero, last), last * zero);
                for values in whole {
                    let values = Lanes::load_array_ref(simd, values);
                    least = math::min_or_first(least, values);
                    most = math::max_or_first(most, values);
                    poison += values * zero;
                }
                let least = fold(least, inlined!(|a, b| math::min_or_first(a, b)));
                let most = fold(most, inlined!(|a, b| math::max_or_first(a, b)));
                // One step is left spare, since both the zero point and the values are rounded.
                let scale = most * (1.0 / 254.0) - least * (1.0 / 254.0);
                let (scale, inverse) = if scale < SMALLEST_SCALE { (0.0, 0.0) } else { (scale, 1.0 / scale) };
                let offset = ROUNDER - least * inverse;
                let (header, bytes) = target.split_at_mut(2);
                header[0] = if poison.is_nan().any_true() { f32::NAN } else { scale }.to_bits().cast_signed();
                header[1] = (offset.to_bits() & 0xff).cast_signed();
                let (bytes, last_bytes) = bytemuck::cast_slice_mut::<_, [u8; LANES]>(bytes).split_at_mut(whole.len());
                let offset = splat(simd, offset);
                for (values, bytes) in whole.iter().zip(bytes) {
                    Convert::store_bytes(fma(Lanes::load_array_ref(simd, values), inverse, offset).to_bits(), bytes);
                }
                if let [bytes] = last_bytes {
                    Convert::store_bytes(fma(last, inverse, offset).to_bits(), bytes);
                }
            }
        });
    }

    /// Computes a block of the result, whose first column must start a panel.
    pub fn run_block(
        &self,
        isa: Isa,
        a: &[i32],
        b: &[i32],
        bias: Option<&[f32]>,
        mut c: Block<'_, f32>,
    ) {
        assert!(c.columns().start.is_multiple_of(PANEL));
        let mut operands = Operands {
            gemm: self,
            a,
            b: b.as_chunks().0,
            bias,
            c: c.within(c.rows(), c.columns()),
        };
        with_dot!(isa, simd, dot => operands.multiply(simd, dot));
        if let Some(activation) = self.activation {
            c.for_each_run(|run| activation.apply_in_place(isa, run));
        }
    }
}

struct Operands<'a> {
    gemm: &'a DynamicGemm,
    a: &'a [i32],
    b: &'a [Line],
    bias: Option<&'a [f32]>,
    c: Block<'a, f32>,
}

impl Operands<'_> {
    /// Covers the block with the largest tiles that fit in registers.
    fn multiply<S: Hardware>(&mut self, simd: S, dot: impl Dot<S>) {
        let (rows, panels) =
            (self.c.rows(), self.c.columns().start / PANEL..self.c.columns().end.div_ceil(PANEL));
        if const { S::ACCUMULATORS < 4 } {
            return self.tiles::<S, _, 1, 1>(simd, dot, rows, panels);
        }
        let (last_rows, last_panels) = (rows.end - rows.len() % 4, panels.end - panels.len() % 4);
        if const { S::ACCUMULATORS >= 16 } {
            self.tiles::<S, _, 4, 4>(simd, dot, rows.start..last_rows, panels.start..last_panels);
            self.tiles::<S, _, 4, 1>(simd, dot, rows.start..last_rows, last_panels..panels.end);
        } else {
            self.tiles::<S, _, 4, 1>(simd, dot, rows.start..last_rows, panels.clone());
        }
        self.tiles::<S, _, 1, 4>(simd, dot, last_rows..rows.end, panels.start..last_panels);
        self.tiles::<S, _, 1, 1>(simd, dot, last_rows..rows.end, last_panels..panels.end);
    }

    /// The microkernel, over multiples of `ROWS` rows and `PANELS` panels.
    #[inline(never)]
    fn tiles<S: Hardware, D: Dot<S>, const ROWS: usize, const PANELS: usize>(
        &mut self,
        simd: S,
        dot: D,
        rows: Range<usize>,
        panels: Range<usize>,
    ) {
        let (quads, row_len) = (self.gemm.k.div_ceil(4), self.gemm.row_len());
        vectorized!(simd, {
            for panel in panels.step_by(PANELS) {
                let b: [_; PANELS] =
                    std::array::from_fn(|p| &self.b[(panel + p) * (2 + quads)..][..2 + quads]);
                for row in rows.clone().step_by(ROWS) {
                    let a: [_; ROWS] =
                        std::array::from_fn(|r| &self.a[(row + r) * row_len..][..2 + quads]);
                    let mut sums = [[i32x16::splat(simd, 0); ROWS]; PANELS];
                    for step in 2..2 + quads {
                        for (sums, lines) in sums.iter_mut().zip(b) {
                            let weights = i32x16::load_array_ref(simd, &lines[step]);
                            for (sum, inputs) in sums.iter_mut().zip(a) {
                                *sum = dot.dot(*sum, inputs[step].to_ne_bytes() as Quad, weights);
                            }
                        }
                    }
                    for (p, (sums, lines)) in sums.into_iter().zip(b).enumerate() {
                        let column = (panel + p) * PANEL;
                        let scales = Lanes::load_array(simd, bytemuck::cast(lines[0]));
                        let totals = i32x16::load_array_ref(simd, &lines[1]);
                        let bias =
                            load(simd, self.bias.map_or(&[-0.0; PANEL], |bias| &bias[column..]));
                        for (r, (sum, inputs)) in sums.into_iter().zip(a).enumerate() {
                            let exact: Lanes<S> =
                                (sum + totals * (D::INPUT_OFFSET - inputs[1])).to_float();
                            let result =
                                exact * (scales * f32::from_bits(inputs[0].cast_unsigned())) + bias;
                            store(result, self.c.row(row + r, column..column + PANEL));
                        }
                    }
                }
            }
        });
    }
}
