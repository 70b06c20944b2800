//! A host's job system, as the threads of a run.

use std::any::Any;
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use nervure::Parallel;

use crate::foreign::target;
use crate::handles::Table;
use crate::status::{NervureStatus, Outcome, guard, invalid};

const MAX_THREADS: usize = 1024;

/// A job system that you have lent. The option NERVURE_JOBS gives it to any number of models.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct NervureJobs {
    /// The number to give with NERVURE_JOBS.
    pub id: u64,
}

/// A share of a run's work. It goes on until none is left, and never waits for a call that hasn't begun.
pub type NervureTask = unsafe extern "C" fn(argument: *mut c_void);

/// Calls `task(argument)` up to `count` times, on as many threads at once as are free, the calling one
/// included. It returns, on the calling thread, when every call that began has ended, and begins none after
/// that. Fewer calls are right too, or none: the calling thread then does what is left.
///
/// Sessions on several threads may call it at once. It mustn't throw.
pub type NervureShare = Option<
    unsafe extern "C" fn(
        context: *mut c_void,
        count: usize,
        task: NervureTask,
        argument: *mut c_void,
    ),
>;

/// Says that nothing will use `context` again.
pub type NervureRelease = Option<unsafe extern "C" fn(context: *mut c_void)>;

struct Lent {
    threads: usize,
    context: *mut c_void,
    share: unsafe extern "C" fn(*mut c_void, usize, NervureTask, *mut c_void),
    /// It is set once there is a handle, so that a call which fails releases nothing.
    release: OnceLock<unsafe extern "C" fn(*mut c_void)>,
}

// SAFETY: the header says that any thread may call the functions with the context.
unsafe impl Send for Lent {}
// SAFETY: it also says that several may at once.
unsafe impl Sync for Lent {}

static JOBS: Table<Arc<Lent>> = Table::new("job system");

impl NervureJobs {
    pub fn get(self) -> Outcome<Arc<dyn Parallel>> {
        JOBS.read(self.id, |lent| Ok(lent.clone() as Arc<dyn Parallel>))
    }
}

/// What the host's threads are given a pointer to.
struct Job<'a> {
    work: &'a (dyn Fn() + Sync),
    /// A panic mustn't unwind through the host's code, so it goes on in the thread that waits.
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

/// # Safety
///
/// `job` must point to a [`Job`] until this returns.
unsafe extern "C" fn work_on(job: *mut c_void) {
    // SAFETY: passed on to the caller.
    let job = unsafe { &*job.cast::<Job<'_>>() };
    if let Err(panic) = catch_unwind(AssertUnwindSafe(job.work)) {
        *job.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(panic);
    }
}

impl Parallel for Lent {
    fn threads(&self) -> usize {
        self.threads
    }

    fn share(&self, threads: usize, work: &(dyn Fn() + Sync)) {
        let job = Job { work, panic: Mutex::new(None) };
        let argument = (&raw const job).cast_mut().cast();
        // SAFETY: the host promises that no task outlasts the call, and so none outlasts the job.
        unsafe { (self.share)(self.context, threads.min(self.threads), work_on, argument) };
        if let Some(panic) = job.panic.into_inner().unwrap_or_else(PoisonError::into_inner) {
            resume_unwind(panic);
        }
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        // SAFETY: the host gave the two together, and this is their last use.
        self.release.get().inspect(|release| unsafe { release(self.context) });
    }
}

/// Lends your job system, in which `threads` threads can work at once, the calling one included. Models
/// that use it start no threads, and their results have the same bits.
///
/// `context` is kept. `release` may be null. If it isn't, it is called once this handle, and each model, session
/// and crowd that uses it, have been destroyed, within the call that destroys the last.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nervure_jobs_create(
    threads: usize,
    share: NervureShare,
    release: NervureRelease,
    context: *mut c_void,
    jobs: Option<&mut MaybeUninit<NervureJobs>>,
) -> NervureStatus {
    guard(|| {
        let (jobs, share) = (target(jobs)?, share.ok_or_else(|| invalid("`share` is null"))?);
        if !(1..=MAX_THREADS).contains(&threads) {
            return Err(invalid(format_args!(
                "a job system can have 1 to {MAX_THREADS} threads, not {threads}"
            )));
        }
        let lent = Arc::new(Lent { threads, context, share, release: OnceLock::new() });
        jobs.write(NervureJobs { id: JOBS.insert(lent.clone())? });
        release.inspect(|&release| _ = lent.release.set(release));
        Ok(())
    })
}

/// Releases a job system's handle. The models that have it go on using it.
#[unsafe(no_mangle)]
pub extern "C" fn nervure_jobs_destroy(jobs: NervureJobs) -> NervureStatus {
    guard(|| JOBS.remove(jobs.id))
}
