//! `nervure bench`.

use std::alloc::System;
use std::hint::black_box;
use std::time::{Duration, Instant};

use nervure::Result;
use serde_json::json;
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

use crate::profile::Profile;
use crate::progress::{self, during};
use crate::setup::Setup;
use crate::table::table;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// Calls are timed in groups of about this length, so that reading the clock costs under 1%.
const GROUP: Duration = Duration::from_micros(8);

const MOST_PROFILED: u64 = 10_000;

#[derive(clap::Args)]
pub struct Bench {
    #[command(flatten)]
    setup: Setup,
    /// How long to keep running
    #[arg(long, value_name = "S", default_value = "1", value_parser = seconds, conflicts_with = "runs")]
    seconds: Duration,
    /// How many runs to time, instead
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    runs: Option<u64>,
    /// Also show the time and the rate of each step
    #[arg(long)]
    profile: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let time = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.filter(|time| !time.is_zero()).ok_or("it must be a positive number")
}

/// What timing the warm runs found.
#[derive(Default)]
struct Timing {
    /// Nanoseconds a run in each group, fastest first.
    samples: Vec<f64>,
    runs: u64,
    allocations: usize,
}

impl Bench {
    pub fn execute(self) -> Result<String> {
        let (options, path) = (self.setup.options(), &self.setup.model.path);
        let (model, loading) = during("loading", || timed(|| options.load(path)))?;
        let inputs = self.setup.feed.gather(&model, self.setup.seed)?;
        let first = || {
            let mut session = self.setup.session(&model);
            session.run(&inputs).map(drop).map(|()| session)
        };
        let (mut session, running) = during("running", || timed(first))?;
        let first_result = loading + running;

        let timing = self.time(|| session.run(black_box(&inputs)).map(|it| _ = black_box(it)))?;
        let (median, p99) = (timing.quantile(0.5), timing.quantile(0.99));
        let allocations = timing.allocations as f64 / timing.runs as f64;
        let profiled = if self.profile { timing.runs.clamp(1, MOST_PROFILED) } else { 0 };
        let profile =
            Profile { steps: session.profile(&inputs, profiled as usize)?, runs: profiled };
        let (simd, threads) = (model.instruction_set().to_string(), self.setup.threads);
        if self.json {
            let mut report = json!({
                "median_ns": median,
                "p99_ns": p99,
                "first_result_ms": first_result.as_secs_f64() * 1e3,
                "allocations_per_run": allocations,
                "runs": timing.runs,
                "threads": threads,
                "simd": simd,
            });
            if self.profile {
                report["steps"] = profile.to_json();
            }
            return Ok(format!("{report}\n"));
        }
        let rows = [
            ("median", shown(median)),
            ("99th percentile", shown(p99)),
            ("first result", shown(first_result.as_nanos() as f64)),
            ("allocations a run", allocations.to_string()),
            ("runs", timing.runs.to_string()),
            ("threads", threads.to_string()),
            ("instruction set", simd),
        ];
        let summary = table("", rows.map(|(label, value)| [label.to_owned(), value]));
        Ok(if self.profile { format!("{summary}\n{}", profile.to_text()) } else { summary })
    }

    fn time(&self, mut run: impl FnMut() -> Result<()>) -> Result<Timing> {
        let mut timed = |runs: u64| timed(|| (0..runs).try_for_each(|_| run())).map(|own| own.1);
        // Finding the size of a group warms the caches too.
        let mut group = 1;
        while timed(group)?.min(timed(group)?) < GROUP {
            group *= 2;
        }

        let bar = progress::bar("timing", self.runs.unwrap_or(self.seconds.as_millis() as u64));
        let (mut timing, start) = (Timing::default(), Instant::now());
        loop {
            let runs = self.runs.map_or(group, |runs| group.min(runs - timing.runs));
            let region = Region::new(ALLOCATOR);
            let time = timed(runs)?;
            timing.allocations += region.change().allocations + region.change().reallocations;
            timing.samples.push(time.as_nanos() as f64 / runs as f64);
            timing.runs += runs;
            bar.set_position(self.runs.map_or(start.elapsed().as_millis() as u64, |_| timing.runs));
            if self.runs.map_or(start.elapsed() >= self.seconds, |runs| timing.runs == runs) {
                timing.samples.sort_by(f64::total_cmp);
                return Ok(timing);
            }
        }
    }
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, Duration)> {
    let start = Instant::now();
    work().map(|result| (result, start.elapsed()))
}

impl Timing {
    fn quantile(&self, share: f64) -> f64 {
        self.samples[((self.samples.len() as f64 * share).ceil() as usize).max(1) - 1]
    }
}

pub fn shown(nanoseconds: f64) -> String {
    match nanoseconds {
        ..1e3 => format!("{nanoseconds:.0} ns"),
        ..1e6 => format!("{:.2} µs", nanoseconds / 1e3),
        ..1e9 => format!("{:.2} ms", nanoseconds / 1e6),
        _ => format!("{:.2} s", nanoseconds / 1e9),
    }
}
