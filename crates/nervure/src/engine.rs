//! What a session runs on: the working memory and the position of one run.
//!
//! A [`Workspace`] serves one dispatcher. For a script it holds a workspace for each segment and
//! each subgraph, so a run can pause at any depth.

mod batch;
mod control;

mod repeat;
mod scripted;
mod workspace;

use std::cell::Cell;

pub(crate) use batch::{Batch, Column, transpose};
use nervure_dispatch::InputView;
use nervure_exec::{Advanced, Control, Parallel, Price, Randomness};
pub(crate) use workspace::Workspace;

use crate::Result;

/// Gives the input at a position.
type Feed<'a, 'f> = &'f dyn Fn(usize) -> InputView<'a>;

/// What all parts of one run share.
#[derive(Clone, Copy)]
pub(crate) struct RunContext<'a> {
    pub randomness: &'a Randomness,
    pub parallel: Option<&'a dyn Parallel>,
    pub control: Control<'a>,
    /// How many trips all loops have made.
    pub trips: &'a Cell<u64>,
    /// The price of what has been started, if anyone wants it.
    pub price: Option<&'a Cell<Price>>,
    /// Set if the run only warms a session. It then goes through both branches wherever data chooses,
    /// and goes on from this one.
    pub rehearsed_branch: Option<usize>,
}

impl RunContext<'_> {
    #[inline]
    fn charge(self, price: impl FnOnce() -> Price) {
        if let Some(total) = self.price {
            total.set(total.get().plus(price()));
        }
    }

    /// Does a part of the run, after `done` work in this call, and counts it as at least one more.
    fn part(self, done: &mut u64, part: impl FnOnce(Self) -> Result<Advanced>) -> Result<bool> {
        let advanced = part(Self { control: self.control.after(*done), ..self })?;
        *done = done.saturating_add(advanced.work.max(1));
        Ok(advanced.finished)
    }
}
