//! Where a run's time goes.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use nervure::{Result, Session, StepProfile};
use serde_json::{Value, json};

use crate::text::{counted, duration, grouped, join, table};

/// How many steps are shown by default.
pub(crate) const SLOWEST: usize = 20;

/// How many kinds are shown, unless more steps are asked for than by default.
const KINDS: usize = 12;

/// What may follow a size in a step's label.
const SEPARATORS: [char; 4] = [' ', '×', ',', ']'];

/// The time of each step of some runs. It displays as totals by kind, and then the slowest steps.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Profile {
    /// The steps, in the order that they first ran, each with its totals over all the runs.
    pub steps: Vec<StepProfile>,
    /// How many runs there were.
    pub runs: usize,
}

/// The totals, over all runs, of the steps that come from one type of operator.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct KindProfile {
    /// The type, such as `Conv`. Fused operators count as the one that absorbed the others.
    pub kind: String,
    /// How many steps there are.
    pub steps: usize,
    /// The time of all their calls.
    pub time: Duration,
    /// The multiply-adds of all their calls.
    pub multiply_adds: u64,
}

impl Profile {
    /// Profiles `runs` runs of a session, which should be warm. See [`Session::profile`].
    pub fn measure(
        session: &mut Session,
        inputs: impl nervure::Inputs,
        runs: usize,
    ) -> Result<Self> {
        if runs == 0 {
            refuse!("a profile needs at least one run");
        }
        Ok(Self { steps: session.profile(inputs, runs)?, runs })
    }

    /// The totals by kind, slowest first.
    pub fn kinds(&self) -> Vec<KindProfile> {
        let mut kinds = BTreeMap::<_, KindProfile>::new();
        for step in &self.steps {
            let totals = kinds.entry(kind(step)).or_default();
            totals.steps += 1;
            totals.time += step.time;
            totals.multiply_adds = totals.multiply_adds.saturating_add(step.multiply_adds);
        }
        let named = |(kind, totals): (&str, _)| KindProfile { kind: kind.into(), ..totals };
        let mut kinds = Vec::from_iter(kinds.into_iter().map(named));
        kinds.sort_by_key(|kind| std::cmp::Reverse(kind.time));
        kinds
    }

    /// The steps, slowest first.
    pub fn slowest(&self) -> Vec<&StepProfile> {
        let mut steps = Vec::from_iter(&self.steps);
        steps.sort_by_key(|step| std::cmp::Reverse(step.time));
        steps
    }

    /// The totals by kind, and the `count` slowest steps. Times are for one run.
    pub fn to_text(&self, count: usize) -> String {
        let total: Duration = self.steps.iter().map(|step| step.time).sum();
        let share = |time: Duration| 100.0 * time.as_secs_f64() / total.as_secs_f64().max(1e-9);
        let row = |time, multiply_adds, [first, second, third]: [String; 3]| {
            [
                format!("{:>9}", duration(self.nanoseconds(time))),
                format!("{:5.1}%", share(time)),
                gflops(time, multiply_adds).map_or(String::new(), |rate| format!("{rate:7.1}")),
                first,
                second,
                third,
            ]
        };
        let heading = |first, second, third| {
            [["     time", " share", "GFLOP/s", first, second, third].map(String::from)]
        };

        let steps = |count: usize| format!("{:>5}", grouped(count as u64));

        let mut kinds = self.kinds();
        let rest = kinds.split_off(if count > SLOWEST { count } else { KINDS }.min(kinds.len()));
        let others = (!rest.is_empty()).then(|| {
            let count = steps(rest.iter().map(|kind| kind.steps).sum());
            row(
                rest.iter().map(|kind| kind.time).sum(),
                0,
                [count, counted(rest.len(), "other kind"), String::new()],
            )
        });
        let kinds = kinds
            .into_iter()
            .map(|it| row(it.time, it.multiply_adds, [steps(it.steps), it.kind, String::new()]));
        let all = row(total, 0, [steps(self.steps.len()), "in all".into(), String::new()]);
        let kinds = table(
            "",
            heading("steps", "kind", "").into_iter().chain(kinds).chain(others).chain([all]),
        );

        let mut slowest = self.slowest();
        let rest = slowest.split_off(count.min(slowest.len()));
        if slowest.is_empty() {
            return kinds;
        }
        let steps = slowest.into_iter().map(|step| {
            let shape = format!("[{}]", join(&step.shape));
            row(
                step.time,
                step.multiply_adds,
                [short_label(&step.label), shape, short_origin(step)],
            )
        });
        let others = (!rest.is_empty()).then(|| {
            let time = rest.iter().map(|step| step.time).sum();
            row(time, 0, [counted(rest.len(), "other step"), String::new(), String::new()])
        });
        kinds
            + "\n"
            + &table("", heading("step", "result", "from").into_iter().chain(steps).chain(others))
    }

