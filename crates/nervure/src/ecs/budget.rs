//! How much may be done in one frame.

use std::fmt;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use bevy_ecs::prelude::*;
use nervure_exec::{Advanced, Control};

use crate::{HAS_CLOCK, Result};

/// How much the executor may do at one go. It always does a little, so runs finish.
///
/// A large operator is done in parts of about 0.1 ms, and no part starts once the budget is spent.
#[derive(Resource, Clone, Default)]
pub struct Budget {
    limit: Limit,
    clock: Option<Arc<dyn Fn() -> Duration + Send + Sync>>,
}

#[derive(Clone, Copy, Debug, Default)]
enum Limit {
    #[default]
    None,
    Time(Duration),
    Work(u64),
}

impl Budget {
    /// Every run goes to its end.
    pub const UNLIMITED: Self = Self { limit: Limit::None, clock: None };

    /// This much time.
    ///
    /// A web page has no clock that Rust can read by itself, so give it one [there](Self::with_clock).
    /// Otherwise each nanosecond stands for one multiply-add.
    pub const fn time(time: Duration) -> Self {
        Self { limit: Limit::Time(time), clock: None }
    }

    /// This much work, in multiply-adds, of which a core does some 30 million in a millisecond.
    ///
    /// It ends in the same place on any machine and any number of threads, as lockstep games need.
    /// Another release of Nervure may count differently.
    pub const fn work(multiply_adds: u64) -> Self {
        Self { limit: Limit::Work(multiply_adds), clock: None }
    }

    /// Tells time by the host's clock, which gives the time since any fixed moment.
    #[must_use]
    pub fn with_clock(self, clock: impl Fn() -> Duration + Send + Sync + 'static) -> Self {
        Self { clock: Some(Arc::new(clock)), ..self }
    }

    pub(crate) fn start(&self) -> Allowance {
        let mut allowance = Allowance { budget: self.clone(), started: Duration::ZERO, done: 0 };
        if let (Limit::Time(time), None, false) = (self.limit, &self.clock, HAS_CLOCK) {
            allowance.budget.limit = Limit::Work(time.as_nanos().try_into().unwrap_or(u64::MAX));
        }
        allowance.started = allowance.elapsed();
        allowance
    }
}

impl fmt::Debug for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Budget").field(&self.limit).finish()
    }
}

/// A budget that is being spent.
pub(crate) struct Allowance {
    budget: Budget,
    started: Duration,
    done: u64,
}

/// What something takes, in the terms of either kind of budget.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cost {
    pub seconds: f64,
    pub work: u64,
}

impl Allowance {
    /// The time since it started.
    pub fn elapsed(&self) -> Duration {
        static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
        let own = || if HAS_CLOCK { EPOCH.elapsed() } else { Duration::ZERO };
        let now = self.budget.clock.as_ref().map_or_else(own, |clock| clock());
        now.saturating_sub(self.started)
    }

    /// Whether nothing more may start.
    pub fn is_spent(&self) -> bool {
        self.done > 0
            && match self.budget.limit {
                Limit::None => false,
                Limit::Time(time) => self.elapsed() >= time,
                Limit::Work(work) => self.done >= work,
            }
    }

    pub fn is_limited(&self) -> bool {
        !matches!(self.budget.limit, Limit::None)
    }

    /// How many things of one cost to take on next. It is 0 only if something has been done.
    pub fn room_for(&self, cost: Option<Cost>) -> usize {
        let room = match (self.budget.limit, cost) {
            (Limit::None, _) => usize::MAX,
            (_, None) => 1,
            // A time is only a forecast, so some is kept back until the next look at the clock.
            (Limit::Time(time), Some(Cost { seconds, .. })) => {
                (0.75 * time.saturating_sub(self.elapsed()).as_secs_f64() / seconds) as usize
            }
            (Limit::Work(allowed), Some(Cost { work, .. })) => {
                (allowed.saturating_sub(self.done) / work).try_into().unwrap_or(usize::MAX)
            }
        };
        room.max((self.done == 0).into())
    }

    /// Whether leaving a thing of this cost for the next frame could waste much of the budget.
    pub fn is_large(&self, cost: Option<Cost>) -> bool {
        match self.budget.limit {
            Limit::None => false,
            Limit::Time(time) => cost.is_none_or(|cost| 16.0 * cost.seconds > time.as_secs_f64()),
            Limit::Work(work) => cost.is_none_or(|cost| cost.work > work / 16),
        }
    }

    /// Counts some work ahead, if work is what counts, so that it needn't be paced.
    pub fn prepay(&mut self, work: u64) -> bool {
        let counts = matches!(self.budget.limit, Limit::Work(_));
        self.deduct(if counts { work } else { 0 });
        counts
    }

    /// Has a run go on for as long as the budget lasts, and says whether it finished.
    pub fn pace(&mut self, run: impl FnOnce(Control<'_>) -> Result<Advanced>) -> Result<bool> {
        let advanced = match self.budget.limit {
            Limit::None => run(Control::Free),
            Limit::Time(time) => run(Control::Timed(&|| self.elapsed() < time)),
            Limit::Work(work) => run(Control::Counted(work).after(self.done)),
        };
        self.deduct(advanced.as_ref().map_or(0, |advanced| advanced.work));
        advanced.map(|advanced| advanced.finished)
    }

    /// Counts work that has been done, which is never nothing.
    fn deduct(&mut self, work: u64) {
        self.done = self.done.saturating_add(work.max(1));
    }
}
