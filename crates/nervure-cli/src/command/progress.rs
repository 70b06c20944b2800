//! Signs of life during long work. They go to standard error, and only if that is a terminal.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Does work of unknown length beside a spinner.
pub fn during<T>(doing: &'static str, work: impl FnOnce() -> T) -> T {
    let spinner = styled(ProgressBar::new_spinner(), doing, "{spinner} {msg} {elapsed}");
    if !spinner.is_hidden() {
        spinner.enable_steady_tick(Duration::from_millis(150));
    }
    work()
}

/// A bar that starts no thread, so it disturbs no timing. Dropping it clears it.
pub fn bar(doing: &'static str, length: u64) -> ProgressBar {
    styled(ProgressBar::new(length), doing, "{msg} {wide_bar} {percent}% {eta}")
}

fn styled(bar: ProgressBar, doing: &'static str, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates are valid");
    bar.with_style(style).with_message(doing).with_finish(ProgressFinish::AndClear)
}
