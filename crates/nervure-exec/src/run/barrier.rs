//! Hands the parts of a plan to threads in order, and holds each back until the stage before it is over.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::sync::{AtomicUsize, SPINS, spin_loop, thread};

pub struct Barrier {
    /// The first part that hasn't been started.
    next: AtomicUsize,
    /// `next`, less the parts that are under way. Since parts start in order, it tells when a stage is over.
    done: AtomicUsize,
    /// The part at which to stop. A failure brings it forward.
    end: AtomicUsize,
}

/// Counts some parts as done, even if their kernel panics. Unless it succeeded, no other starts.
pub struct Claim<'a> {
    barrier: &'a Barrier,
    pub parts: Range<usize>,
    pub has_succeeded: bool,
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        if !self.has_succeeded {
            self.barrier.end.store(0, Relaxed);
        }
        self.barrier.done.fetch_add(self.parts.len(), Release);
    }
}

impl Barrier {
    pub fn new(parts: Range<usize>) -> Self {
        Self { next: parts.start.into(), done: parts.start.into(), end: parts.end.into() }
    }

    pub fn first_unstarted(&self) -> usize {
        self.next.load(Relaxed)
    }

    /// Claims the next parts as soon as their stage may start. `count` says how many of the stage to
    /// take from a part on, or 0 to stop. A waiting thread holds no claim, so no thread ever waits
    /// for one that is late or asleep.
    pub fn claim(
        &self,
        waits_for: impl Fn(usize) -> usize,
        count: impl Fn(usize) -> usize,
    ) -> Option<Claim<'_>> {
        let mut spins_left = SPINS;
        loop {
            let (number, done) = (self.next.load(Relaxed), self.done.load(Acquire));
            if number >= self.end.load(Relaxed) {
                return None;
            }
            if done >= waits_for(number) {
                let parts = number..number + count(number);
                if parts.is_empty() {
                    return None;
                }
                if self.next.compare_exchange(number, parts.end, Relaxed, Relaxed).is_ok() {
                    return Some(Claim { barrier: self, parts, has_succeeded: false });
                }
            } else if spins_left > 0 {
                spins_left -= 1;
                spin_loop();
            } else {
                thread::yield_now();
            }
        }
    }
}
