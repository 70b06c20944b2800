//! Waits for worker threads to stop spinning.
//!
//! Spinning between runs is part of an engine's best set-up, so it stays on, and the next engine
//! waits for it to end.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

const PATIENCE: Duration = Duration::from_secs(10);

/// Returns once every other thread of this process is asleep.
pub fn wait_for_other_threads() -> Result<()> {
    let start = Instant::now();
    while running_threads()? > 1 {
        ensure!(start.elapsed() < PATIENCE, "an idle engine's threads never stop spinning");
        sleep(Duration::from_millis(1));
    }
    Ok(())
}

fn running_threads() -> Result<usize> {
    let threads = fs::read_dir("/proc/self/task").context("can't list this process's threads")?;
    // A thread that can't be read has just ended.
    let statuses = threads.flatten().flat_map(|it| fs::read_to_string(it.path().join("status")));
    Ok(statuses.filter(|status| status.contains("State:\tR")).count())
}
