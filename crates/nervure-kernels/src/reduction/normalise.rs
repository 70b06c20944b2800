//! Layer normalisation. It gives the same bits as the separate operators that it fuses.

use fearless_simd::prelude::*;

use crate::reduce::{Sum, of_row};
use crate::simd::{Isa, LANES, Lanes, fold, load, load_or, splat, store};

/// The parameters for normalising rows of `len` elements.
#[derive(Clone, Copy, Debug)]
pub struct Normalisation<'a> {
    /// The size of a row, at least 1.
    pub len: usize,
    /// Added to the variance.
    pub epsilon: f32,
    /// Multiplies the standardised row.
    pub scale: Option<&'a [f32]>,
    /// Added last.
    pub bias: Option<&'a [f32]>,
}

impl Normalisation<'_> {
    /// Normalises as many rows as the target holds.
    pub fn run(self, isa: Isa, source: &[f32], target: &mut [f32]) {
        let Self { len, epsilon, scale, bias } = self;
        dispatch!(isa, simd => {
            for (row, target) in source.chunks_exact(len).zip(target.chunks_exact_mut(len)) {
                let (mean, (whole, rest)) = (of_row::<_, Sum>(simd, row) / len as f32, row.as_chunks());
                let mut squares = splat(simd, 0.0);
                for vector in whole {
                    let deviations = Lanes::load_array_ref(simd, vector) - mean;
                    squares += deviations * deviations;
                }
                if !rest.is_empty() {
                    let (mut tail, deviations) = ([0.0; LANES], load(simd, rest) - mean);
                    (deviations * deviations).store_array(&mut tail);
                    squares += load_or(simd, &tail[..rest.len()], 0.0);
                }
                let spread = (fold(squares, inlined!(|a, b| a + b)) / len as f32 + epsilon).sqrt();
                for (at, target) in (0..).step_by(LANES).zip(target.chunks_mut(LANES)) {
                    let mut results = (load(simd, &row[at..]) - mean) / spread;
                    if let Some(scale) = scale {
                        results *= load(simd, &scale[at..]);
                    }
                    if let Some(bias) = bias {
                        results += load(simd, &bias[at..]);
                    }
                    store(results, target);
                }
            }
        });
    }
}
