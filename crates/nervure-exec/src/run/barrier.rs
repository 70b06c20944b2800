//! Several threads on one tile. They are woken once for many stages, and wait for each other between.

#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Mutex, PoisonError};

use nervure_tensor::in_default_float_mode;
use nervure_tensor::{Error, Result};

use crate::run::io::Frame;
use crate::{Control, Parallel, Plan};

/// How often a waiting thread looks before it lets others have its core.
const PATIENCE: u32 = 2000;

struct Barrier {
    /// The first part that hasn't been started.
    next: AtomicUsize,
    /// That less the parts that are under way. Since they start in order, it tells when a stage is over.
    done: AtomicUsize,
    /// The part at which to stop. A failure brings it forward.
    end: AtomicUsize,
}

/// Counts a part as done, even if its kernel panics. Unless it succeeded, no other starts.
struct Claim<'a> {
    barrier: &'a Barrier,
    number: usize,
    has_succeeded: bool,
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        if !self.has_succeeded {
            self.barrier.end.store(0, Relaxed);
        }
        self.barrier.done.fetch_add(1, Release);
    }
}

impl Barrier {
    /// Takes the next part as soon as its stage may start. A thread that waits holds nothing, so none
    /// depends on one that is late or asleep.
    fn claim(&self, plan: &Plan, may_start: impl Fn(usize) -> bool) -> Option<Claim<'_>> {
        let mut patience = PATIENCE;
        loop {
            let (number, done) = (self.next.load(Relaxed), self.done.load(Acquire));
            if number >= self.end.load(Relaxed) {
                return None;
            }
            if done >= plan.parts[number].waits_for {
                may_start(number).then_some(())?;
                if self.next.compare_exchange(number, number + 1, Relaxed, Relaxed).is_ok() {
                    return Some(Claim { barrier: self, number, has_succeeded: false });
                }
            } else if patience > 0 {
                patience -= 1;
                std::hint::spin_loop();
            } else {
                std::thread::yield_now();
            }
        }
    }
}

/// Spreads some parts over threads, and gives the first that it left. They are started in order, so
/// a budget of work ends where it would on one thread.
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
    let barrier =
        Barrier { next: parts.start.into(), done: parts.start.into(), end: parts.end.into() };
    let failure = Failure::default();
    let may_start = |part| control.keeps_going(plan.work_of(parts.start..part));
    drain(parallel, parts.len(), &|| {
        in_default_float_mode(|| {
            while let Some(mut claim) = barrier.claim(plan, may_start) {
                let part = &plan.parts[claim.number];
                // SAFETY: the frame fits, each part runs once, and only parts of its stage are under way.
                match unsafe { frame.run(&plan.steps[part.step], Some(part.chunk)) } {
                    Ok(()) => claim.has_succeeded = true,
                    Err(error) => failure.record(claim.number, error),
                }
            }
        });
    });
    failure.into_result().map(|()| barrier.next.into_inner())
}

/// Empties a shared list of tasks, whatever a host's [`Parallel`] does with the closure.
pub(crate) fn drain(parallel: &dyn Parallel, count: usize, work: &(dyn Fn() + Sync)) {
    parallel.share(count, work);
    work();
}

/// Keeps the error that one thread would have met first. Only a failing run takes the lock.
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
        self.0
            .into_inner()
            .unwrap_or_else(PoisonError::into_inner)
            .map_or(Ok(()), |(_, error)| Err(error))
    }
}
