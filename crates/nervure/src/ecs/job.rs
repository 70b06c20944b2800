//! A crowd's batch, sent to another thread to run.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use nervure_exec::Control;

use crate::engine::Batch;

/// Work that a crowd wants done [in the background](super::Wiring::background).
///
/// If it is dropped instead of run, the crowd offers it again in the next frame.
pub struct Job {
    batch: Option<Box<Batch>>,
    mailbox: Mailbox,
}

/// The host's way to have another thread run a job.
pub(super) type Spawner = Arc<dyn Fn(Job) + Send + Sync>;

/// Where a job returns its batch to the crowd when it is dropped.
#[derive(Clone, Default)]
pub(super) struct Mailbox(Arc<Mutex<Option<Box<Batch>>>>);

impl Job {
    /// Does the work, on this thread.
    pub fn run(mut self) {
        if let Some(batch) = &mut self.batch {
            batch.advance(Control::Free);
        }
    }
}

impl Mailbox {
    pub fn job(&self, batch: Box<Batch>) -> Job {
        Job { batch: Some(batch), mailbox: self.clone() }
    }

    pub fn exchange(&self, batch: Option<Box<Batch>>) -> Option<Box<Batch>> {
        std::mem::replace(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner), batch)
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.mailbox.exchange(self.batch.take());
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").finish_non_exhaustive()
    }
}
