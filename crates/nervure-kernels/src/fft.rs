//! The discrete Fourier transform of any length, in O(n log n).
//!
//! A power of two takes radix-2 passes, and any other length becomes a convolution of such a length
//! (Bluestein's algorithm). All of it is `f64` without fused steps, so every CPU agrees.

use std::f64::consts::PI;

/// A real part and an imaginary one.
pub type Complex = [f64; 2];

/// A transform of one length. The caller stores its tables, which take up to 112 bytes a point.
#[derive(Clone, Copy, Debug)]
pub struct Fft {
    len: usize,
    /// The power-of-two length that the radix-2 passes work on.
    order: usize,
}

impl Fft {
    /// Plans a transform. The length must be positive.
    pub fn new(len: usize) -> Self {
        let order = if len.is_power_of_two() { len } else { (2 * len - 1).next_power_of_two() };
        Self { len, order }
    }

    /// The number of points in the tables: half of the roots of unity and, unless the length is a
    /// power of two, the chirp `exp(-iπk²/len)` and the spectrum of its conjugate.
    pub fn tables_len(self) -> usize {
        self.order / 2 + if self.order == self.len { 0 } else { self.len + self.order }
    }

    /// How many points [`Self::run`] works in.
    pub fn buffer_len(self) -> usize {
        self.order
    }

    /// Fills its tables.
    pub fn write_tables(self, tables: &mut [Complex]) {
        let Self { len, order } = self;
        let twiddle = |half_turns: u64, over: usize| {
            let (sine, cosine) = libm::sincos(PI * half_turns as f64 / over as f64);
            [cosine, -sine]
        };
        let (roots, rest) = tables[..self.tables_len()].split_at_mut(order / 2);
        (0..).zip(&mut *roots).for_each(|(k, root)| *root = twiddle(2 * k, order));
        let Some((chirp, filter)) = rest.split_at_mut_checked(len) else { return };
        filter.fill([0.0; 2]);
        for (k, point) in chirp.iter_mut().enumerate() {
            *point = twiddle((k as u64).pow(2) % (2 * len as u64), len);
            // The filter includes the inverse transform's scale.
            filter[k] = conjugate(*point).map(|part| part / order as f64);
            filter[(order - k) % order] = filter[k];
        }
        passes(roots, filter);
    }

    /// Replaces the leading points of `buffer` by their forward transform. The rest is scratch.
    pub fn run(self, tables: &[Complex], buffer: &mut [Complex]) {
        let (roots, rest) = tables[..self.tables_len()].split_at(self.order / 2);
        let buffer = &mut buffer[..self.order];
        let Some((chirp, filter)) = rest.split_at_checked(self.len) else {
            return passes(roots, buffer);
        };
        buffer.iter_mut().zip(chirp).for_each(|(x, &by)| *x = times(*x, by));
        buffer[self.len..].fill([0.0; 2]);
        passes(roots, buffer);
        // A forward transform between two conjugations is the inverse.
        buffer.iter_mut().zip(filter).for_each(|(x, &by)| *x = conjugate(times(*x, by)));
        passes(roots, buffer);
        buffer.iter_mut().zip(chirp).for_each(|(x, &by)| *x = times(conjugate(*x), by));
    }
}

fn passes(roots: &[Complex], points: &mut [Complex]) {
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
            let roots = roots.iter().step_by(1 << (bits - 1 - pass));
            for ((a, b), &root) in even.iter_mut().zip(odd).zip(roots) {
                let twiddled = times(*b, root);
                (*a, *b) = (
                    [a[0] + twiddled[0], a[1] + twiddled[1]],
                    [a[0] - twiddled[0], a[1] - twiddled[1]],
                );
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
