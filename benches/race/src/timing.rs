//! One engine's turn at the clock.

use std::time::{Duration, Instant};

use anyhow::Result;

/// Times that many calls in a row.
pub type Clock<'a> = Box<dyn FnMut(u32) -> Result<Duration> + 'a>;

/// Calls are grouped to last this long, which makes the cost of reading the clock negligible.
const SHORTEST_SAMPLE: Duration = Duration::from_micros(50);

/// Times `calls` calls in a row. It is generic so that the loop holds no dispatch of ours.
pub fn time_calls(calls: u32, mut call: impl FnMut() -> Result<()>) -> Result<Duration> {
    let start = Instant::now();
    for _ in 0..calls {
        call()?;
    }
    Ok(start.elapsed())
}

/// Warms an engine up again, then samples its seconds per call for `length`, and at least once.
pub fn take_turn(clock: &mut Clock<'_>, length: Duration) -> Result<Vec<f64>> {
    let calls = warm_up(clock, length / 4)?;
    let (start, mut samples) = (Instant::now(), Vec::new());
    while samples.is_empty() || start.elapsed() < length {
        samples.push(clock(calls)?.as_secs_f64() / f64::from(calls));
    }
    Ok(samples)
}

/// Refills the caches that other engines emptied, and finds how many calls make a sample.
fn warm_up(clock: &mut Clock<'_>, length: Duration) -> Result<u32> {
    let (start, mut calls) = (Instant::now(), 1);
    loop {
        if clock(calls)? < SHORTEST_SAMPLE {
            calls *= 2;
        } else if start.elapsed() >= length {
            return Ok(calls);
        }
    }
}

/// The middle of one or more samples.
pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() - 1) / 2].midpoint(samples[samples.len() / 2])
}
