//! How much may be done in one frame.

use std::time::{Duration, Instant};

use bevy_ecs::prelude::*;

/// How much the executor may do at one go. It always does at least one step, so runs finish.
#[derive(Resource, Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Budget {
    time: Option<Duration>,
    steps: Option<usize>,
}

impl Budget {
    /// Every run goes to its end.
    pub const UNLIMITED: Self = Self { time: None, steps: None };

    /// No step starts after this much time.
    pub const fn time(time: Duration) -> Self {
        Self { time: Some(time), steps: None }
    }

    /// No thread does more than this many steps. A step is one kernel on one tile of rows.
    pub const fn steps(steps: usize) -> Self {
        Self { time: None, steps: Some(steps) }
    }

    pub(crate) fn start(self) -> Allowance {
        let deadline = self.time.and_then(|time| Instant::now().checked_add(time));
        Allowance { deadline, steps: self.steps }
    }
}

/// What is left of a budget.
pub(crate) struct Allowance {
    deadline: Option<Instant>,
    steps: Option<usize>,
}

impl Allowance {
    pub fn is_unlimited(&self) -> bool {
        self.deadline.is_none() && self.steps.is_none()
    }

    /// Whether another step may follow `done` of them.
    pub fn allows(&self, done: usize) -> bool {
        self.steps.is_none_or(|steps| done < steps)
            && self.deadline.is_none_or(|deadline| Instant::now() < deadline)
    }

    pub fn is_spent(&self) -> bool {
        !self.allows(0)
    }

    pub fn deduct(&mut self, done: usize) {
        self.steps = self.steps.map(|steps| steps.saturating_sub(done));
    }
}
