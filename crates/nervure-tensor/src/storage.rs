//! Bytes that start on a cache line.

#[cfg(nervure_asan)]
mod fence;

use std::ops::{Deref, DerefMut};

use crate::{Result, error};

/// The unit of allocation, which needs no more than the default alignment. With a larger alignment,
/// glibc never reuses a freed block for the next of its size, so each packed weight would leave a
/// hole.
type Word = u128;

/// The words that may lie before the first cache line.
const SLACK: usize = AlignedBytes::ALIGN / size_of::<Word>();

/// A growable byte buffer aligned for any vector load. It never gives memory back.
#[derive(Default)]
pub struct AlignedBytes {
    words: Vec<Word>,
    /// The offset of the first byte.
    start: usize,
    len: usize,
}

impl AlignedBytes {
    /// The alignment of the first byte.
    pub const ALIGN: usize = 64;

    /// Makes sure that a later `resize` up to `len` won't allocate.
    #[inline]
    pub fn reserve(&mut self, len: usize) -> Result<()> {
        if len > self.capacity() { self.grow(len) } else { Ok(()) }
    }

    /// Sets the length. Bytes never written are zero, and the others keep their last value.
    #[inline]
    pub fn resize(&mut self, len: usize) -> Result<()> {
        self.reserve(len)?;
        self.len = len;
        #[cfg(nervure_asan)]
        self.fence();
        Ok(())
    }

    /// The capacity doesn't depend on the address, so neither does which runs allocate.
    #[inline]
    fn capacity(&self) -> usize {
        self.words.len().saturating_sub(SLACK) * size_of::<Word>()
    }

    #[cold]
    fn grow(&mut self, len: usize) -> Result<()> {
        #[cfg(nervure_asan)]
        self.unfence();
        let (held, count) = (self.capacity(), (len.div_ceil(Self::ALIGN) + 1) * SLACK);
        self.words
            .try_reserve_exact(count - self.words.len())
            .map_err(|_| error!(Limit, "out of memory for {len} bytes"))?;
        crate::prefer_huge_pages(self.words.spare_capacity_mut());
        self.words.resize(count, 0);
        let all = bytemuck::cast_slice_mut::<_, u8>(&mut self.words);
        let start = all.as_ptr().addr().wrapping_neg() % Self::ALIGN;
        if start != self.start {
            all.copy_within(self.start..self.start + held, start);
            all[start + held..][..Self::ALIGN].fill(0);
            self.start = start;
        }
        #[cfg(nervure_asan)]
        self.fence();
        Ok(())
    }
}

impl Clone for AlignedBytes {
    fn clone(&self) -> Self {
        let mut copy = Self::default();
        copy.resize(self.len).expect("a clone needs memory");
        copy.copy_from_slice(self);
        copy
    }
}

impl Deref for AlignedBytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[self.start..self.start + self.len]
    }
}

impl DerefMut for AlignedBytes {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.words)[self.start..self.start + self.len]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn growing_keeps_the_alignment_and_the_bytes_and_adds_zeros() {
        // Buffers that grow in turn keep moving to other offsets.
        let mut buffers = [(); 5].map(|()| AlignedBytes::default());
        for len in (1..3000).step_by(37) {
            for bytes in &mut buffers {
                let before = bytes.len();
                bytes.resize(len).unwrap();
                assert!(bytes.as_ptr().addr().is_multiple_of(AlignedBytes::ALIGN));
                assert!((0..).zip(&bytes[..before]).all(|(at, &byte)| byte == (at | 1) as u8));
                assert!(bytes[before..].iter().all(|&byte| byte == 0));
                (0..).zip(&mut **bytes).for_each(|(at, byte)| *byte = (at | 1) as u8);
                assert_eq!(*bytes.clone(), **bytes);
            }
        }
    }
}
