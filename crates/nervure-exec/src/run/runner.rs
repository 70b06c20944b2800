//! The cursor of a run: which tiles are done, and how far the others have got.

#![allow(unsafe_code)]

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Instant;

use nervure_tensor::{Result, in_default_float_mode};

use crate::run::io::{Address, Frame};
use crate::run::spread::{Failure, drain, spread};
use crate::run::worker::{Cursor, Window, Worker};
use crate::{Bound, Control, Parallel, Plan, Program, Randomness, Tiles};

/// What a run needs besides its buffers.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// The plans, which must be set for all of the run's tile sizes.
    pub program: &'a Program,
    /// The seed and streams.
    pub randomness: &'a Randomness,
    /// The threads to use besides the caller's.
    pub parallel: Option<&'a dyn Parallel>,
    /// When to pause, or what to tell of each step.
    pub control: Control<'a>,
}

/// How far a call got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Advanced {
    /// Whether the outputs are complete.
    pub finished: bool,
    /// The work that it did, in multiply-adds.
    pub work: u64,
}

/// The memory and the position of a run. It is reused from one run to the next.
#[derive(Default)]
pub struct Runner {
    pub(super) workers: Vec<Worker>,
    pub(super) tiles: Option<Tiles>,
    pub(super) next_tile: usize,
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
        self.workers.resize_with(self.workers.len().max(threads), Worker::default);
        self.workers[..threads]
            .iter_mut()
            .try_for_each(|worker| worker.reserve(program, plan, size, is_alone))
    }

    /// Begins a run that has been reserved, dropping any that was paused.
    #[inline]
    pub fn start(&mut self, tiles: Tiles) {
        (self.tiles, self.next_tile) = (Some(tiles), 0);
        self.workers.iter_mut().for_each(|worker| worker.cursor = None);
    }

    /// Whether the run that has been started has yet to do any work.
    #[inline]
    pub fn is_fresh(&self) -> bool {
        self.next_tile == 0
    }

    /// Runs until the end or a pause, doing at least one part. After a pause, call it again with
    /// the same contents in the buffers. An error ends the run.
    ///
    /// # Panics
    ///
    /// If no run was started, or the buffers don't fit it.
    pub fn advance(&mut self, bound: &mut Bound<'_>, context: Context<'_>) -> Result<Advanced> {
        let tiles = self.tiles.take().expect("a run was started");
        assert!(bound.fits(&context.program.inputs, &context.program.outputs, tiles.rows));
        let workers = &mut self.workers[..tiles.threads];
        let mut shared = SharedRun { bound, context, tiles, failure: Failure::default() };

        let done = match context.parallel.filter(|_| workers.len() > 1) {
            Some(parallel) => {
                shared.context.parallel = None;
                let (next_tile, done) = (AtomicUsize::new(self.next_tile), AtomicU64::new(0));
                for_each_mut(parallel, workers, |worker| {
                    done.fetch_add(
                        shared.drive(worker, || next_tile.fetch_add(1, Relaxed)),
                        Relaxed,
                    );
                });
                self.next_tile = next_tile.into_inner();
                done.into_inner()
            }
            None => {
                let mut claim = || {
                    self.next_tile += 1;
                    self.next_tile - 1
                };
                workers.iter_mut().map(|worker| shared.drive(worker, &mut claim)).sum()
            }
        };
        shared.failure.into_result()?;
        let finished =
            self.next_tile >= tiles.count() && workers.iter().all(|worker| worker.cursor.is_none());
        self.tiles = (!finished).then_some(tiles);
        Ok(Advanced { finished, work: done })
    }
}

/// What the threads of one call share.
struct SharedRun<'a> {
    bound: &'a Bound<'a>,
    context: Context<'a>,
    tiles: Tiles,
    failure: Failure,
}

impl SharedRun<'_> {
    /// Works through tiles until none is left or it is time to pause, and returns the work done.
    /// `claim` gives each tile's number once.
    #[inline]
    fn drive(&self, worker: &mut Worker, mut claim: impl FnMut() -> usize) -> u64 {
        let program = self.context.program;
        let mut done = 0;
        in_default_float_mode(|| {
            while self.context.control.keeps_going(done) {
                let fresh = || Some(Cursor { rows: self.tiles.get(claim())?, next_part: 0 });
                let Some(mut cursor) = worker.cursor.clone().or_else(fresh) else { break };
                let plan = program.plan(cursor.rows.len()).expect("plans are set before a run");
                let (first, len) = (cursor.rows.start, cursor.rows.len());
                let window = Window { first, len, total: self.tiles.rows };
                // SAFETY: `advance` checked the buffers, tiles don't overlap, and each goes to one worker.
                let frame =
                    unsafe { worker.enter((program, plan), self.bound, window, self.context) };

                // SAFETY: the frame fits the plan.
                let result =
                    unsafe { self.run_parts(&frame, plan, &mut cursor.next_part, &mut done) };
                if let Err(error) = result {
                    return self.failure.record(window.first, error);
                }

                worker.cursor = (cursor.next_part < plan.parts.len()).then_some(cursor);
                if worker.cursor.is_some() {
                    break;
                }
                // SAFETY: as for `enter`.
                unsafe { worker.leave(program, self.bound, window) };
            }
        });
        done
    }

    /// Goes through a tile's parts until its end or a pause.
    ///
    /// # Safety
    ///
    /// The frame must fit the plan.
    #[inline]
    unsafe fn run_parts(
        &self,
        frame: &Frame<'_>,
        plan: &Plan,
        next: &mut usize,
        done: &mut u64,
    ) -> Result<()> {
        let Context { control, parallel, .. } = self.context;
        // SAFETY: passed on to the caller.
        let run = |step, chunks| unsafe { frame.run(step, chunks) };
        if let (Control::Free, None, 0) = (control, parallel, *next) {
            (*next, *done) = (plan.parts.len(), done.saturating_add(plan.work()));
            return plan.steps.iter().try_for_each(|step| run(step, None));
        }
        while let Some(part) = plan.parts.get(*next).filter(|_| control.keeps_going(*done)) {
            let (first, step) = (*next, &plan.steps[part.step]);
            *next = match (control, parallel.zip(part.spreads_until), part.chunk) {
                (Control::Watched(watcher), _, 0) => {
                    let start = Instant::now();
                    run(step, None)?;
                    watcher(step, start.elapsed());
                    first + step.chunks()
                }
                // SAFETY: passed on to the caller.
                (_, Some((parallel, end)), _) => unsafe {
                    spread(parallel, frame, plan, first..end, control.after(*done))?
                },
                (Control::Free, _, 0) => run(step, None).map(|()| first + step.chunks())?,
                (.., chunk) => run(step, Some(chunk..chunk + 1)).map(|()| first + 1)?,
            };
            *done = done.saturating_add(plan.work_of(first..*next));
        }
        Ok(())
    }
}

pub(super) fn for_each_mut<T: Send>(
    parallel: &dyn Parallel,
    items: &mut [T],
    task: impl Fn(&mut T) + Sync,
) {
    let (first, count) = (&Address(items.as_mut_ptr().cast()), items.len());
    let next = AtomicUsize::new(0);
    drain(parallel, count, &|| {
        for index in
            std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|&i| i < count)
        {
            // SAFETY: each index is in bounds and comes once, while `items` is borrowed exclusively.
            task(unsafe { &mut *{ *first }.0.cast::<T>().add(index) });
        }
    });
}
