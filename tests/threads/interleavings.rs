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

/// Two threads run two stages of four parts in all, and count the runs of each. The second stage starts
/// at `second`, and its parts add up the first's counts instead.
fn run_stages(lanes: usize, second: usize, count: usize, failing: Option<usize>) -> [usize; 4] {
    let shared = Arc::new((Barrier::new(0..4, lanes), <[Memory; 4]>::default()));
    let work = move |thread_number, (barrier, parts): &(Barrier, [Memory; 4])| {
        let stage_of = |part| if part < second { 0..second } else { second..4 };
        while let Some(mut claim) = barrier.claim(thread_number, stage_of, |_| count) {
            for number in claim.parts.clone() {
                let sum = || parts[..second].iter().map(Memory::read).sum();
                parts[number].add(if number < second { 1 } else { sum() });
            }
            claim.has_succeeded = Some(claim.parts.start) != failing;
        }
    };
    let theirs = shared.clone();
    let other = thread::spawn(move || work(1, &theirs));
    work(0, &shared);
    other.join().unwrap();
    shared.1.each_ref().map(Memory::read)
}

#[test]
fn each_part_runs_once_and_after_the_stage_before_it() {
    check(3, || assert_eq!(run_stages(1, 2, 1, None), [1, 1, 2, 2]));
    check(2, || assert_eq!(run_stages(2, 2, 1, None), [1, 1, 2, 2]));
}

#[test]
fn a_stage_is_over_only_when_every_part_of_a_longer_claim_is() {
    check(3, || assert_eq!(run_stages(1, 3, 2, None), [1, 1, 1, 3]));
    check(2, || assert_eq!(run_stages(2, 3, 2, None), [1, 1, 1, 3]));
}

#[test]
fn after_a_failure_earlier_parts_still_run_and_later_stages_do_not() {
    check(3, || assert_eq!(run_stages(1, 2, 1, Some(1)), [1, 1, 0, 0]));
    check(2, || assert_eq!(run_stages(2, 3, 1, Some(2)), [1, 1, 1, 0]));
}

#[test]
fn a_thread_starts_on_its_own_lane_and_then_takes_the_others() {
    check(0, || {
        let barrier = Barrier::new(2..14, 3);
        let stage_of = |part| if part < 8 { 0..8 } else { 8..20 };
        let mut order = Vec::new();
        while let Some(mut claim) = barrier.claim(1, stage_of, |_| 9) {
            order.push(claim.parts.clone());
            claim.has_succeeded = true;
        }
        assert_eq!(order, [4..6, 6..8, 2..4, 10..12, 12..14, 8..10]);
        assert_eq!(barrier.first_unstarted(), 14);
    });
}
