//! Several runs of one model, which share a pass over its weights.
//!
//! Each run has its own sizes, memory and state. They take each chunk of each step in turn, so only the first
//! waits for that chunk's weights to come from memory. No run can affect the results of another.

#![allow(unsafe_code)]

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use nervure_tensor::{Error, Result, in_default_float_mode};
use smallvec::SmallVec;

use super::io::Frame;
use super::runner::for_each_mut;
use super::worker::{Cursor, Window};
use crate::{Advanced, Bound, Context, Control, Parallel, Plan, Runner};

/// The most runs that go together without allocating.
pub const MAX_IN_LOCKSTEP: usize = 32;

/// The work between two looks at the clock, in multiply-adds.
const WORK_PER_CHECK: u64 = 1 << 18;

/// A run that has been started, with its buffers.
pub struct BoundRun<'a> {
    runner: &'a mut Runner,
    bound: Bound<'a>,
    context: Context<'a>,
    progress: Progress,
}

#[derive(Default)]
struct Progress {
    next_part: usize,
    error: Option<Error>,
}

impl<'a> BoundRun<'a> {
    /// Joins a run to what it needs.
    #[inline]
    pub fn new(runner: &'a mut Runner, bound: Bound<'a>, context: Context<'a>) -> Self {
        Self { runner, bound, context, progress: Progress::default() }
    }

    /// Goes on alone, as [`Runner::advance`] does.
    #[inline]
    pub fn advance(mut self) -> Result<Advanced> {
        self.runner.advance(&mut self.bound, self.context)
    }

    /// Whether [`advance_in_lockstep`] has finished it, or the error that ended it.
    pub fn outcome(self) -> Result<bool> {
        self.progress.error.map_or(Ok(self.runner.tiles.is_none()), Err)
    }

    fn enter(&mut self) -> Member<'_> {
        let (program, Self { runner, bound, context, progress }) = (self.context.program, self);
        let tiles = runner.tiles.expect("a run was started");
        assert!(tiles.count() == 1 && bound.fits(&program.inputs, &program.outputs, tiles.rows));
        let plan = program.plan(tiles.rows).expect("plans are set before a run");
        let (worker, window) =
            (&mut runner.workers[0], Window { first: 0, len: tiles.rows, total: tiles.rows });
        progress.next_part = worker.cursor.as_ref().map_or(0, |cursor| cursor.next_part);
        // SAFETY: the buffers have been checked, and the window is the run's only tile.
        let frame = unsafe { worker.enter((program, plan), bound, window, *context) };
        let mut member = Member { frame, plan, progress, place: 0 };
        member.place = member.next_place();
        member
    }

    /// Leaves the runner where the run has got to. A run's only tile has no outputs to deliver.
    fn leave(&mut self) {
        let Self { runner, context, progress: Progress { next_part, error }, .. } = self;
        let rows = runner.tiles.expect("a run was started").rows;
        let goes_on = error.is_none()
            && context.program.plan(rows).is_some_and(|plan| *next_part < plan.parts.len());
        runner.workers[0].cursor =
            goes_on.then_some(Cursor { rows: 0..rows, next_part: *next_part });
        (runner.tiles, runner.next_tile) = (runner.tiles.filter(|_| goes_on), 1);
    }
}

/// A run whose frame fits its plan.
struct Member<'a> {
    frame: Frame<'a>,
    plan: &'a Plan,
    progress: &'a mut Progress,
    /// How far it has got: its next step in the high half, and the fraction of that in the low half.
    place: u64,
}

impl Member<'_> {
    const ENDED: u64 = u64::MAX;

    fn next_place(&self) -> u64 {
        let part =
            self.plan.parts.get(self.progress.next_part).filter(|_| self.progress.error.is_none());
        part.map_or(Self::ENDED, |part| {
            let fraction = match part.chunk {
                0 => 0,
                chunk => ((chunk as u64) << 32) / self.plan.steps[part.step].chunks() as u64,
            };
            (part.step as u64) << 32 | fraction
        })
    }

    /// Runs the next part, and returns its work.
    fn run_part(&mut self) -> u64 {
        let number = self.progress.next_part;
        let part = &self.plan.parts[number];
        // SAFETY: the frame fits the plan, the parts go in order, and nothing else uses the frame.
        self.progress.error = unsafe {
            self.frame.run(&self.plan.steps[part.step], Some(part.chunk..part.chunk + 1))
        }
        .err();
        self.progress.next_part += 1;
        self.place = self.next_place();
        self.plan.work_of(number..number + 1)
    }
}

/// Advances runs that each have one tile, until all have ended or it is time to pause, and returns the work
/// done. [`BoundRun::outcome`] then tells how each has fared.
pub fn advance_in_lockstep(
    runs: &mut [BoundRun<'_>],
    parallel: Option<&dyn Parallel>,
    control: Control<'_>,
) -> u64 {
    if let [run] = runs {
        let advanced =
            run.runner.advance(&mut run.bound, Context { parallel, control, ..run.context });
        return advanced
            .map_err(|error| run.progress.error = Some(error))
            .map_or(0, |advanced| advanced.work);
    }
    // A budget of work must end in the same place however many threads there are.
    let parallel = parallel
        .filter(|parallel| parallel.threads() > 1 && !matches!(control, Control::Counted(_)));
    let Some(parallel) = parallel else { return advance_on_one_thread(runs, control) };
    let (share, done) = (runs.len().div_ceil(parallel.threads()).max(1), AtomicU64::new(0));
    let mut shares = SmallVec::<[_; MAX_IN_LOCKSTEP]>::from_iter(runs.chunks_mut(share));
    for_each_mut(parallel, &mut shares, |runs| {
        _ = done.fetch_add(advance_on_one_thread(runs, control), Relaxed)
    });
    done.into_inner()
}

fn advance_on_one_thread(runs: &mut [BoundRun<'_>], control: Control<'_>) -> u64 {
    let mut members =
        SmallVec::<[_; MAX_IN_LOCKSTEP]>::from_iter(runs.iter_mut().map(BoundRun::enter));
    let interval = if matches!(control, Control::Timed(_)) { WORK_PER_CHECK } else { 0 };
    let (mut done, mut next_check) = (0u64, 0);
    in_default_float_mode(|| {
        // Those that are furthest behind take a part each.
        while let Some(last) =
            members.iter().map(|member| member.place).min().filter(|&last| last != Member::ENDED)
        {
            for member in members.iter_mut().filter(|member| member.place == last) {
                if done >= next_check {
                    if !control.keeps_going(done) {
                        return;
                    }
                    next_check = done.saturating_add(interval);
                }
                done = done.saturating_add(member.run_part());
            }
        }
    });
    drop(members);
    runs.iter_mut().for_each(BoundRun::leave);
    done
}
