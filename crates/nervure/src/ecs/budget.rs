//! How much may be done in one frame.

use std::fmt;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use bevy_ecs::prelude::*;
use nervure_exec::{Advanced, Control};

use crate::{HAS_CLOCK, Result};

/// A run that costs less than 1/16 of the budget waits whole for the next frame, and is never paused.
pub(super) const SMALL_SHARE: u64 = 16;

/// How much the executor may do in one frame. It always does a little, so that runs finish.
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
    /// The budget runs out at the same point on any machine and any number of threads, as lockstep
    /// games need. The exception is a request for a quantised model, which may pause elsewhere on
    /// another instruction set. Each run of the executor gets the whole budget. Another release of
    /// Nervure may count differently.
    pub const fn work(multiply_adds: u64) -> Self {
        Self { limit: Limit::Work(multiply_adds), clock: None }
    }

    /// Reads the time from the host's clock, which returns the time since any fixed moment.
    #[must_use]
    pub fn with_clock(self, clock: impl Fn() -> Duration + Send + Sync + 'static) -> Self {
        Self { clock: Some(Arc::new(clock)), ..self }
    }

    pub(crate) fn start(&self) -> Allowance {
        self.start_in(None)
    }

    /// Starts spending, with the time that earlier ticks of the rendered frame took already deducted.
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

/// Makes every run of the executor between [`Self::begin`] and [`Self::end`] share one budget of time.
///
/// After a hitch, a fixed schedule runs many ticks in one rendered frame, and a budget for each would
/// make that frame late too. `NervurePlugin` marks the frames of an app. Without this resource, or
/// outside a frame, each run has the whole budget.
#[derive(Resource, Clone, Debug, Default)]
pub struct RenderedFrame {
    /// The time that this frame's ticks have taken, or `None` between frames.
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
    /// Whether the user gave a time. With no clock, the limit has been converted to work.
    is_time: bool,
    started: Duration,
    /// The time that earlier ticks of the rendered frame took.
    spent: Duration,
    /// The work that has been counted so far.
    done: u64,
}

/// The cost of a run, in the units of both kinds of budget.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cost {
    pub seconds: f64,
    pub work: u64,
}

impl Allowance {
    fn now(&self) -> Duration {
        static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
        let system_clock = || if HAS_CLOCK { EPOCH.elapsed() } else { Duration::ZERO };
        self.budget.clock.as_ref().map_or_else(system_clock, |clock| clock())
    }

    /// The time that has been spent, including that of the frame's earlier ticks.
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

    /// Tops up a budget of work until at least `work` is left, so that another run may start.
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

    /// How many runs of this cost fit in what is left. The first call of a frame gives at least 1.
    pub fn room_for(&self, cost: Option<Cost>) -> usize {
        let room = match (self.budget.limit, cost) {
            (Limit::None, _) => usize::MAX,
            (_, None) => 1,
            // The cost is only an estimate, so a quarter is held back until the clock is read again.
            (Limit::Time(time), Some(Cost { seconds, .. })) => {
                (0.75 * time.saturating_sub(self.elapsed()).as_secs_f64() / seconds) as usize
            }
            (Limit::Work(allowed), Some(Cost { work, .. })) => {
                (allowed.saturating_sub(self.done) / work).try_into().unwrap_or(usize::MAX)
            }
        };
        room.max((self.done == 0).into())
    }

    /// Whether a run is so long that putting it off whole could waste much of a budget of time.
    pub fn is_large(&self, cost: Option<Cost>) -> bool {
        let small = self.time().map(|time| time.as_secs_f64() / SMALL_SHARE as f64);
        small.is_some_and(|small| cost.is_none_or(|cost| cost.seconds > small))
    }

    /// Advances a run for as long as the budget lasts, and says whether it finished.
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
