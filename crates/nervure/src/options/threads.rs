//! Whose threads a model uses.

use std::fmt;
use std::process;
use std::sync::{Arc, OnceLock};

use nervure_exec::Pool;
use nervure_tensor::ensure;

use crate::{Parallel, Result};

const MAX_THREADS: usize = 1024;

#[derive(Clone)]
pub(super) enum Threads {
    Owned(usize),
    Host(Arc<dyn Parallel>),
}

impl Threads {
    pub fn start(&self) -> Result<Option<Arc<dyn Parallel>>> {
        Ok(match *self {
            Self::Owned(1) => None,
            Self::Owned(threads) => {
                ensure!(
                    (1..=MAX_THREADS).contains(&threads),
                    InvalidInput,
                    "a model can use 1 to {MAX_THREADS} threads, not {threads}"
                );
                ensure!(
                    cfg!(feature = "threads"),
                    Unsupported,
                    "{threads} threads need Nervure's `threads` feature"
                );
                Some(Arc::new(Workers::start(threads)?))
            }
            Self::Host(ref parallel) => Some(parallel.clone()),
        })
    }
}

/// A pool that survives `fork`. A child process has none of its parent's threads, so it starts others.
struct Workers {
    threads: usize,
    /// The process that the pool's threads are in.
    process: u32,
    /// `None` if a child couldn't start them. It then runs on the caller's thread.
    pool: Option<Pool>,
    in_child: OnceLock<Box<Workers>>,
}

impl Workers {
    fn start(threads: usize) -> Result<Self> {
        Pool::new(threads).map(|pool| Self::of(threads, Some(pool)))
    }

    fn of(threads: usize, pool: Option<Pool>) -> Self {
        Self { threads, process: process::id(), pool, in_child: OnceLock::new() }
    }
}

impl Parallel for Workers {
    fn threads(&self) -> usize {
        self.threads
    }

    fn share(&self, threads: usize, work: &(dyn Fn() + Sync)) {
        if self.process != process::id() {
            let start = || Box::new(Self::of(self.threads, Pool::new(self.threads).ok()));
            return self.in_child.get_or_init(start).share(threads, work);
        }
        self.pool.as_ref().map_or_else(work, |pool| pool.share(threads, work));
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        if self.process != process::id() {
            // Dropping the pool would wait for threads that this process doesn't have.
            std::mem::forget(self.pool.take());
        }
    }
}

impl fmt::Debug for Threads {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Owned(threads) => threads.fmt(f),
            Self::Host(parallel) => write!(f, "{} of the host's", parallel.threads()),
        }
    }
}
