//! Layer and group normalisation. Each gives the same bits as the separate operators that it fuses.

use crate::reduce::{Sum, of_lanes, of_row, squared_deviations, sum_of};
use crate::simd::{Isa, LANES, load, map_row, splat, store};
use fearless_simd::prelude::*;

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
                let mean = of_row::<_, Sum>(simd, row) / len as f32;
                let spread = (squared_deviations(simd, row, mean) / len as f32 + epsilon).sqrt();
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

    /// As [`Self::run`], along the middle axis of `[outer, len, inner]`.
    pub fn run_on_columns(self, isa: Isa, inner: usize, source: &[f32], target: &mut [f32]) {
        let Self { len, epsilon, scale, bias } = self;
        let matrices = source.chunks_exact(len * inner).zip(target.chunks_exact_mut(len * inner));
        dispatch!(isa, simd => for (source, target) in matrices {
            for column in (0..inner).step_by(LANES) {
                let width = LANES.min(inner - column);
                let line = inlined!(|k: usize| load(simd, &source[k * inner + column..][..width]));
                let mean = sum_of(simd, len, line) / len as f32;
                let squares = sum_of(simd, len, inlined!(|k| {
                    let deviations = line(k) - mean;
                    deviations * deviations
                }));
                let spread = (squares / len as f32 + epsilon).sqrt();
                for k in 0..len {
                    let mut results = (line(k) - mean) / spread;
                    if let Some(scale) = scale {
                        results *= scale[k];
                    }
                    if let Some(bias) = bias {
                        results += bias[k];
                    }
                    store(results, &mut target[k * inner + column..][..width]);
                }
            }
        });
    }
}

/// The parameters for normalising one group of channels, each of which is a dense plane.
#[derive(Clone, Copy, Debug)]
pub struct Group<'a> {
    /// Added to the variance.
    pub epsilon: f32,
    /// A factor for each channel.
    pub scale: &'a [f32],
    /// A term for each channel, which is added last.
    pub bias: &'a [f32],
}

impl Group<'_> {
    /// Normalises the group, which must not be empty.
    pub fn run(self, isa: Isa, source: &[f32], target: &mut [f32]) {
        let (len, count) = (source.len() / self.scale.len(), source.len() as f32);
        dispatch!(isa, simd => {
            // Each plane is summed by itself, as it is when channels come last.
            let mut sums = splat(simd, 0.0);
            for (channel, plane) in source.chunks_exact(len).enumerate() {
                sums[channel % LANES] += of_row::<_, Sum>(simd, plane);
            }
            let (mean, mut squares) = (of_lanes::<_, Sum>(sums) / count, splat(simd, 0.0));
            for (channel, plane) in source.chunks_exact(len).enumerate() {
                squares[channel % LANES] += squared_deviations(simd, plane, mean);
            }
            let inverse = 1.0 / (of_lanes::<_, Sum>(squares) / count + self.epsilon).sqrt();
            let planes = source.chunks_exact(len).zip(target.chunks_exact_mut(len));
            for ((plane, target), (&scale, &bias)) in planes.zip(self.scale.iter().zip(self.bias)) {
                map_row(simd, plane, target, inlined!(|x| (x - mean) * inverse * scale + bias));
            }
        });
    }
}
