//! Whose threads a model uses.

use std::fmt;
use std::sync::Arc;

use nervure_exec::Pool;
use nervure_tensor::ensure;

use crate::{Parallel, Result};

const MOST_THREADS: usize = 1024;

#[derive(Clone)]
pub(super) enum Threads {
    Own(usize),
    Lent(Arc<dyn Parallel>),
}

impl Threads {
    pub fn start(&self) -> Result<Option<Arc<dyn Parallel>>> {
        Ok(match *self {
            Self::Own(1) => None,
            Self::Own(threads) => {
                ensure!(
                    (1..=MOST_THREADS).contains(&threads),
                    InvalidInput,
                    "a model can use 1 to {MOST_THREADS} threads, not {threads}"
                );
                ensure!(
                    cfg!(feature = "threads"),
                    Unsupported,
                    "{threads} threads need Nervure's `threads` feature"
                );
                Some(Arc::new(Pool::new(threads)?))
            }
            Self::Lent(ref parallel) => Some(parallel.clone()),
        })
    }
}

impl fmt::Debug for Threads {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Own(threads) => threads.fmt(f),
            Self::Lent(parallel) => write!(f, "{} of the host's", parallel.threads()),
        }
    }
}
