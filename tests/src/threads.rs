//! Dividing runs among threads, on any target.

use std::sync::Arc;

use nervure::{Options, Parallel};

/// A pool that claims two threads, so that steps are divided, and makes its calls in turn.
struct InTurn;

impl Parallel for InTurn {
    fn threads(&self) -> usize {
        2
    }

    fn share(&self, threads: usize, work: &(dyn Fn() + Sync)) {
        (0..threads).for_each(|_| work());
    }
}

/// Spreads runs over two threads, or divides them in the same way where no thread can start.
pub fn on_two_threads(options: Options) -> Options {
    match cfg!(target_family = "wasm") {
        true => options.parallel(Arc::new(InTurn)),
        false => options.threads(2),
    }
}
