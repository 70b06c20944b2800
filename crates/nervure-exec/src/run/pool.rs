//! Persistent threads that sleep between jobs, and take a job without allocating or locking.

#![allow(unsafe_code)]

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, PoisonError};

use nervure_tensor::{Result, error};

use super::sync::thread::{self, JoinHandle, Thread};
use super::sync::{AtomicBool, AtomicPtr, AtomicUsize, SPINS, spin_loop};

/// Threads that a run may spread over. A host implements it to lend its own pool.
pub trait Parallel: Send + Sync {
    /// How many threads can work at once, the caller's included.
    fn threads(&self) -> usize;

    /// Calls `work` on up to `threads` threads at once, and returns when those calls have.
    ///
    /// Each call takes tasks from a shared list until it is empty, so it is correct to make fewer
    /// calls, or to skip one that would start late.
    fn share(&self, threads: usize, work: &(dyn Fn() + Sync));
}

/// The built-in [`Parallel`]. Sessions share it, and a run doesn't wait for a busy worker.
pub struct Pool {
    workers: Vec<(Arc<Mailbox>, JoinHandle<()>)>,
}

/// Holds null, the address of a posted job, or that address with [`TAKEN`] set.
#[derive(Default)]
#[repr(align(128))]
struct Mailbox {
    job: AtomicPtr<()>,
    started: AtomicBool,
    closed: AtomicBool,
}

const TAKEN: usize = 1;

/// One call of `share`. It lives on the caller's stack until no worker can reach it.
struct Job<'a> {
    work: &'a (dyn Fn() + Sync),
    caller: Thread,
    /// How many workers it has been posted to that haven't finished with it.
    holders: AtomicUsize,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Pool {
    /// Starts enough workers to make `threads` with the caller.
    pub fn new(threads: usize) -> Result<Self> {
        let mut pool = Self { workers: Vec::new() };
        for number in 1..threads {
            let mailbox = Arc::<Mailbox>::default();
            let worker_mailbox = mailbox.clone();
            let worker = thread::Builder::new()
                .name(format!("nervure-{number}"))
                .spawn(move || worker_mailbox.serve());
            let worker =
                worker.map_err(|cause| error!(Limit, "can't start thread {number}: {cause}"))?;
            // A thread allocates as it starts, which mustn't fall into a warm run.
            while !mailbox.started.load(Acquire) {
                thread::yield_now();
            }
            pool.workers.push((mailbox, worker));
        }
        Ok(pool)
    }
}

impl Parallel for Pool {
    fn threads(&self) -> usize {
        self.workers.len() + 1
    }

    fn share(&self, threads: usize, work: &(dyn Fn() + Sync)) {
        let job = Job {
            work,
            caller: thread::current(),
            holders: AtomicUsize::new(0),
            panic: Mutex::new(None),
        };
        let (address, empty) = ((&raw const job).cast_mut().cast(), std::ptr::null_mut());
        let mut wanted = threads.saturating_sub(1);
        for (mailbox, worker) in &self.workers {
            if wanted == 0 {
                break;
            }
            job.holders.fetch_add(1, Relaxed);
            if mailbox.job.compare_exchange(empty, address, AcqRel, Relaxed).is_ok() {
                worker.thread().unpark();
                wanted -= 1;
            } else {
                job.holders.fetch_sub(1, Relaxed);
            }
        }
        job.run();

        // Take the job back from workers that haven't woken yet, since nothing is left to do.
        for (mailbox, _) in &self.workers {
            if mailbox.job.compare_exchange(address, empty, Relaxed, Relaxed).is_ok() {
                job.holders.fetch_sub(1, Relaxed);
            }
        }
        // The others are within a tile of finishing, which is often less than a sleep would take.
        let mut spins_left = SPINS;
        while job.holders.load(Acquire) > 0 {
            if spins_left > 0 {
                spins_left -= 1;
                spin_loop();
            } else {
                thread::park();
            }
        }
        if let Some(panic) = job.panic.into_inner().unwrap_or_else(PoisonError::into_inner) {
            resume_unwind(panic);
        }
    }
}

impl Job<'_> {
    fn run(&self) {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(self.work)) {
            *self.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(panic);
        }
    }
}

impl Mailbox {
    fn serve(&self) {
        self.started.store(true, Release);
        while !self.closed.load(Acquire) {
            let address = self.job.load(Relaxed);
            if address.is_null() {
                thread::park();
                continue;
            }
            let taken = address.map_addr(|address| address | TAKEN);
            let Ok(address) = self.job.compare_exchange(address, taken, Acquire, Relaxed) else {
                continue;
            };
            // SAFETY: once the job is taken, `share` waits until we give up our hold, and we
            // don't touch the job after that.
            let job = unsafe { &*address.cast::<Job<'_>>() };
            job.run();
            let caller = job.caller.clone();
            self.job.store(std::ptr::null_mut(), Release);
            job.holders.fetch_sub(1, Release);
            caller.unpark();
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        for (mailbox, worker) in self.workers.drain(..) {
            mailbox.closed.store(true, Release);
            worker.thread().unpark();
            // A worker catches its jobs' panics, so there is nothing to report.
            let _ = worker.join();
        }
    }
}
