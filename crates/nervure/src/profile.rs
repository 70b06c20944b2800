//! Where a run's time goes.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::{Mutex, PoisonError};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use bevy_ecs::prelude::*;
use nervure_exec::Step;

use crate::NodeLabel;
use crate::graph::Graph;

/// The time that one step of a plan took, over all of its calls in some runs.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct StepProfile {
    /// What it does, such as `gemm 1×8×128`, for people to read.
    pub label: String,
    /// The shape of its result in its first call. That is for one tile of rows, and in the kernel's layout.
    pub shape: Vec<usize>,
    /// The nodes that it came from, for people to read.
    pub origin: String,
    /// The nodes that it came from, for programs.
    pub node: NodeLabel,
    /// How often it was called: once for each tile of each run.
    pub calls: u64,
    /// The time of all those calls.
    pub time: Duration,
    /// The multiply-adds of all those calls, if it is a matmul or a convolution, or else 0.
    pub multiply_adds: u64,
}

/// When each step of some runs was called. Times count from the start of the first run.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Timeline {
    /// The steps, with their totals.
    pub steps: Vec<StepProfile>,
    /// When each run began and ended.
    pub runs: Vec<Range<Duration>>,
    /// The first 2²⁰ calls, in the order that they ended.
    pub calls: Vec<StepCall>,
}

/// One call of a step.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct StepCall {
    /// The step's position in [`Timeline::steps`].
    pub step: usize,
    /// The thread that made it. The caller's is 0, and the others are numbered as they first appear.
    pub thread: usize,
    /// When it began.
    pub start: Duration,
    /// How long it took.
    pub time: Duration,
}

/// The time of the steps that compute one operator. Operators that were fused each show the whole of the
/// steps that they share.
#[derive(Component, Clone, Debug, Default)]
#[non_exhaustive]
pub struct OperatorProfile {
    /// The positions of those steps in the profile. An operator that needs no step has none.
    pub steps: Vec<usize>,
    /// The time of all their calls.
    pub time: Duration,
    /// The multiply-adds of all their calls.
    pub multiply_adds: u64,
}

impl OperatorProfile {
    /// Attaches a profile to each operator of a graph. The model must have been compiled from a
    /// clone of that graph, or the graph must be a clone of [`Model::graph`](crate::Model::graph).
    pub fn attach(graph: &mut Graph, profile: &[StepProfile]) {
        let mut steps_by_id = HashMap::<_, Vec<_>>::new();
        for (position, step) in profile.iter().enumerate() {
            step.node.ids().iter().for_each(|id| steps_by_id.entry(id).or_default().push(position));
        }
        for op in Vec::from_iter(graph.all_operators()) {
            let label = graph.label(op);
            let steps = label.ids().iter().filter_map(|id| steps_by_id.get(id));
            let steps = BTreeSet::from_iter(steps.flatten().copied());
            let time = steps.iter().map(|&step| profile[step].time).sum();
            let multiply_adds = steps.iter().map(|&step| profile[step].multiply_adds).sum();
            graph.set(op, Self { steps: Vec::from_iter(steps), time, multiply_adds });
        }
    }
}

/// Adds up the calls of each step, in the order that they first came, and keeps the first few calls.
pub(crate) struct Profiler {
    began: Instant,
    max_calls: usize,
    recording: Mutex<Recording>,
}

#[derive(Default)]
struct Recording {
    timeline: Timeline,
    /// The position of each step in the timeline, by its address.
    positions: HashMap<usize, usize>,
    threads: Vec<ThreadId>,
}

impl Profiler {
    pub fn new(max_calls: usize) -> Self {
        let recording = Recording { threads: vec![thread::current().id()], ..Recording::default() };
        Self { began: Instant::now(), max_calls, recording: Mutex::new(recording) }
    }

    pub fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }

    /// Records a call that has just ended.
    pub fn record(&self, step: &Step, time: Duration) {
        let end = self.elapsed();
        let Recording { timeline: Timeline { steps, calls, .. }, positions, threads } =
            &mut *self.recording.lock().unwrap_or_else(PoisonError::into_inner);
        let position = *positions.entry(std::ptr::from_ref(step).addr()).or_insert_with(|| {
            let (label, node) = (step.label.to_string(), step.origin.clone());
            let (shape, origin) = (step.shape.to_vec(), node.to_string());
            steps.push(StepProfile { label, shape, origin, node, ..StepProfile::default() });
            steps.len() - 1
        });
        steps[position].calls += 1;
        steps[position].time += time;
        steps[position].multiply_adds += step.multiply_adds;

        if calls.len() < self.max_calls {
            let current = thread::current().id();
            let thread = threads.iter().position(|&id| id == current).unwrap_or_else(|| {
                threads.push(current);
                threads.len() - 1
            });
            calls.push(StepCall { step: position, thread, start: end.saturating_sub(time), time });
        }
    }

    pub fn finish(self, runs: Vec<Range<Duration>>) -> Timeline {
        let recording = self.recording.into_inner().unwrap_or_else(PoisonError::into_inner);
        Timeline { runs, ..recording.timeline }
    }
}
