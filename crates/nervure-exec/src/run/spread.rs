//! Running one tile on several threads, which are woken once and meet at a barrier between stages.

#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use nervure_tensor::{Error, Result, in_default_float_mode};

use super::barrier::Barrier;
use super::io::Frame;
use crate::{Control, Parallel, Plan};

/// Runs a range of parts on several threads, and returns the first that wasn't started. Under a
/// budget, parts start in order, so a budget of work ends where it would on one thread.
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
    let lanes = if matches!(control, Control::Free) { parallel.threads() } else { 1 };
    let (barrier, arrivals) = (Barrier::new(parts.clone(), lanes), AtomicUsize::new(0));
    let failure = Failure::default();
    let stage_of = |part: usize| plan.parts[part].stage.clone();
    let count = |rest: Range<usize>| match control {
        Control::Free => share_of_lane(plan, rest),
        _ => usize::from(control.keeps_going(plan.work_of(parts.start..rest.start))),
    };
    drain(parallel, parts.len(), &|| {
        let thread_number = arrivals.fetch_add(1, Relaxed);
        in_default_float_mode(|| {
            while let Some(mut claim) = barrier.claim(thread_number, stage_of, count) {
                let part = &plan.parts[claim.parts.start];
                let chunks = part.chunk..part.chunk + claim.parts.len();
                // SAFETY: the frame fits, each part runs once, and only parts of its stage are under way.
                match unsafe { frame.run(&plan.steps[part.step], Some(chunks)) } {
                    Ok(()) => claim.has_succeeded = true,
                    Err(error) => failure.record(claim.parts.start, error),
                }
            }
        });
    });
    failure.into_result().map(|()| barrier.first_unstarted())
}

/// How many parts a thread takes at once if the run can't pause. A kernel is faster on a large block,
/// so it is two thirds of what is left of the lane. Shares thus shrink towards the end, and threads
/// finish together even if one's core is half as fast.
fn share_of_lane(plan: &Plan, rest: Range<usize>) -> usize {
    let part = &plan.parts[rest.start];
    let step = &plan.steps[part.step];
    let Some(partition) = step.partition.filter(|_| step.chunks() > 1) else { return 1 };
    let count =
        plan.work_of(rest.clone()) / 3 * 2 / plan.work_of(rest.start..rest.start + 1).max(1);
    partition.joinable(part.chunk, count.min(rest.len() as u64) as usize)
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
