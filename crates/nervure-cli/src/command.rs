//! The `nervure` command.

mod bench;
mod compare;
mod convert;
mod destination;
mod feed;
mod inspect;
mod progress;
mod run;
mod selection;
mod setup;
mod sizes;
mod source;
mod stream;

use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::path::Path;

use clap::{CommandFactory, Parser};

pub use self::bench::{ALLOCATOR, Allocator};

/// Runs, compares, times, inspects and converts neural networks.
///
/// The exit status is 0 on success, 1 for a bad model or input, and 2 for bad usage.
#[derive(Parser)]
#[command(name = "nervure", bin_name = "nervure", version)]
enum Command {
    /// Run a model once, and summarise its outputs
    Run(run::Run),
    /// Compare a model's tensors with a trainer's arrays, another model or other options
    Compare(compare::Compare),
    /// Time a model's warm runs and its first result
    Bench(bench::Bench),
    /// Show a model's inputs, outputs and operators, even if it can't be run
    Inspect(inspect::Inspect),
    /// Write a model as ONNX
    Convert(convert::Convert),
    /// Cut some operators out as a model of their own
    Extract(convert::Extract),
    /// Print a script with which a shell completes this command's arguments
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// Runs the command, and returns its exit status. The first argument is the program's name.
///
/// It prints to the process's standard output and error, and flushes them. It never exits the
/// process. `bench` counts allocations only if [`ALLOCATOR`] is the program's global allocator.
pub fn main(args: impl IntoIterator<Item = OsString>) -> u8 {
    match Command::try_parse_from(args) {
        Ok(command) => execute(command),
        // Help and the version come this way too.
        Err(usage) => {
            _ = usage.print().and_then(|()| std::io::stdout().flush());
            if usage.use_stderr() { 2 } else { 0 }
        }
    }
}

fn execute(command: Command) -> u8 {
    let report = match command {
        Command::Run(run) => run.execute(),
        Command::Compare(compare) => compare.execute(),
        Command::Bench(bench) => bench.execute(),
        Command::Inspect(inspect) => inspect.execute(),
        Command::Convert(convert) => convert.execute(),
        Command::Extract(extract) => extract.execute(),
        Command::Completions { shell } => Ok(completions(shell)),
    };
    match report.and_then(|report| print(&report)) {
        Ok(()) => 0,
        Err(error) => {
            tell(format_args!("error: {error}"));
            1
        }
    }
}

fn print(report: &str) -> nervure::Result<()> {
    let mut output = std::io::stdout().lock();
    match output.write_all(report.as_bytes()).and_then(|()| output.flush()) {
        // A reader such as `head` may stop early.
        Err(cause) if cause.kind() != ErrorKind::BrokenPipe => refuse!("can't print: {cause}"),
        _ => Ok(()),
    }
}

fn completions(shell: clap_complete::Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "nervure", &mut script);
    String::from_utf8_lossy(&script).into()
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|given| given.eq_ignore_ascii_case(extension))
}

/// Prints a line on standard error. If that is closed or full, there is nobody to tell.
fn tell(line: impl std::fmt::Display) {
    _ = writeln!(std::io::stderr(), "{line}");
}
