//! Bytes that start on a cache line.

#[cfg(nervure_asan)]
mod fence;

use std::ops::{Deref, DerefMut};

use bytemuck::{Pod, Zeroable};

use crate::{Result, error};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct CacheLine([u8; AlignedBytes::ALIGN]);

/// A growable byte buffer aligned for any vector load. It never gives memory back.
#[derive(Default)]
#[cfg_attr(not(nervure_asan), derive(Clone))]
pub struct AlignedBytes {
    lines: Vec<CacheLine>,
    len: usize,
}

impl AlignedBytes {
    /// The alignment of the first byte.
    pub const ALIGN: usize = 64;

    /// Makes sure that a later `resize` up to `len` won't allocate.
    #[inline]
    pub fn reserve(&mut self, len: usize) -> Result<()> {
        let lines = len.div_ceil(Self::ALIGN);
        if lines > self.lines.len() { self.grow(lines) } else { Ok(()) }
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

    #[cold]
    fn grow(&mut self, lines: usize) -> Result<()> {
        #[cfg(nervure_asan)]
        self.unfence();
        self.lines.try_reserve_exact(lines - self.lines.len()).map_err(|_| {
            error!(Limit, "out of memory for {} bytes", lines.saturating_mul(Self::ALIGN))
        })?;
        crate::prefer_huge_pages(self.lines.spare_capacity_mut());
        self.lines.resize(lines, CacheLine::zeroed());
        #[cfg(nervure_asan)]
        self.fence();
        Ok(())
    }
}

impl Deref for AlignedBytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.lines)[..self.len]
    }
}

impl DerefMut for AlignedBytes {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.lines)[..self.len]
    }
}
