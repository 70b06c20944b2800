//! The discrete Fourier transform of any length, in O(n log n).
//!
//! A power of two takes radix-2 passes, and any other length becomes a convolution of such a length
//! (Bluestein's algorithm). All of it is `f64` without fused steps, so every CPU agrees.

use std::f64::consts::PI;

/// A real part and an imaginary one.
pub type Complex = [f64; 2];

/// A transform, planned for one length.
#[derive(Clone, Debug)]
pub struct Fft {
    len: usize,
    /// The first half of the roots of unity, of the order that the passes have.
    roots: Vec<Complex>,
    /// `exp(-iπk²/len)`, or nothing for a power of two.
    chirp: Vec<Complex>,
    /// The spectrum of the chirp's conjugate, scaled for the way back.
    filter: Vec<Complex>,
}

impl Fft {
    /// Plans for a positive length. Its tables take up to 112 bytes a point.
    pub fn new(len: usize) -> Self {
        let order = if len.is_power_of_two() { len } else { (2 * len - 1).next_power_of_two() };
        let turn = |half_turns: u64, over: usize| {
            let (sine, cosine) = libm::sincos(PI * half_turns as f64 / over as f64);
            [cosine, -sine]
        };
        let roots = (0..order as u64 / 2).map(|k| turn(2 * k, order)).collect();
        let mut plan = Self { len, roots, chirp: Vec::new(), filter: Vec::new() };
        if order != len {
            plan.chirp = (0..len as u64).map(|k| turn(k * k % (2 * len as u64), len)).collect();
            let mut filter = vec![[0.0; 2]; order];
            for (k, &[re, im]) in plan.chirp.iter().enumerate() {
                filter[k] = [re / order as f64, -im / order as f64];
                filter[(order - k) % order] = filter[k];
            }
            plan.passes(&mut filter);
            plan.filter = filter;
        }
        plan
    }

    /// How many points [`Self::run`] works in.
    pub fn buffer_len(&self) -> usize {
        self.len.max(self.filter.len())
    }

    /// Replaces the leading points of `buffer` by their forward transform. The rest is scratch.
    pub fn run(&self, buffer: &mut [Complex]) {
        assert_eq!(buffer.len(), self.buffer_len());
        if self.chirp.is_empty() {
            return self.passes(buffer);
        }
        buffer.iter_mut().zip(&self.chirp).for_each(|(x, &by)| *x = times(*x, by));
        buffer[self.len..].fill([0.0; 2]);
        self.passes(buffer);
        // A forward transform between two conjugations is the inverse.
        buffer.iter_mut().zip(&self.filter).for_each(|(x, &by)| *x = conjugate(times(*x, by)));
        self.passes(buffer);
        buffer.iter_mut().zip(&self.chirp).for_each(|(x, &by)| *x = times(conjugate(*x), by));
    }

    fn passes(&self, points: &mut [Complex]) {
        let bits = points.len().ilog2();
        for i in 1..points.len() {
            let mirror = i.reverse_bits() >> (usize::BITS - bits);
            if i < mirror {
                points.swap(i, mirror);
            }
        }
        for pass in 0..bits {
            for block in points.chunks_exact_mut(2 << pass) {
                let (even, odd) = block.split_at_mut(1 << pass);
                let roots = self.roots.iter().step_by(1 << (bits - 1 - pass));
                for ((a, b), &root) in even.iter_mut().zip(odd).zip(roots) {
                    let turned = times(*b, root);
                    (*a, *b) = (
                        [a[0] + turned[0], a[1] + turned[1]],
                        [a[0] - turned[0], a[1] - turned[1]],
                    );
                }
            }
        }
    }
}

fn times(a: Complex, b: Complex) -> Complex {
    [a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]]
}

fn conjugate([re, im]: Complex) -> Complex {
    [re, -im]
}
