//! How a caller pauses or observes a run.

use std::time::Duration;

use crate::Step;

/// What happens between the parts of a run. A call always does at least one, so runs finish.
#[derive(Clone, Copy, Default)]
pub enum Control<'a> {
    /// The run goes on to its end.
    #[default]
    Free,
    /// The run pauses when this returns false, which means that no time is left.
    Timed(&'a (dyn Fn() -> bool + Sync)),
    /// The run pauses once it has done this much work.
    Counted(u64),
    /// This is called with the time that each step took.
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

    /// The control for the rest of a call that has done `done` work.
    #[inline]
    #[must_use]
    pub fn after(self, done: u64) -> Self {
        match self {
            Self::Counted(allowed) => Self::Counted(allowed.saturating_sub(done)),
            _ => self,
        }
    }
}
