//! One thread's share of a run: an arena, and the tile that it is working through.

#![allow(unsafe_code)]

use std::ops::Range;

use nervure_tensor::{AlignedBytes, Result};

use crate::run::bindings::Buffer;
use crate::run::io::{Address, Frame};
use crate::{Bound, Context, Plan, PortLayout, Program};

/// A tile in progress.
#[derive(Clone, Debug)]
pub(crate) struct Cursor {
    pub rows: Range<usize>,
    pub next_part: usize,
}

/// One thread's memory and position. It is aligned so that two don't share a cache line.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Worker {
    pub cursor: Option<Cursor>,
    arena: AlignedBytes,
    inputs: Ports,
    outputs: Ports,
}

#[derive(Default)]
struct Ports {
    addresses: Vec<Address>,
    /// Staging buffers, for the ports whose part of the caller's buffer a tile can't use directly.
    staging: Vec<AlignedBytes>,
}

/// The rows of a tile among those of its run.
#[derive(Clone, Copy)]
pub(crate) struct Window {
    pub first: usize,
    pub len: usize,
    pub total: usize,
}

impl Window {
    /// Where the tile starts in a caller's buffer, unless it needs a staging buffer.
    #[inline]
    fn offset(self, port: PortLayout, is_output: bool) -> Option<usize> {
        match port {
            // Every tile computes a shared output, and the first one's is kept.
            PortLayout::Shared { .. } => (!is_output || self.first == 0).then_some(0),
            PortLayout::Rows { blocks, bytes } => {
                (blocks == 1 || bytes == 0 || self.len == self.total).then_some(self.first * bytes)
            }
        }
    }

    /// Each piece of a port in the tile, as `(caller's offset, staging offset, size)` in bytes.
    fn pieces(self, port: PortLayout) -> impl Iterator<Item = (usize, usize, usize)> {
        let (blocks, bytes) = match port {
            PortLayout::Shared { .. } => (0, 0),
            PortLayout::Rows { blocks, bytes } => (blocks, bytes),
        };
        let size = self.len * bytes;
        (0..blocks)
            .map(move |block| ((block * self.total + self.first) * bytes, block * size, size))
    }
}

impl Ports {
    fn reserve(
        &mut self,
        ports: &[PortLayout],
        are_outputs: bool,
        tile: usize,
        is_alone: bool,
    ) -> Result<()> {
        let count = self.addresses.len().max(ports.len());
        self.addresses.resize(count, Address(std::ptr::null_mut()));
        self.staging.resize_with(count, AlignedBytes::default);
        let later_tile = Window { first: 1, len: tile, total: usize::MAX };
        for (staging, &port) in self.staging.iter_mut().zip(ports) {
            if !is_alone && later_tile.offset(port, are_outputs).is_none() {
                staging.resize(staging.len().max(port.bytes(tile)))?;
            }
        }
        Ok(())
    }

    /// Points each port at its part of the caller's buffer, or at its staging buffer.
    #[inline]
    fn point(
        &mut self,
        ports: &[PortLayout],
        buffers: &[Option<Buffer>],
        window: Window,
        are_outputs: bool,
    ) {
        for (index, (&port, buffer)) in ports.iter().zip(buffers.iter().flatten()).enumerate() {
            self.addresses[index] = Address(match window.offset(port, are_outputs) {
                Some(offset) => buffer.start.0.wrapping_add(offset),
                None => self.staging[index][..port.bytes(window.len)].as_mut_ptr(),
            });
        }
    }

    /// Copies the tile's pieces into the staging buffers of inputs, or out of those of outputs.
    ///
    /// # Safety
    ///
    /// As for [`Worker::enter`], and `point` must have been called with the same arguments.
    #[inline]
    unsafe fn transfer(
        &self,
        ports: &[PortLayout],
        buffers: &[Option<Buffer>],
        window: Window,
        are_outputs: bool,
    ) {
        if window.len == window.total {
            return;
        }
        for ((&port, buffer), staging) in
            ports.iter().zip(buffers.iter().flatten()).zip(&self.addresses)
        {
            if window.offset(port, are_outputs).is_some() {
                continue;
            }
            for (caller, staged, size) in window.pieces(port) {
                // SAFETY: the buffer has every row, `point` checked the staging buffer's size, and
                // no other worker has these rows.
                unsafe {
                    let (caller, staged) = (buffer.start.0.add(caller), staging.0.add(staged));
                    let (from, to) = if are_outputs { (staged, caller) } else { (caller, staged) };
                    std::ptr::copy_nonoverlapping(from, to, size);
                }
            }
        }
    }
}

impl Worker {
    /// Makes room for tiles of `tile` rows. `is_alone` says that such a tile is its run's only one.
    pub fn reserve(
        &mut self,
        program: &Program,
        plan: &Plan,
        tile: usize,
        is_alone: bool,
    ) -> Result<()> {
        self.arena.resize(self.arena.len().max(plan.arena_bytes()))?;
        self.inputs.reserve(&program.inputs, false, tile, is_alone)?;
        self.outputs.reserve(&program.outputs, true, tile, is_alone)
    }

    /// Starts or resumes a tile. The frame fits `plan`, which must be the program's for this tile.
    ///
    /// # Safety
    ///
    /// `bound` must fit the program at `window.total` rows. The window must lie within those, and
    /// apart from the window of any other worker that is using `bound`.
    #[inline]
    pub unsafe fn enter<'a>(
        &'a mut self,
        (program, plan): (&Program, &Plan),
        bound: &Bound<'_>,
        window: Window,
        Context { randomness, .. }: Context<'a>,
    ) -> Frame<'a> {
        self.inputs.point(&program.inputs, bound.inputs, window, false);
        self.outputs.point(&program.outputs, bound.outputs, window, true);
        if self.cursor.is_none() {
            // SAFETY: passed on to the caller.
            unsafe { self.inputs.transfer(&program.inputs, bound.inputs, window, false) };
        }
        Frame {
            arena: Address(self.arena[..plan.arena_bytes()].as_mut_ptr()),
            inputs: &self.inputs.addresses,
            outputs: &self.outputs.addresses,
            first_row: window.first,
            randomness,
        }
    }

    /// Delivers a finished tile's outputs.
    ///
    /// # Safety
    ///
    /// It must follow [`Self::enter`], with the same arguments.
    #[inline]
    pub unsafe fn leave(&mut self, program: &Program, bound: &Bound<'_>, window: Window) {
        // SAFETY: passed on to the caller.
        unsafe { self.outputs.transfer(&program.outputs, bound.outputs, window, true) };
    }
}
