//! `nervure bench`.

mod rounds;

use std::alloc::System;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nervure::{Model, Port, Result, Session, file_kind};
use serde_json::{Value, json};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

use self::rounds::{Measured, Rounds, ShapeRange};
use crate::command::destination::{cant_write, ensure_not_read, write};
use crate::command::progress::{self, during};
use crate::command::setup::Setup;
use crate::command::sizes::{self, Size};
use crate::facts::port_name;
use crate::profile::SLOWEST;
use crate::text::{duration, join, table};
use crate::{Profile, Trace};

/// The type of [`ALLOCATOR`].
pub type Allocator = &'static StatsAlloc<System>;

/// The system's allocator, with counters. A program that makes it the global one lets `bench` count
/// allocations.
///
/// ```
/// #[global_allocator]
/// static ALLOCATOR: nervure_cli::Allocator = nervure_cli::ALLOCATOR;
/// ```
pub static ALLOCATOR: Allocator = &INSTRUMENTED_SYSTEM;

/// Calls are timed in groups of about this length, so that reading the clock costs under 1%.
const GROUP: Duration = Duration::from_micros(8);

const MAX_PROFILED: u64 = 10_000;

const MAX_TRACED: u64 = 5;

/// A state that grows is reset after this many runs.
const MAX_GROWTH: u64 = 256;

#[derive(clap::Args)]
pub struct Bench {
    #[command(flatten)]
    setup: Setup,
    /// The size of a made-up input's open axis, or a range of sizes to go through. NAME may be INPUT:AXIS
    #[arg(long, value_name = "NAME=N|A..B", conflicts_with_all = ["inputs", "input"])]
    size: Vec<Size>,
    /// Have each run's OUTPUT become the next run's INPUT
    #[arg(long, num_args = 2, value_names = ["OUTPUT", "INPUT"])]
    feed_back: Vec<String>,
    /// How long to keep running
    #[arg(long, value_name = "S", default_value = "1", value_parser = seconds, conflicts_with = "runs")]
    seconds: Duration,
    /// How many runs to time, instead
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    runs: Option<u64>,
    /// Also show where the time goes: totals by kind of operator, and the slowest steps
    #[arg(long)]
    profile: bool,
    /// How many steps the profile lists, or `all`
    #[arg(long, value_name = "N", default_value_t = SLOWEST, value_parser = step_count, requires = "profile")]
    steps: usize,
    /// Write a few runs as a timeline, which ui.perfetto.dev opens
    #[arg(long, value_name = "TRACE.json")]
    trace: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let time = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.filter(|time| !time.is_zero()).ok_or("it must be a positive number")
}

fn step_count(text: &str) -> Result<usize, &'static str> {
    if text == "all" {
        Ok(usize::MAX)
    } else {
        text.parse().or(Err("it must be a number, or `all`"))
    }
}

/// What timing the warm runs found.
#[derive(Default)]
struct Timing {
    /// The nanoseconds per run in each group, fastest first.
    samples: Vec<f64>,
    runs: u64,
    allocations: usize,
}

impl Bench {
    /// Makes the inputs, and gives the time of the first run.
    fn begin(&self, model: &Model, fed: &[&Port]) -> Result<(Rounds, Duration)> {
        let (feed, seed) = (&self.setup.feed, self.setup.seed);
        let is_fed = |port: &Port| fed.iter().any(|fed| fed.position() == port.position());
        let sized = |set: &Vec<usize>| {
            feed.gather_sized(model, seed, |port, axis| {
                let option = self.size.iter().position(|size| size.is_of(port, axis));
                option.map(|option| set[option])
            })
        };
        let mut sets = match self.size.is_empty() {
            true => vec![feed.gather(model, seed)?],
            false => {
                sizes::sets(model, &self.size, seed)?.iter().map(sized).collect::<Result<_>>()?
            }
        };
        // A state is made up only if `--size` names an axis that no plain input has.
        let applies = |size: &Size, port: &Port| (0..8).any(|axis| size.is_of(port, axis));
        let plain_inputs = || model.inputs().iter().filter(|port| !is_fed(port));
        let is_for_states = |size: &&Size| !plain_inputs().any(|port| applies(size, port));
        let has_length =
            |port: &Port| self.size.iter().filter(is_for_states).any(|size| applies(size, port));
        let is_given = |port: &Port| is_fed(port) && (!feed.is_made_up() || has_length(port));
        let first_states = sets[0].iter().filter(|(port, _)| is_given(port)).cloned().collect();
        sets.iter_mut().for_each(|set| set.retain(|(port, _)| !is_fed(port)));
        timed(|| {
            let mut session = self.setup.session(model);
            self.feed_back.chunks(2).try_for_each(|pair| session.feed_back(&pair[0], &pair[1]))?;
            let mut rounds = Rounds { session, sets, next: 0, first_states, grows: false, runs: 0 };
            rounds.restart().map(|()| rounds)
        })
    }

