//! Lending a call's arrays to a wiring, whose closures outlive any call.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use nervure::Port;
use nervure::ecs::Wiring;
use nervure::ecs::bevy_ecs::{self, prelude::*};

/// The row of the arrays that an agent has in the current call.
#[derive(Component)]
pub struct Row(pub usize);

/// The array of one port. It is empty between calls.
#[derive(Default)]
struct Column {
    start: AtomicPtr<u8>,
    len: AtomicUsize,
}

impl Column {
    fn set(&self, start: *mut u8, len: usize) {
        self.start.store(start, Relaxed);
        self.len.store(len, Relaxed);
    }

    #[inline]
    fn row(&self, &Row(row): &Row, width: usize) -> *mut u8 {
        assert!(row.saturating_add(1).saturating_mul(width) <= self.len.load(Relaxed));
        self.start.load(Relaxed).wrapping_add(row * width)
    }
}

/// The arrays that a crowd reads and writes. Its world must run only within [`Self::lend`].
#[derive(Default)]
pub struct Columns {
    inputs: Vec<Arc<Column>>,
    outputs: Vec<Arc<Column>>,
}

impl Columns {
    pub fn wire_input(&mut self, wiring: Wiring, port: &Port, width: usize) -> Wiring {
        let column = Arc::<Column>::default();
        self.inputs.push(column.clone());
        wiring.input_with(port, width, move |row: &Row, target: &mut [u8]| {
            // SAFETY: the row lies within a slice that `lend` has borrowed.
            unsafe { column.row(row, target.len()).copy_to(target.as_mut_ptr(), target.len()) }
        })
    }

    pub fn wire_output(&mut self, wiring: Wiring, port: &Port, width: usize) -> Wiring {
        let column = Arc::<Column>::default();
        self.outputs.push(column.clone());
        wiring.output_with(port, width, move |row: &mut Row, source: &[u8]| {
            // SAFETY: the row lies within a slice that `lend` has borrowed mutably.
            unsafe { column.row(row, source.len()).copy_from(source.as_ptr(), source.len()) }
        })
    }

    /// Calls `work` while the columns stand for these arrays, in the order of wiring.
    pub fn lend(
        &mut self,
        inputs: &[&[u8]],
        outputs: &mut [&mut [MaybeUninit<u8>]],
        work: impl FnOnce(),
    ) {
        for (column, bytes) in self.inputs.iter().zip(inputs) {
            column.set(bytes.as_ptr().cast_mut(), bytes.len());
        }
        for (column, bytes) in self.outputs.iter().zip(outputs) {
            column.set(bytes.as_mut_ptr().cast(), bytes.len());
        }
        let _loan = Loan(self);
        work();
    }
}

/// Empties the columns when a call ends, even by a panic.
struct Loan<'a>(&'a Columns);

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        self.0.inputs.iter().chain(&self.0.outputs).for_each(|it| it.len.store(0, Relaxed));
    }
}
