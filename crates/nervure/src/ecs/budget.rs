//! How much may be done in one frame.

use std::fmt;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use bevy_ecs::prelude::*;
use nervure_exec::{Advanced, Control};

use crate::{HAS_CLOCK, Result};

/// What takes less than this fraction of a budget is left whole for the next frame, rather than paused.
pub(super) const SMALL_SHARE: u64 = 16;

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

    /// This much time, which all the ticks of a [`RenderedFrame`] share.
    ///
    /// A web page has no clock that Rust can read by itself, so give it one [there](Self::with_clock).
    /// Otherwise each nanosecond stands for one multiply-add.
    pub const fn time(time: Duration) -> Self {
        Self { limit: Limit::Time(time), clock: None }
    }

    /// This much work, in multiply-adds, of which a core does some 30 million in a millisecond.
    ///
    /// It ends in the same place on any machine and any number of threads, as lockstep games need,
    /// except that a request for a quantised model may pause elsewhere on another instruction set.
    /// Each run of the executor has all of it. Another release of Nervure may count differently.
    pub const fn work(multiply_adds: u64) -> Self {
        Self { limit: Limit::Work(multiply_adds), clock: None }
    }

    /// Tells time by the host's clock, which gives the time since any fixed moment.
    #[must_use]
    pub fn with_clock(self, clock: impl Fn() -> Duration + Send + Sync + 'static) -> Self {
        Self { clock: Some(Arc::new(clock)), ..self }
    }

    pub(crate) fn start(&self) -> Allowance {
        self.start_in(None)
    }

    /// Starts on what the earlier ticks of a rendered frame have left.
    pub(super) fn start_in(&self, rendered: Option<&RenderedFrame>) -> Allowance {
        let is_time = matches!(self.limit, Limit::Time(_));
        let spent = rendered.and_then(|frame| frame.spent).filter(|_| is_time).unwrap_or_default();
        let (budget, nanoseconds) =
            (self.clone(), |time: Duration| time.as_nanos().try_into().unwrap_or(u64::MAX));
        let done = nanoseconds(spent);
        let mut allowance = Allowance { budget, is_time, started: Duration::ZERO, spent, done };
        if let (Limit::Time(time), None, false) = (self.limit, &self.clock, HAS_CLOCK) {
            allowance.budget.limit = Limit::Work(nanoseconds(time));
        }
        allowance.started = allowance.now();
        allowance
    }
}

/// Has every run of the executor between [`Self::begin`] and [`Self::end`] share one budget of time.
///
/// After a hitch, a fixed schedule runs many ticks in one rendered frame, and a budget for each would
/// make that frame late too. `NervurePlugin` marks the frames of an app. Without this resource, or
/// outside a frame, each run has the whole budget.
#[derive(Resource, Clone, Debug, Default)]
pub struct RenderedFrame {
    /// What its ticks have taken, while it is open.
    spent: Option<Duration>,
}

impl RenderedFrame {
    /// Begins a frame, with none of its time spent.
    pub fn begin(&mut self) {
        self.spent = Some(Duration::ZERO);
    }

    /// Ends the frame.
    pub fn end(&mut self) {
        self.spent = None;
    }

    pub(super) fn record(&mut self, allowance: &Allowance) {
        if let Some(spent) = self.spent.as_mut().filter(|_| allowance.is_time) {
            *spent = allowance
                .work()
                .map_or(allowance.elapsed(), |_| Duration::from_nanos(allowance.done));
        }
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
    /// Whether the user gave a time, even if work has to stand for it.
    is_time: bool,
    started: Duration,
    /// The time that was gone before it started.
    spent: Duration,
    done: u64,
}

/// What something takes, in the terms of either kind of budget.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cost {
    pub seconds: f64,
    pub work: u64,
}

impl Allowance {
    fn now(&self) -> Duration {
        static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
        let own = || if HAS_CLOCK { EPOCH.elapsed() } else { Duration::ZERO };
        self.budget.clock.as_ref().map_or_else(own, |clock| clock())
    }

    /// The time that is gone.
    pub fn elapsed(&self) -> Duration {
        self.now().saturating_sub(self.started).saturating_add(self.spent)
    }

    /// The whole budget, if it is one of time.
    pub fn time(&self) -> Option<Duration> {
        if let Limit::Time(time) = self.budget.limit { Some(time) } else { None }
    }

    /// The whole budget, if it is one of work.
    pub fn work(&self) -> Option<u64> {
        if let Limit::Work(work) = self.budget.limit { Some(work) } else { None }
    }

    pub fn work_left(&self) -> u64 {
        self.work().map_or(u64::MAX, |work| work.saturating_sub(self.done))
    }

    /// Sees that at least this much of a budget of work is left, and so that something more may start.
    pub fn leave(&mut self, work: u64) {
        self.done = self.done.min(self.work().unwrap_or(0).saturating_sub(work.max(1)));
    }

    pub fn is_half_of_time_spent(&self) -> bool {
        self.time().is_some_and(|time| self.elapsed() >= time / 2)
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

    /// Whether leaving a thing of this cost for the next frame could waste much of a budget of time.
    pub fn is_large(&self, cost: Option<Cost>) -> bool {
        let small = self.time().map(|time| time.as_secs_f64() / SMALL_SHARE as f64);
        small.is_some_and(|small| cost.is_none_or(|cost| cost.seconds > small))
    }

    /// Has a run go on for as long as the budget lasts, and says whether it finished.
    pub fn pace(&mut self, run: impl FnOnce(Control<'_>) -> Result<Advanced>) -> Result<bool> {
        let advanced = match self.budget.limit {
            Limit::None => run(Control::Free),
            Limit::Time(time) => run(Control::Timed(&|| self.elapsed() < time)),
            Limit::Work(work) => run(Control::Counted(work).after(self.done)),
        };
        self.deduct(advanced.as_ref().map_or(0, |advanced| advanced.work).max(1));
        advanced.map(|advanced| advanced.finished)
    }

    /// Counts work that has been done.
    pub fn deduct(&mut self, work: u64) {
        self.done = self.done.saturating_add(work);
    }
}
