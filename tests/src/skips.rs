//! Cases that a check can't be made on, which must not count as passes.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use libtest_mimic::{Completion, Failed, Trial};

/// Why a case wasn't checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Skipped(pub &'static str);

/// Counts the skips of one check.
pub struct Skips {
    expected: usize,
    count: AtomicUsize,
}

impl Skips {
    /// A count that may reach `expected`.
    pub const fn expecting(expected: usize) -> Self {
        Self { expected, count: AtomicUsize::new(0) }
    }

    /// A test that shows as ignored if it skips, and fails if that is one skip too many.
    pub fn trial(
        &'static self,
        name: String,
        check: impl FnOnce() -> Result<(), Skipped> + Send + 'static,
    ) -> Trial {
        Trial::ignorable_test(name, move || self.judge(check()))
    }

    /// What an outcome means for its test.
    pub fn judge(&self, outcome: Result<(), Skipped>) -> Result<Completion, Failed> {
        let Err(Skipped(reason)) = outcome else { return Ok(Completion::Completed) };
        match self.count.fetch_add(1, Relaxed) < self.expected {
            true => Ok(Completion::ignored_with(reason)),
            false => {
                Err(format!("more than {} cases were skipped, this one as {reason}", self.expected)
                    .into())
            }
        }
    }
}