    pub fn execute(self) -> Result<String> {
        let (options, path) = (self.setup.options(), &self.setup.model.path);
        let (model, loading) = during("loading", || timed(|| options.load(path)))?;
        self.trace.iter().try_for_each(|path| self.check_trace(path, &model))?;
        let fed = self.feed_back.chunks(2).map(|pair| model.input(&pair[1]));
        let fed = fed.collect::<Result<Vec<_>>>()?;
        let (mut rounds, running) = during("running", || self.begin(&model, &fed))?;
        let first_result = loading + running;

        let shapes_of = |session: &Session| {
            let state =
                |port| session.state(port).ok().flatten().map(|state| state.shape().to_vec());
            Vec::from_iter(fed.iter().map(|&port| state(port).unwrap_or_default()))
        };
        let first_shapes = shapes_of(&rounds.session);
        // A model may take only some of the sizes in a range, such as multiples of 32.
        let Rounds { session, sets, .. } = &mut rounds;
        let others = Vec::from_iter(sets.drain(1..).filter(|set| session.run(set).is_ok()));
        sets.extend(others);
        rounds.run()?;
        rounds.grows = shapes_of(&rounds.session) != first_shapes;
        if rounds.grows {
            rounds.restart()?;
            rounds.time(MAX_GROWTH)?;
        }
        let mut shapes = rounds.shape_ranges();
        for ((port, least), most) in fed.iter().zip(first_shapes).zip(shapes_of(&rounds.session)) {
            shapes.push(ShapeRange { name: port_name(port), least, most });
        }

        let timing = self.time(&mut rounds)?;
        let (median, p99) = (timing.quantile(0.5), timing.quantile(0.99));
        // Loading has allocated, so a count of none means that another allocator is in use.
        let is_counted = ALLOCATOR.stats().allocations > 0;
        let allocations = is_counted.then(|| timing.allocations as f64 / timing.runs as f64);
        let profile = self.profile.then(|| {
            let runs = rounds.make_room(timing.runs.min(MAX_PROFILED))?;
            Profile::measure(&mut rounds.session, &rounds.sets[0], runs)
        });
        let profile = profile.transpose()?;
        if let Some(path) = &self.trace {
            let runs = rounds.make_room(timing.runs.min(MAX_TRACED))?;
            let trace = Trace::record(&mut rounds.session, &rounds.sets[0], runs)?;
            write(path, &format!("{trace}\n"))?;
        }
        let (simd, threads) = (model.instruction_set().to_string(), self.setup.tuning.threads);
        if self.json {
            let mut report = json!({
                "median_ns": median,
                "p99_ns": p99,
                "first_result_ms": first_result.as_secs_f64() * 1e3,
                "allocations_per_run": allocations,
                "runs": timing.runs,
                "threads": threads,
                "simd": simd,
                "shapes": shapes.iter().map(|range| (&range.name, json!(range.most))).collect::<Value>(),
                "least_shapes": shapes.iter().map(|range| (&range.name, json!(range.least))).collect::<Value>(),
            });
            if let Some(profile) = &profile {
                let mut parts = profile.to_value();
                report["profiled_runs"] = profile.runs.into();
                ["kinds", "steps"].into_iter().for_each(|key| report[key] = parts[key].take());
            }
            return Ok(format!("{report}\n"));
        }
        let rows = [
            ("median", duration(median)),
            ("99th percentile", duration(p99)),
            ("first result", duration(first_result.as_nanos() as f64)),
            (
                "allocations a run",
                allocations.map_or("not counted".into(), |count| count.to_string()),
            ),
            ("runs", timing.runs.to_string()),
            ("threads", threads.to_string()),
            ("instruction set", simd),
        ];
        let shape = |ShapeRange { name, least, most }: &ShapeRange| {
            let size = |(least, most): (&usize, &usize)| {
                if least == most { most.to_string() } else { format!("{least}..{most}") }
            };
            [format!("shape of {name}"), format!("[{}]", join(least.iter().zip(most).map(size)))]
        };
        let rows = rows.map(|(label, value)| [label.to_owned(), value]);
        let summary = table("", rows.into_iter().chain(shapes.iter().map(shape)));
        Ok(summary + &profile.map_or(String::new(), |it| format!("\n{}", it.to_text(self.steps))))
    }

    /// Refuses a file for the trace before any time is spent on runs.
    fn check_trace(&self, path: &Path, model: &Model) -> Result<()> {
        ensure_not_read(path, self.setup.files(model))?;
        file_kind::check_extension(path, "json").map_err(|error| error.context(cant_write(path)))
    }

    fn time(&self, rounds: &mut Rounds) -> Result<Timing> {
        // Finding the size of a group warms the caches too.
        let mut group = 1;
        while rounds.time(group)?.time.min(rounds.time(group)?.time) < GROUP && group < MAX_GROWTH {
            group *= 2;
        }
        let bar = progress::bar("timing", self.runs.unwrap_or(self.seconds.as_millis() as u64));
        let (mut timing, start) = (Timing::default(), Instant::now());
        loop {
            let runs = self.runs.map_or(group, |runs| group.min(runs - timing.runs));
            let Measured { time, allocations } = rounds.time(runs)?;
            timing.allocations += allocations;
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
