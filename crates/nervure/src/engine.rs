//! What a session runs on: the working memory and the position of one run.
//!
//! A [`Workspace`] serves one dispatcher. For a script it holds a workspace for each segment and
//! each subgraph, so a run can pause at any depth.

mod batch;
mod control;
mod loops;
mod scripted;
mod workspace;

use std::cell::Cell;

pub(crate) use batch::{Batch, Column, transpose};
use nervure_dispatch::InputView;
use nervure_exec::{Advanced, Control, Parallel, Price, Randomness};
pub(crate) use workspace::Workspace;

use crate::Result;

/// A function that returns the input at a position.
type InputFn<'a, 'f> = &'f dyn Fn(usize) -> InputView<'a>;

/// How many threads a run may use, the caller's included.
pub(crate) fn thread_count(parallel: Option<&dyn Parallel>) -> usize {
    parallel.map_or(1, |parallel| parallel.threads().max(1))
}

/// What all parts of one run share.
#[derive(Clone, Copy)]
pub(crate) struct RunContext<'a> {
    pub randomness: &'a Randomness,
    pub parallel: Option<&'a dyn Parallel>,
    pub control: Control<'a>,
    /// How many trips all loops have made.
    pub trips: &'a Cell<u64>,
    /// The total price of the work that has been started, if the caller keeps count.
    pub price: Option<&'a Cell<Price>>,
    /// Set if the run only warms a session. Each `If` whose condition depends on data then runs
    /// both branches, and keeps the results of this one.
    pub warm_up_branch: Option<usize>,
}

impl<'a> RunContext<'a> {
    /// The context of an ordinary run, which isn't priced.
    #[inline]
    pub fn new(
        randomness: &'a Randomness,
        parallel: Option<&'a dyn Parallel>,
        control: Control<'a>,
        trips: &'a mut u64,
    ) -> Self {
        let trips = Cell::from_mut(trips);
        Self { randomness, parallel, control, trips, price: None, warm_up_branch: None }
    }

    #[inline]
    fn charge(self, price: impl FnOnce() -> Price) {
        if let Some(total) = self.price {
            total.set(total.get().plus(price()));
        }
    }

    /// Runs one piece of a script or a loop, adds its work to `done`, and says whether it finished.
    fn part(self, done: &mut u64, part: impl FnOnce(Self) -> Result<Advanced>) -> Result<bool> {
        let advanced = part(Self { control: self.control.after(*done), ..self })?;
        *done = done.saturating_add(advanced.work.max(1));
        Ok(advanced.finished)
    }
}
