//! Runs as a timeline, for a trace viewer.

use std::fmt::{self, Write};
use std::time::Duration;

use nervure::{Result, Session, StepCall, Timeline};
use serde_json::json;

use crate::profile::{gflops, kind, short_label};

/// When each step of some runs ran, and on which thread.
///
/// It displays as JSON in Chrome's trace event format, which [Perfetto](https://ui.perfetto.dev) opens.
#[derive(Clone, Debug)]
pub struct Trace(Timeline);

impl Trace {
    /// Traces `runs` runs of a session, which should be warm. See [`Session::timeline`].
    pub fn record(
        session: &mut Session,
        inputs: impl nervure::Inputs,
        runs: usize,
    ) -> Result<Self> {
        if runs == 0 {
            refuse!("a trace needs at least one run");
        }
        session.timeline(inputs, runs).map(Self)
    }

    /// What was recorded.
    pub fn timeline(&self) -> &Timeline {
        &self.0
    }
}

impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Timeline { steps, runs, calls, .. } = &self.0;
        let process =
            json!({ "ph": "M", "name": "process_name", "pid": 1, "args": { "name": "nervure" } });
        write!(f, "{{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n{process}")?;
        for thread in 0..=calls.iter().map(|call| call.thread).max().unwrap_or(0) {
            let name = if thread == 0 { "caller".into() } else { format!("worker {thread}") };
            let args = json!({ "name": name });
            let event = json!({ "ph": "M", "name": "thread_name", "pid": 1, "tid": thread + 1, "args": args });
            write!(f, ",\n{event}")?;
        }
        for (number, run) in runs.iter().enumerate() {
            slice(f, 0, run.start, run.end - run.start)?;
            write!(f, r#""name":"run","cat":"run","args":{{"number":{number}}}}}"#)?;
        }
        // A step's text is the same for all of its calls.
        let fields = Vec::from_iter(steps.iter().map(|step| {
            let rate = gflops(step.time, step.multiply_adds);
            let mut args = json!({ "step": step.label, "shape": step.shape, "from": step.origin });
            rate.inspect(|&rate| args["mean_gflops"] = rate.into());
            let (name, kind) = (json!(short_label(&step.label)), json!(kind(step)));
            format!(r#""name":{name},"cat":{kind},"args":{args}}}"#)
        }));
        for &StepCall { step, thread, start, time, .. } in calls {
            slice(f, thread, start, time)?;
            f.write_str(&fields[step])?;
        }
        f.write_str("\n]}")
    }
}

/// Opens an event that has a length. The format counts in microseconds.
fn slice(f: &mut impl Write, thread: usize, start: Duration, time: Duration) -> fmt::Result {
    let [start, time] = [start, time].map(|time| time.as_nanos() as f64 / 1e3);
    write!(
        f,
        ",\n{{\"ph\":\"X\",\"pid\":1,\"tid\":{},\"ts\":{start:.3},\"dur\":{time:.3},",
        thread + 1
    )
}