    /// One JSON object, with `kinds`, slowest first, and all the `steps` in the order that they ran.
    pub fn to_json(&self) -> String {
        self.to_value().to_string()
    }

    pub(crate) fn to_value(&self) -> Value {
        let totals = |totals: KindProfile| {
            json!({
                "kind": totals.kind,
                "steps": totals.steps,
                "ns_per_run": self.nanoseconds(totals.time),
                "gflops": gflops(totals.time, totals.multiply_adds),
            })
        };
        let step = |step: &StepProfile| {
            json!({
                "label": step.label,
                "shape": step.shape,
                "kind": kind(step),
                "origin": step.origin,
                "calls_per_run": step.calls as f64 / self.runs as f64,
                "ns_per_run": self.nanoseconds(step.time),
                "gflops": gflops(step.time, step.multiply_adds),
            })
        };
        json!({
            "kinds": self.kinds().into_iter().map(totals).collect::<Value>(),
            "steps": self.steps.iter().map(step).collect::<Value>(),
        })
    }

    /// The part of a total that falls to one run.
    fn nanoseconds(&self, total: Duration) -> f64 {
        total.as_nanos() as f64 / self.runs as f64
    }
}

/// Shows the totals by kind, and the 20 slowest steps.
impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_text(SLOWEST).trim_end())
    }
}

pub(crate) fn kind(step: &StepProfile) -> &str {
    // A step that no operator asked for has a description instead, such as `output 3`.
    step.node.operator().split(' ').next().filter(|word| !word.is_empty()).unwrap_or("other")
}

pub(crate) fn gflops(time: Duration, multiply_adds: u64) -> Option<f64> {
    let counts = multiply_adds > 0 && !time.is_zero();
    counts.then(|| 2.0 * multiply_adds as f64 / time.as_nanos() as f64)
}

/// Shows `?` for each open size that has brackets, since such an expression would hide the rest.
pub(crate) fn short_label(label: &str) -> String {
    let mut depth = 0usize;
    let words = label.split_inclusive(|character| {
        depth = (depth + usize::from(character == '(')).saturating_sub((character == ')').into());
        depth == 0 && SEPARATORS.contains(&character)
    });
    let mut short = String::new();
    for word in words {
        let bare = word.trim_start_matches('[').trim_end_matches(SEPARATORS);
        // A function's name, such as that of `LeakyRelu(0.1)`, has a capital.
        let is_size = bare.contains('(') && !bare.starts_with(char::is_uppercase);
        short += &if is_size { word.replacen(bare, "?", 1) } else { word.into() };
    }
    short
}

/// A fused step may come from dozens of nodes.
fn short_origin(step: &StepProfile) -> String {
    match step.node.file_nodes() {
        [first, others @ ..] if !others.is_empty() => {
            format!("{} ({first} and {} more)", step.node.operator(), others.len())
        }
        _ => step.origin.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::short_label;

    #[test]
    fn a_label_loses_only_its_long_sizes() {
        for (label, short) in [
            ("gemm rows*broadcast(n, min(512, n))×384×64 + bias", "gemm ?×384×64 + bias"),
            ("gemm 2*rows×4×16, LeakyRelu(0.1)", "gemm 2*rows×4×16, LeakyRelu(0.1)"),
            ("pool Max to [(h + 1)/2, 8, (w + 1)/2]", "pool Max to [?, 8, ?]"),
        ] {
            assert_eq!(short_label(label), short);
        }
    }
}
