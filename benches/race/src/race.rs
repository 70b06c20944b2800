//! Races the engines on one workload: load, check, then time in turns.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

use crate::check::check;
use crate::engines::{Engine, Entrant, Name};
use crate::suites::Measure;
use crate::timing::Clock;
use crate::workload::Workload;
use crate::{idle, sizes, timing};

/// Turns are short and many, so that a slow spell on the machine falls on every engine.
const ROUNDS: u32 = 10;

/// How each engine did on one workload.
pub struct Heat {
    pub workload: &'static str,
    /// The median seconds per call, or why there is none.
    pub outcomes: Vec<(Name, Result<f64, Failure>)>,
}

/// Why an engine dropped out.
pub struct Failure {
    pub summary: &'static str,
    pub cause: anyhow::Error,
}

impl Heat {
    pub fn nervure_time(&self) -> Option<f64> {
        self.finishers().find(|&(name, _)| name == Name::Nervure).map(|(_, seconds)| seconds)
    }

    pub fn fastest_peer(&self) -> Option<(Name, f64)> {
        self.finishers()
            .filter(|&(name, _)| name != Name::Nervure && !name.is_variant())
            .min_by(|(_, a), (_, b)| a.total_cmp(b))
    }

    /// How many times faster Nervure is than the fastest peer.
    pub fn ratio(&self) -> Option<f64> {
        let (_, peer_time) = self.fastest_peer()?;
        Some(peer_time / self.nervure_time()?)
    }

    fn finishers(&self) -> impl Iterator<Item = (Name, f64)> {
        self.outcomes.iter().filter_map(|(name, outcome)| Some((*name, *outcome.as_ref().ok()?)))
    }
}

/// Times each entrant that gives the right outputs for about `length` in all.
pub fn race(workload: &Workload, entrants: &[&Entrant], length: Duration) -> Result<Heat> {
    let mut lanes: Vec<_> = entrants.iter().map(|it| qualify(it, workload)).collect();
    for _ in 0..ROUNDS {
        for slot in &mut lanes {
            let Ok(lane) = slot else { continue };
            idle::wait_for_other_threads()?;
            match attempt("can't run", || timing::take_turn(&mut lane.clock, length / ROUNDS)) {
                Ok(samples) => lane.samples.extend(samples),
                Err(failure) => *slot = Err(failure),
            }
        }
    }
    let medians = lanes.into_iter().map(|lane| lane.map(|lane| timing::median(lane.samples)));
    let outcomes = entrants.iter().map(|entrant| entrant.name).zip(medians).collect();
    Ok(Heat { workload: workload.name, outcomes })
}

struct Lane<'a> {
    clock: Clock<'a>,
    samples: Vec<f64>,
}

fn qualify<'a>(
    Entrant { name, engine }: &'a Entrant,
    workload: &'a Workload,
) -> Result<Lane<'a>, Failure> {
    let engine = &**engine;
    let mut runner = attempt("can't load", || engine.load(workload))?;
    // The cases' bounds are for exact weights.
    let leeway = match name {
        Name::Half => 100.0,
        Name::Int8 | Name::Int8Avx2 => 1000.0,
        _ => 1.0,
    };
    // A warm run can take another path than the first, and is the one that most suites time.
    for _ in 0..2 {
        let outputs = attempt("can't run", || runner.outputs())?;
        attempt("wrong outputs", || check(&outputs, &workload.expected, leeway))?;
    }
    let clock: Clock<'a> = match workload.measure {
        Measure::FirstResult => Box::new(|calls| cold_starts(engine, workload, calls)),
        Measure::Agents(agents) if *name != Name::Nervure && !name.is_variant() => {
            Box::new(move |calls| runner.time(calls * agents))
        }
        Measure::Sizes => attempt("can't run", || {
            let (inputs, mut run) =
                (sizes::inputs(workload)?, engine.open_sized(workload, sizes::inputs(workload)?)?);
            run(0)?;
            let others = inputs.len() as u32 - 1;
            let clock = move |calls| {
                Ok(timing::time_calls(calls, || (1..inputs.len()).try_for_each(&mut run))? / others)
            };
            Ok(Box::new(clock) as Clock<'a>)
        })?,
        _ => Box::new(move |calls| runner.time(calls)),
    };
    Ok(Lane { clock, samples: Vec::new() })
}

/// Catches an engine's error or panic, so that the other engines go on.
fn attempt<T>(summary: &'static str, step: impl FnOnce() -> Result<T>) -> Result<T, Failure> {
    catch_unwind(AssertUnwindSafe(step))
        .unwrap_or_else(|_| Err(anyhow!("it panicked")))
        .map_err(|cause| Failure { summary, cause })
}

/// Loads the model afresh for every call. Unloading is off the clock.
fn cold_starts(engine: &dyn Engine, workload: &Workload, calls: u32) -> Result<Duration> {
    let mut total = Duration::ZERO;
    for _ in 0..calls {
        let start = Instant::now();
        let mut runner = engine.load(workload)?;
        runner.time(1)?;
        total += start.elapsed();
    }
    Ok(total)
}
