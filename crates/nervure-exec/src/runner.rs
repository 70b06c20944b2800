//! The cursor of a run: which tiles are done, and how far the others have got.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use nervure_kernels::in_default_float_mode;
use nervure_tensor::{Error, Result};

use crate::io::{Address, Frame};
use crate::lane::{Cursor, Lane, Window};
use crate::{Bound, Parallel, Plan, Program, Randomness, Step, Tiles};

/// Asked between steps, with the number that this thread has done in this call. False pauses.
pub type KeepGoing<'a> = &'a (dyn Fn(usize) -> bool + Sync);

/// Told how long each step took.
pub type Watcher<'a> = &'a (dyn Fn(&Step, Duration) + Sync);

/// What a caller can do to a run between its steps.
#[derive(Clone, Copy, Default)]
pub enum Control<'a> {
    /// Nothing: it goes to its end.
    #[default]
    Free,
    /// Pause it.
    Paced(KeepGoing<'a>),
    /// Time it.
    Watched(Watcher<'a>),
}

/// What a run needs besides its buffers.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// The plans. Those for the run's tiles must be set.
    pub program: &'a Program,
    /// The seed and streams.
    pub randomness: &'a Randomness,
    /// The threads to use besides the caller's.
    pub parallel: Option<&'a dyn Parallel>,
    /// What happens between steps.
    pub control: Control<'a>,
}

/// How far a call got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Advanced {
    /// Whether the outputs are complete.
    pub finished: bool,
    /// The most steps that any one thread did.
    pub steps: usize,
}

/// The memory and the position of a run. It is reused from one run to the next.
#[derive(Default)]
pub struct Runner {
    lanes: Vec<Lane>,
    tiles: Option<Tiles>,
    next_tile: usize,
}

impl Runner {
    /// Makes room for runs cut into `tiles`, whose plans must be set.
    pub fn reserve(&mut self, program: &Program, tiles: Tiles) -> Result<()> {
        tiles.sizes().try_for_each(|size| {
            self.reserve_tile(program, size, tiles.threads, tiles.count() == 1)
        })
    }

    /// Makes room for `threads` threads to work on tiles of `size` rows, whose plan must be set.
    /// `is_alone` says that such a tile will be its run's only one.
    pub fn reserve_tile(
        &mut self,
        program: &Program,
        size: usize,
        threads: usize,
        is_alone: bool,
    ) -> Result<()> {
        let plan = program.plan(size).expect("plans are set before they are reserved");
        self.lanes.resize_with(self.lanes.len().max(threads), Lane::default);
        self.lanes[..threads]
            .iter_mut()
            .try_for_each(|lane| lane.reserve(program, plan, size, is_alone))
    }

    /// Begins a run that has been reserved, dropping any that was paused.
    #[inline]
    pub fn start(&mut self, tiles: Tiles) {
        (self.tiles, self.next_tile) = (Some(tiles), 0);
        self.lanes.iter_mut().for_each(|lane| lane.cursor = None);
    }

    /// Runs until the end or a pause, doing at least one step. After a pause, call it again with
    /// the same contents in the buffers. An error ends the run.
    ///
    /// # Panics
    ///
    /// If no run was started, or the buffers don't fit it.
    pub fn advance(&mut self, bound: &mut Bound<'_>, context: Context<'_>) -> Result<Advanced> {
        let tiles = self.tiles.take().expect("a run was started");
        assert!(bound.fits(&context.program.inputs, &context.program.outputs, tiles.rows));
        let lanes = &mut self.lanes[..tiles.threads];
        let mut work = Work { bound, context, tiles, failure: Failure::default() };

        let steps = match context.parallel.filter(|_| lanes.len() > 1) {
            Some(parallel) => {
                work.context.parallel = None;
                let (next_tile, steps) = (AtomicUsize::new(self.next_tile), AtomicUsize::new(0));
                for_each_mut(parallel, lanes, |lane| {
                    steps.fetch_max(work.drive(lane, || next_tile.fetch_add(1, Relaxed)), Relaxed);
                });
                self.next_tile = next_tile.into_inner();
                steps.into_inner()
            }
            None => {
                let mut claim = || {
                    self.next_tile += 1;
                    self.next_tile - 1
                };
                lanes.iter_mut().map(|lane| work.drive(lane, &mut claim)).sum()
            }
        };
        work.failure.into_result()?;
        let finished =
            self.next_tile >= tiles.count() && lanes.iter().all(|lane| lane.cursor.is_none());
        self.tiles = (!finished).then_some(tiles);
        Ok(Advanced { finished, steps })
    }
}

/// What the threads of one call share.
struct Work<'a> {
    bound: &'a Bound<'a>,
    context: Context<'a>,
    tiles: Tiles,
    failure: Failure,
}

