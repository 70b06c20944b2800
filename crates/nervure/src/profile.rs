//! Where a run's time goes.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use nervure_exec::Step;

/// The time that one step of a plan took, over all of its calls in some runs.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct StepProfile {
    /// What it does, such as `gemm 1×8×128`, for people to read.
    pub label: String,
    /// The nodes that it came from, for people to read.
    pub origin: String,
    /// How often it was called: once for each tile of each run.
    pub calls: u64,
    /// The time of all those calls.
    pub time: Duration,
    /// The multiply-adds of all those calls, if it is a product or a convolution, or else 0.
    pub multiply_adds: u64,
}

/// Adds up the calls of each step, in the order that they first came.
#[derive(Default)]
pub(crate) struct Profiler(Mutex<(HashMap<usize, usize>, Vec<StepProfile>)>);

impl Profiler {
    pub fn record(&self, step: &Step, time: Duration) {
        let (places, steps) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let place = *places.entry(std::ptr::from_ref(step).addr()).or_insert_with(|| {
            let (label, origin) = (step.label.to_string(), step.origin.to_string());
            steps.push(StepProfile { label, origin, ..StepProfile::default() });
            steps.len() - 1
        });
        steps[place].calls += 1;
        steps[place].time += time;
        steps[place].multiply_adds += step.multiply_adds;
    }

    pub fn finish(self) -> Vec<StepProfile> {
        self.0.into_inner().unwrap_or_else(PoisonError::into_inner).1
    }
}
