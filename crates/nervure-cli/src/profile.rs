//! The report of `nervure bench --profile`.

use nervure::StepProfile;
use serde_json::{Value, json};

use crate::bench::shown;
use crate::table::table;

pub struct Profile {
    pub steps: Vec<StepProfile>,
    pub runs: u64,
}

impl Profile {
    fn nanoseconds(&self, step: &StepProfile) -> f64 {
        step.time.as_nanos() as f64 / self.runs as f64
    }

    pub fn to_json(&self) -> Value {
        let step = |step: &StepProfile| {
            json!({
                "label": step.label,
                "origin": step.origin,
                "calls_per_run": step.calls as f64 / self.runs as f64,
                "ns_per_run": self.nanoseconds(step),
                "gflops": gflops(step),
            })
        };
        self.steps.iter().map(step).collect()
    }

    pub fn to_text(&self) -> String {
        let total: f64 = self.steps.iter().map(|step| self.nanoseconds(step)).sum();
        let row = |step: &StepProfile| {
            [
                format!("{:>9}", shown(self.nanoseconds(step))),
                format!("{:4.1}%", 100.0 * self.nanoseconds(step) / total),
                gflops(step).map_or(String::new(), |rate| format!("{rate:7.1}")),
                step.label.clone(),
                step.origin.clone(),
            ]
        };
        let heading = ["     time", "share", "GFLOP/s", "step", "from"].map(String::from);
        table("", [heading].into_iter().chain(self.steps.iter().map(row)))
    }
}

fn gflops(step: &StepProfile) -> Option<f64> {
    let counts = step.multiply_adds > 0 && !step.time.is_zero();
    counts.then(|| 2.0 * step.multiply_adds as f64 / step.time.as_nanos() as f64)
}
