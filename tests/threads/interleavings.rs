//! The executor's own source for the pool and the barrier, under loom. That tries each interleaving of the
//! threads, and each stale value that the memory model allows. A lost wake-up is a deadlock, and a missing
//! ordering is a race on an `UnsafeCell`: either fails the test.

#![allow(unsafe_code, dead_code)]

#[path = "../../crates/nervure-exec/src/run/barrier.rs"]
mod barrier;
#[path = "../../crates/nervure-exec/src/run/pool.rs"]
mod pool;

mod sync {
    pub use loom::hint::spin_loop;
    pub use loom::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
    pub use loom::thread;

    pub const SPINS: u32 = 1;
}

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use barrier::Barrier;
use loom::cell::UnsafeCell;
use pool::{Parallel, Pool};
use sync::{AtomicUsize, thread};

/// Plain memory, whose every access loom checks for a race.
#[derive(Default)]
struct Memory(UnsafeCell<usize>);

// SAFETY: loom runs one thread at a time, and reports an access that isn't ordered before it is made.
unsafe impl Sync for Memory {}

impl Memory {
    fn read(&self) -> usize {
        // SAFETY: as above.
        self.0.with(|value| unsafe { *value })
    }

    fn add(&self, amount: usize) {
        // SAFETY: as above.
        self.0.with_mut(|value| unsafe { *value += amount });
    }
}

/// `LOOM_MAX_PREEMPTIONS` raises the bound.
fn check(preemptions: usize, model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.check(model);
}

/// Shares two tasks that read what the caller wrote, and checks what they write.
fn share_two_tasks(pool: &Pool) {
    let (input, results, next) = (Memory::default(), <[Memory; 2]>::default(), AtomicUsize::new(0));
    input.add(7);
    pool.share(2, &|| {
        while let Some(result) = results.get(next.fetch_add(1, Relaxed)) {
            result.add(input.read());
        }
    });
    assert_eq!(results.each_ref().map(Memory::read), [7, 7]);
    input.add(1);
}

#[test]
fn a_job_sees_its_input_and_is_over_when_share_returns() {
    check(3, || {
        let pool = Pool::new(2).unwrap();
        share_two_tasks(&pool);
        share_two_tasks(&pool);
    });
}

#[test]
fn two_callers_can_share_one_worker() {
    check(2, || {
        let pool = Arc::new(Pool::new(2).unwrap());
        let (theirs, done) = (pool.clone(), Arc::new(AtomicUsize::new(0)));
        let flag = done.clone();
        thread::spawn(move || {
            share_two_tasks(&theirs);
            drop(theirs);
            flag.store(1, std::sync::atomic::Ordering::Release);
        });
        share_two_tasks(&pool);
        while done.load(std::sync::atomic::Ordering::Acquire) == 0 {
            thread::yield_now();
        }
    });
}

/// Two threads run two stages of two parts. Each part of the second stage reads both of the first.
fn run_stages(failing: Option<usize>) -> [usize; 4] {
    let shared = Arc::new((Barrier::new(0..4), <[Memory; 4]>::default()));
    let work = move |(barrier, parts): &(Barrier, [Memory; 4])| {
        while let Some(mut claim) = barrier.claim(|part| part / 2 * 2, |_| 1) {
            let number = claim.parts.start;
            parts[number].add(if number < 2 { 1 } else { parts[0].read() + parts[1].read() });
            claim.has_succeeded = Some(number) != failing;
        }
    };
    let theirs = shared.clone();
    let other = thread::spawn(move || work(&theirs));
    work(&shared);
    other.join().unwrap();
    shared.1.each_ref().map(Memory::read)
}

#[test]
fn each_part_runs_once_and_after_the_stage_before_it() {
    check(3, || assert_eq!(run_stages(None), [1, 1, 2, 2]));
}

#[test]
fn a_stage_is_over_only_when_every_part_of_a_longer_claim_is() {
    check(3, || {
        let shared = Arc::new((Barrier::new(0..4), <[Memory; 4]>::default()));
        let work = |(barrier, parts): &(Barrier, [Memory; 4])| {
            let count = |first| if first == 0 { 2 } else { 1 };
            while let Some(mut claim) = barrier.claim(|part| part / 3 * 3, count) {
                for number in claim.parts.clone() {
                    let sum = || parts[..3].iter().map(Memory::read).sum();
                    parts[number].add(if number < 3 { 1 } else { sum() });
                }
                claim.has_succeeded = true;
            }
        };
        let theirs = shared.clone();
        let other = thread::spawn(move || work(&theirs));
        work(&shared);
        other.join().unwrap();
        assert_eq!(shared.1.each_ref().map(Memory::read), [1, 1, 1, 3]);
    });
}

#[test]
fn no_later_stage_starts_after_a_failure() {
    check(3, || assert_eq!(run_stages(Some(1)), [1, 1, 0, 0]));
}
