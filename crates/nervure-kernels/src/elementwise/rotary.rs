//! Rotary position embeddings.

use crate::simd::{Isa, LANES, load, store};

/// The rotation of a head's leading pairs of elements, by an angle for each pair.
#[derive(Clone, Copy, Debug)]
pub struct Rotation<'a> {
    /// The cosine of each angle.
    pub cosines: &'a [f32],
    /// The sine of each angle.
    pub sines: &'a [f32],
    /// Whether a pair is two neighbours, rather than one element from each half.
    pub is_interleaved: bool,
}

impl Rotation<'_> {
    /// Rotates one head. The elements past the last pair are copied.
    pub fn run(self, isa: Isa, source: &[f32], target: &mut [f32]) {
        let Self { cosines, sines, is_interleaved } = self;
        let pairs = cosines.len();
        let ((source, rest), (target, kept)) =
            (source.split_at(2 * pairs), target.split_at_mut(2 * pairs));
        kept.copy_from_slice(rest);
        if is_interleaved {
            let pairs = source.as_chunks().0.iter().zip(target.as_chunks_mut().0);
            for ((&[a, b], target), (cosine, sine)) in pairs.zip(cosines.iter().zip(sines)) {
                *target = [cosine * a - sine * b, sine * a + cosine * b];
            }
            return;
        }
        let ((a, b), (first, second)) = (source.split_at(pairs), target.split_at_mut(pairs));
        dispatch!(isa, simd => for at in (0..pairs).step_by(LANES) {
            let (cosine, sine) = (load(simd, &cosines[at..]), load(simd, &sines[at..]));
            let (a, b) = (load(simd, &a[at..]), load(simd, &b[at..]));
            store(cosine * a - sine * b, &mut first[at..]);
            store(sine * a + cosine * b, &mut second[at..]);
        });
    }
}
