//! Whose threads a model uses.

use std::fmt;
use std::sync::Arc;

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
                Some(Arc::new(Pool::new(threads)?))
            }
            Self::Host(ref parallel) => Some(parallel.clone()),
        })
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
