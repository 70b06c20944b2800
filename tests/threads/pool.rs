//! The pool on real threads.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use nervure_exec::{Parallel, Pool};

#[test]
fn work_runs_on_all_threads_at_once() {
    let (pool, meeting, calls) = (Pool::new(3).unwrap(), Barrier::new(3), AtomicUsize::new(0));
    for _ in 0..100 {
        pool.share(3, &|| {
            meeting.wait();
            calls.fetch_add(1, Relaxed);
        });
    }
    assert_eq!(calls.into_inner(), 300);
}

#[test]
fn callers_can_share_a_pool() {
    let pool = Pool::new(2).unwrap();
    let caller = || {
        for _ in 0..5000 {
            let (started, ended) = (AtomicUsize::new(0), AtomicUsize::new(0));
            pool.share(2, &|| {
                started.fetch_add(1, Relaxed);
                thread::yield_now();
                ended.fetch_add(1, Relaxed);
            });
            assert_eq!(started.load(Relaxed), ended.load(Relaxed));
        }
    };
    thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(caller))));
}

#[test]
fn a_workers_panic_reaches_the_caller() {
    let (pool, meeting, caller) = (Pool::new(2).unwrap(), Barrier::new(2), thread::current().id());
    let work = || {
        meeting.wait();
        assert_eq!(thread::current().id(), caller);
    };
    assert!(catch_unwind(AssertUnwindSafe(|| pool.share(2, &work))).is_err());
}
