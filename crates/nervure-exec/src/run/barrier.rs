//! Hands the parts of a plan to threads, and holds each back until the stage before it is over.
//!
//! Each stage is cut into equal lanes. A thread starts on its own lane, and then helps with the others. So it
//! mostly reads the rows that it wrote in the stage before, which are still in its core's cache.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::sync::{AtomicUsize, SPINS, spin_loop, thread};

/// Beyond this many, threads share lanes.
const MAX_LANES: usize = 16;

pub struct Barrier {
    parts: Range<usize>,
    lanes: usize,
    /// The end of each lane's latest claim.
    claimed: [AtomicUsize; MAX_LANES],
    /// The first part, plus the number that are done. It lies in the stage that is under way.
    done: AtomicUsize,
    /// The part at which to stop. A failure brings it forward.
    end: AtomicUsize,
}

/// Counts some parts as done, even if their kernel panics. Unless it succeeded, no later part starts.
pub struct Claim<'a> {
    barrier: &'a Barrier,
    pub parts: Range<usize>,
    pub has_succeeded: bool,
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        if !self.has_succeeded {
            self.barrier.end.fetch_min(self.parts.start, Relaxed);
        }
        self.barrier.done.fetch_add(self.parts.len(), Release);
    }
}

impl Barrier {
    /// There must be at least one part. With one lane, the parts start in order.
    pub fn new(parts: Range<usize>, lanes: usize) -> Self {
        Self {
            lanes: lanes.clamp(1, MAX_LANES),
            claimed: std::array::from_fn(|_| 0.into()),
            done: parts.start.into(),
            end: parts.end.into(),
            parts,
        }
    }

    /// Where to go on from, once all threads have stopped with no failure.
    pub fn first_unstarted(&self) -> usize {
        self.done.load(Relaxed)
    }

    /// Claims parts for a thread as soon as their stage may start. `count` says how many to take from
    /// the rest of a lane, or 0 to stop. A waiting thread holds no claim, so no thread ever waits for
    /// one that is late or asleep.
    pub fn claim(
        &self,
        thread_number: usize,
        stage_of: impl Fn(usize) -> Range<usize>,
        count: impl Fn(Range<usize>) -> usize,
    ) -> Option<Claim<'_>> {
        let mut spins_left = SPINS;
        loop {
            let stage = stage_of(self.done.load(Acquire).min(self.parts.end - 1));
            let stage = stage.start.max(self.parts.start)..stage.end.min(self.parts.end);
            let start_of = |lane: usize| stage.start + (stage.len() * lane).div_ceil(self.lanes);
            let end = self.end.load(Relaxed);
            for lane in (0..self.lanes).map(|turn| (thread_number + turn) % self.lanes) {
                let mut claimed = self.claimed[lane].load(Relaxed);
                loop {
                    let rest = claimed.max(start_of(lane))..end.min(start_of(lane + 1));
                    if rest.is_empty() {
                        break;
                    }
                    let parts = rest.start..rest.end.min(rest.start + count(rest));
                    if parts.is_empty() {
                        return None;
                    }
                    match self.claimed[lane].compare_exchange(claimed, parts.end, Relaxed, Relaxed)
                    {
                        Ok(_) => return Some(Claim { barrier: self, parts, has_succeeded: false }),
                        Err(latest) => claimed = latest,
                    }
                }
            }
            if end <= stage.end {
                return None;
            } else if spins_left > 0 {
                spins_left -= 1;
                spin_loop();
            } else {
                thread::yield_now();
            }
        }
    }
}
