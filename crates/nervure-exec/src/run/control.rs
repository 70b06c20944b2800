//! What a caller can do to a run while it goes.

use std::time::Duration;

use crate::Step;

/// What happens between the parts of a run. A call always does at least one, so runs finish.
#[derive(Clone, Copy, Default)]
pub enum Control<'a> {
    /// Nothing: it goes to its end.
    #[default]
    Free,
    /// It pauses when this says that there is no time left.
    Timed(&'a (dyn Fn() -> bool + Sync)),
    /// It pauses once it has done this much work.
    Counted(u64),
    /// This is told how long each step took.
    Watched(&'a (dyn Fn(&Step, Duration) + Sync)),
}

impl Control<'_> {
    /// Whether another part may start once a call has done that much work.
    #[inline]
    pub fn keeps_going(self, done: u64) -> bool {
        match self {
            Self::Timed(has_time) => done == 0 || has_time(),
            Self::Counted(allowed) => done == 0 || done < allowed,
            Self::Free | Self::Watched(_) => true,
        }
    }

    /// What is left of it after some work.
    #[inline]
    #[must_use]
    pub fn after(self, done: u64) -> Self {
        if let Self::Counted(allowed) = self {
            Self::Counted(allowed.saturating_sub(done))
        } else {
            self
        }
    }
}
