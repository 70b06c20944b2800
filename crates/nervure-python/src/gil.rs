//! When the GIL is released, and what other threads may do meanwhile.

use std::sync::{Mutex, MutexGuard, TryLockError};
use std::time::{Duration, Instant};

use nervure::{Model, Result};
use pyo3::prelude::*;

use crate::error::{Outcome, guarded, invalid};

/// A run that is shorter keeps the GIL. Getting it back from a busy thread can take 5 ms.
const SHORT: Duration = Duration::from_micros(25);

/// Calls the engine with the GIL released.
pub fn released<T: Send>(py: Python<'_>, work: impl FnOnce() -> Result<T> + Send) -> Outcome<T> {
    py.detach(|| guarded(work))
}

/// Locks an object that serves one call at a time. Waiting could deadlock with the GIL, and would
/// hide that two threads take turns at one state.
pub fn exclusive<'a, T>(object: &'a Mutex<T>, what: &str) -> Result<MutexGuard<'a, T>> {
    match object.try_lock() {
        Ok(guard) => Ok(guard),
        Err(TryLockError::Poisoned(poisoned)) => Ok(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => {
            Err(invalid(format_args!("the {what} is in use: make one for each thread")))
        }
    }
}

/// Predicts from the last run whether the next will be short.
#[derive(Default)]
pub struct Pace {
    /// A hash of the last run's sizes, if that run was short.
    short_sizes: Option<u64>,
    /// Whether runs of those sizes all take the same time, once that has been asked.
    is_steady: Option<bool>,
}

impl Pace {
    /// Does a run, and releases the GIL unless it is sure to be short.
    pub fn run(
        &mut self,
        py: Python<'_>,
        model: &Model,
        sizes: impl Iterator<Item = usize>,
        work: impl FnOnce() -> Result<()> + Send,
    ) -> Outcome {
        let mix = |hash: u64, size| (hash.rotate_left(5) ^ size as u64).wrapping_mul(0x1_0000_01b3);
        let sizes = sizes.fold(1, mix);
        let is_repeat = self.short_sizes.take() == Some(sizes);
        if !is_repeat {
            self.is_steady = None;
        } else if self.is_steady.is_none() {
            self.is_steady = Some(released(py, || Ok(!model.depends_on_values()))?);
        }
        let timed = || {
            let start = Instant::now();
            work().map(|()| start.elapsed())
        };
        let time = if self.is_steady == Some(true) { guarded(timed) } else { released(py, timed) }?;
        self.short_sizes = (time < SHORT).then_some(sizes);
        Ok(())
    }
}
