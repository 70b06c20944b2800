//! The loop that applies a vector function along operands which may be one and the same.

#![allow(unsafe_code)]

use std::marker::PhantomData;

use crate::simd::lanes::{Hardware, LANES, Lanes, load, store};

/// An operand or a target of a [`Sweep`].
#[derive(Clone, Copy)]
pub struct Track {
    start: *mut f32,
    /// All ones, or zero to read the same vector throughout.
    moves: usize,
    /// How many elements of a last, partial vector to touch.
    tail: usize,
}

impl Track {
    /// Exactly `len` elements.
    #[inline(always)]
    pub fn exact(start: *const f32, len: usize) -> Self {
        Self { start: start.cast_mut(), moves: usize::MAX, tail: len % LANES }
    }

    /// Elements padded to whole vectors. A whole store reaches the next load sooner than a masked one.
    #[inline(always)]
    pub fn padded(start: *mut f32) -> Self {
        Self { start, moves: usize::MAX, tail: LANES }
    }

    /// One vector, over and over.
    #[inline(always)]
    pub fn repeated(lanes: &[f32; LANES]) -> Self {
        Self { start: lanes.as_ptr().cast_mut(), moves: 0, tail: LANES }
    }
}

/// Two operands and a target, which a function can be applied to.
pub struct Sweep<'a> {
    tracks: [Track; 3],
    len: usize,
    borrows: PhantomData<&'a mut [f32]>,
}

impl<'a> Sweep<'a> {
    /// Reads and writes the same elements.
    #[inline(always)]
    pub fn in_place(values: &'a mut [f32]) -> Self {
        Self {
            tracks: [Track::exact(values.as_mut_ptr(), values.len()); 3],
            len: values.len(),
            borrows: PhantomData,
        }
    }

    /// # Safety
    ///
    /// For `'a`, each track must be readable for `len` elements in the way that it was made, and
    /// the last must be writable.
    #[inline(always)]
    pub unsafe fn new(tracks: [Track; 3], len: usize) -> Self {
        Self { tracks, len, borrows: PhantomData }
    }

    #[inline(always)]
    pub fn map<S: Hardware>(&self, simd: S, f: impl Fn(Lanes<S>, Lanes<S>) -> Lanes<S>) {
        let Self { tracks: [a, b, target], len, .. } = *self;
        let whole = len / LANES * LANES;
        // SAFETY: the constructors vouch for the tracks, and each vector's operands are loaded
        // before its target is borrowed.
        unsafe {
            let read = std::convert::identity(
                #[inline(always)]
                |track: Track, at: usize, width| {
                    load(simd, std::slice::from_raw_parts(track.start.add(at & track.moves), width))
                },
            );
            let mut at = 0;
            while at < whole {
                let result = f(read(a, at, LANES), read(b, at, LANES));
                store(result, std::slice::from_raw_parts_mut(target.start.add(at), LANES));
                at += LANES;
            }
            if whole < len {
                let result = f(read(a, whole, a.tail), read(b, whole, b.tail));
                store(result, std::slice::from_raw_parts_mut(target.start.add(whole), target.tail));
            }
        }
    }
}