impl Work<'_> {
    /// Works through tiles until none is left or it is time to pause, and returns the steps done.
    /// `claim` gives each tile's number once.
    #[inline]
    fn drive(&self, lane: &mut Lane, mut claim: impl FnMut() -> usize) -> usize {
        let program = self.context.program;
        let mut done = 0;
        in_default_float_mode(|| {
            while self.keeps_going(done) {
                let fresh = || Some(Cursor { rows: self.tiles.get(claim())?, next_step: 0 });
                let Some(mut cursor) = lane.cursor.clone().or_else(fresh) else { break };
                let plan = program.plan(cursor.rows.len()).expect("plans are set before a run");
                let window = Window {
                    first: cursor.rows.start,
                    len: cursor.rows.len(),
                    total: self.tiles.rows,
                };
                // SAFETY: `advance` checked the buffers, tiles don't overlap, and each goes to one lane.
                let frame = unsafe {
                    lane.enter((program, plan), self.bound, window, self.context.randomness)
                };

                // SAFETY: the frame fits the plan.
                let result =
                    unsafe { self.run_steps(&frame, plan, &mut cursor.next_step, &mut done) };
                if let Err(error) = result {
                    return self.failure.record(window.first, error);
                }

                lane.cursor = (cursor.next_step < plan.steps.len()).then_some(cursor);
                if lane.cursor.is_some() {
                    break;
                }
                // SAFETY: as for `enter`.
                unsafe { lane.leave(program, self.bound, window) };
            }
        });
        done
    }

    /// Goes through a tile's steps until its end or a pause.
    ///
    /// # Safety
    ///
    /// The frame must fit the plan.
    #[inline]
    unsafe fn run_steps(
        &self,
        frame: &Frame<'_>,
        plan: &Plan,
        next: &mut usize,
        done: &mut usize,
    ) -> Result<()> {
        // SAFETY: passed on to the caller.
        let run = |step| unsafe { frame.run(step) };
        if let (Control::Free, None) = (self.context.control, self.context.parallel) {
            let first = std::mem::replace(next, plan.steps.len());
            *done += plan.steps.len() - first;
            return plan.steps[first..].iter().try_for_each(run);
        }
        while *next < plan.steps.len() && self.keeps_going(*done) {
            let (first, step) = (*next, &plan.steps[*next]);
            let spread = self.context.parallel.zip(plan.spreads_until[first]);
            *next += 1;
            match (self.context.control, spread) {
                (Control::Watched(watcher), _) => {
                    let start = Instant::now();
                    run(step)?;
                    watcher(step, start.elapsed());
                }
                (_, Some((parallel, end))) if self.keeps_going(*done + end - first - 1) => {
                    // SAFETY: passed on to the caller, and a spread covers one stage.
                    unsafe { run_stage(parallel, frame, &plan.steps[first..end]) }?;
                    *next = end;
                }
                _ => run(step)?,
            }
            *done += *next - first;
        }
        Ok(())
    }

    #[inline]
    fn keeps_going(&self, done: usize) -> bool {
        match self.context.control {
            Control::Paced(keep_going) => done == 0 || keep_going(done),
            Control::Free | Control::Watched(_) => true,
        }
    }
}

/// Spreads the steps of one stage over threads.
///
/// # Safety
///
/// As for [`Frame::run`].
unsafe fn run_stage(parallel: &dyn Parallel, frame: &Frame<'_>, stage: &[Step]) -> Result<()> {
    let failure = Failure::default();
    for_each_index(parallel, stage.len(), |index| {
        // SAFETY: passed on to the caller. Each step runs once.
        if let Err(error) = in_default_float_mode(|| unsafe { frame.run(&stage[index]) }) {
            failure.record(index, error);
        }
    });
    failure.into_result()
}

/// Calls `task` once with each index, whatever a host's [`Parallel`] does with the closure.
fn for_each_index(parallel: &dyn Parallel, count: usize, task: impl Fn(usize) + Sync) {
    let next = AtomicUsize::new(0);
    let drain = || {
        std::iter::repeat_with(|| next.fetch_add(1, Relaxed))
            .take_while(|&i| i < count)
            .for_each(&task)
    };
    parallel.share(count, &drain);
    drain();
}

fn for_each_mut<T: Send>(parallel: &dyn Parallel, items: &mut [T], task: impl Fn(&mut T) + Sync) {
    let first = &Address(items.as_mut_ptr().cast());
    for_each_index(parallel, items.len(), move |index| {
        // SAFETY: each index is in bounds and comes once, while `items` is borrowed exclusively.
        task(unsafe { &mut *{ *first }.0.cast::<T>().add(index) })
    });
}

/// Keeps the error that one thread would have met first. Only a failing run takes the lock.
#[derive(Default)]
struct Failure(Mutex<Option<(usize, Error)>>);

impl Failure {
    #[cold]
    fn record(&self, position: usize, error: Error) {
        let mut first = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if first.as_ref().is_none_or(|(earliest, _)| position < *earliest) {
            *first = Some((position, error));
        }
    }

    #[inline]
    fn into_result(self) -> Result<()> {
        self.0
            .into_inner()
            .unwrap_or_else(PoisonError::into_inner)
            .map_or(Ok(()), |(_, error)| Err(error))
    }
}
