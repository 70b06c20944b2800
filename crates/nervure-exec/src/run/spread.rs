//! Running one tile on several threads, which are woken once and meet at a barrier between stages.

#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use nervure_tensor::{Error, Result, in_default_float_mode};

use super::barrier::Barrier;
use super::io::Frame;
use crate::{Control, Parallel, Plan};

/// Runs a range of parts on several threads, and returns the first that wasn't started. Parts start
/// in order, so a budget of work ends where it would on one thread.
///
/// # Safety
///
/// The frame must fit the plan, all earlier parts must be done, and nothing else may use the frame.
pub(crate) unsafe fn spread(
    parallel: &dyn Parallel,
    frame: &Frame<'_>,
    plan: &Plan,
    parts: Range<usize>,
    control: Control<'_>,
) -> Result<usize> {
    let barrier = Barrier::new(parts.clone());
    let failure = Failure::default();
    let may_start = |part| control.keeps_going(plan.work_of(parts.start..part));
    drain(parallel, parts.len(), &|| {
        in_default_float_mode(|| {
            while let Some(mut claim) = barrier.claim(|part| plan.parts[part].waits_for, may_start)
            {
                let part = &plan.parts[claim.number];
                // SAFETY: the frame fits, each part runs once, and only parts of its stage are under way.
                match unsafe { frame.run(&plan.steps[part.step], Some(part.chunk)) } {
                    Ok(()) => claim.has_succeeded = true,
                    Err(error) => failure.record(claim.number, error),
                }
            }
        });
    });
    failure.into_result().map(|()| barrier.first_unstarted())
}

/// Runs `work` on the pool and then here, so its tasks get done even if a host's pool skips it.
pub(crate) fn drain(parallel: &dyn Parallel, count: usize, work: &(dyn Fn() + Sync)) {
    parallel.share(count, work);
    work();
}

/// Keeps the error that a single thread would have met first. Only a failing run takes the lock.
#[derive(Default)]
pub(crate) struct Failure(Mutex<Option<(usize, Error)>>);

impl Failure {
    #[cold]
    pub fn record(&self, position: usize, error: Error) {
        let mut first = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if first.as_ref().is_none_or(|(earliest, _)| position < *earliest) {
            *first = Some((position, error));
        }
    }

    #[inline]
    pub fn into_result(self) -> Result<()> {
        let first = self.0.into_inner().unwrap_or_else(PoisonError::into_inner);
        first.map_or(Ok(()), |(_, error)| Err(error))
    }
}
