//! The inner loop of element-wise kernels. Its operands and its target may alias.

#![allow(unsafe_code)]

use std::marker::PhantomData;

use crate::simd::{Hardware, LANES, Lanes, load, store};

/// An operand or a target of a [`MapLoop`].
#[derive(Clone, Copy)]
pub struct Stream {
    start: *mut f32,
    /// A mask for the offset: all ones to advance, or zero to read the same vector throughout.
    moves: usize,
    /// How many elements of a last, partial vector to touch.
    tail: usize,
}

impl Stream {
    /// Exactly `len` elements.
    #[inline(always)]
    pub fn exact(start: *const f32, len: usize) -> Self {
        Self { start: start.cast_mut(), moves: usize::MAX, tail: len % LANES }
    }

    /// Elements padded to whole vectors. A whole store forwards to the next load sooner than a
    /// masked one.
    #[inline(always)]
    pub fn padded(start: *mut f32) -> Self {
        Self { start, moves: usize::MAX, tail: LANES }
    }

    /// One vector with the same value in each lane, which stands for every element.
    #[inline(always)]
    pub fn repeated(lanes: *const f32) -> Self {
        Self { start: lanes.cast_mut(), moves: 0, tail: LANES }
    }
}

/// Two operands and a target, which a function can be applied to.
pub struct MapLoop<'a> {
    streams: [Stream; 3],
    len: usize,
    borrows: PhantomData<&'a mut [f32]>,
}

impl<'a> MapLoop<'a> {
    /// Reads and writes the same elements.
    #[inline(always)]
    pub fn in_place(values: &'a mut [f32]) -> Self {
        Self {
            streams: [Stream::exact(values.as_mut_ptr(), values.len()); 3],
            len: values.len(),
            borrows: PhantomData,
        }
    }

    /// # Safety
    ///
    /// For `'a`, each stream must be readable for `len` elements in the way that it was made, and
    /// the last must be writable.
    #[inline(always)]
    pub unsafe fn new(streams: [Stream; 3], len: usize) -> Self {
        Self { streams, len, borrows: PhantomData }
    }

    /// The value of the second operand, if it is the same throughout.
    pub fn constant_operand(&self) -> Option<f32> {
        let [_, operand, _] = self.streams;
        // SAFETY: the constructors vouch for the streams, and a repeated one holds a vector.
        (operand.moves == 0).then(|| unsafe { operand.start.read() })
    }

    #[inline(always)]
    pub fn map<S: Hardware>(&self, simd: S, f: impl Fn(Lanes<S>, Lanes<S>) -> Lanes<S>) {
        // SAFETY: the constructors vouch for that stream.
        unsafe { self.map_with(simd, self.streams[0], inlined!(|a, b, _| f(a, b))) }
    }

    /// As [`Self::map`], with a third operand.
    ///
    /// # Safety
    ///
    /// `c` must be readable as the other operands are.
    #[inline(always)]
    pub unsafe fn map_with<S: Hardware>(
        &self,
        simd: S,
        c: Stream,
        f: impl Fn(Lanes<S>, Lanes<S>, Lanes<S>) -> Lanes<S>,
    ) {
        let Self { streams: [a, b, target], len, .. } = *self;
        let whole = len / LANES * LANES;
        // SAFETY: the constructors vouch for the streams, and each vector's operands are loaded
        // before its target is borrowed.
        unsafe {
            let read = inlined!(|stream: Stream, at: usize, width| {
                load(simd, std::slice::from_raw_parts(stream.start.add(at & stream.moves), width))
            });
            let mut at = 0;
            while at < whole {
                let result = f(read(a, at, LANES), read(b, at, LANES), read(c, at, LANES));
                store(result, std::slice::from_raw_parts_mut(target.start.add(at), LANES));
                at += LANES;
            }
            if whole < len {
                let result =
                    f(read(a, whole, a.tail), read(b, whole, b.tail), read(c, whole, c.tail));
                store(result, std::slice::from_raw_parts_mut(target.start.add(whole), target.tail));
            }
        }
    }
}
