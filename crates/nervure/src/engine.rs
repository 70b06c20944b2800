//! What a session runs on: the working memory and the position of one run.
//!
//! A [`Workspace`] serves one dispatcher. For a script it holds a workspace for each segment and
//! each subgraph, so a run can pause at any depth.

mod control;
mod repeat;
mod scripted;
mod workspace;

use std::cell::Cell;

use nervure_compile::Given;
use nervure_exec::{Advanced, Control, Parallel, Randomness};
pub(crate) use workspace::Workspace;

use crate::Result;

/// Gives the input at a position.
type Feed<'a, 'f> = &'f dyn Fn(usize) -> Given<'a>;

/// What all parts of one run share.
#[derive(Clone, Copy)]
pub(crate) struct Surroundings<'a> {
    pub randomness: &'a Randomness,
    pub parallel: Option<&'a dyn Parallel>,
    pub control: Control<'a>,
    /// How many trips all loops have made.
    pub trips: &'a Cell<u64>,
}

impl Surroundings<'_> {
    /// Whether more may start after `done` steps of this call.
    fn keeps_going(&self, done: usize) -> bool {
        !matches!(self.control, Control::Paced(keep_going) if done > 0 && !keep_going(done))
    }

    /// Does a part of the run, after `done` steps of this call, and counts it as at least one more.
    fn part(
        self,
        done: &mut usize,
        part: impl FnOnce(Surroundings<'_>) -> Result<Advanced>,
    ) -> Result<bool> {
        let advanced = match (self.control, *done) {
            (Control::Paced(keep_going), before) => part(Surroundings {
                control: Control::Paced(&|steps| keep_going(before + steps)),
                ..self
            }),
            _ => part(self),
        }?;
        *done += advanced.steps.max(1);
        Ok(advanced.finished)
    }
}
