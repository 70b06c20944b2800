//! The `nervure` command.

/// Returns an error in what the user gave, with a formatted message.
macro_rules! refuse { ($($message:tt)+) => { return Err(crate::invalid(format_args!($($message)+))) }; }

mod bench;
mod convert;
mod destination;
mod elements;
mod expect;
mod feed;
mod inspect;
mod profile;
mod progress;
mod run;
mod selection;
mod setup;
mod sizes;
mod source;
mod stream;
mod table;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

/// Runs, times, inspects and converts neural networks.
///
/// The exit status is 0 on success, 1 for a bad model or input, and 2 for bad usage.
#[derive(Parser)]
#[command(name = "nervure", version)]
enum Command {
    /// Run a model once, and summarise its outputs
    Run(run::Run),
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

fn main() -> ExitCode {
    let report = match Command::parse() {
        Command::Run(run) => run.execute(),
        Command::Bench(bench) => bench.execute(),
        Command::Inspect(inspect) => inspect.execute(),
        Command::Convert(convert) => convert.execute(),
        Command::Extract(extract) => extract.execute(),
        Command::Completions { shell } => Ok(completions(shell)),
    };
    let cause = match report.map(|report| std::io::stdout().write_all(report.as_bytes())) {
        Err(error) => error.to_string(),
        // A reader such as `head` may stop early.
        Ok(Err(cause)) if cause.kind() != ErrorKind::BrokenPipe => format!("can't print: {cause}"),
        Ok(_) => return ExitCode::SUCCESS,
    };
    tell(format_args!("error: {cause}"));
    ExitCode::FAILURE
}

fn completions(shell: clap_complete::Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "nervure", &mut script);
    String::from_utf8_lossy(&script).into()
}

/// A port's name, or its position if it has none.
fn port_name(port: &nervure::Port) -> String {
    port.name().map_or(port.position().to_string(), str::to_owned)
}

/// Joins items with commas.
fn join(items: impl IntoIterator<Item = impl ToString>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}

/// An error in what the user gave.
fn invalid(message: impl std::fmt::Display) -> nervure::Error {
    nervure::Error::new(nervure::ErrorKind::InvalidInput, message)
}

/// Prints a line on standard error. If that is closed or full, there is nobody to tell.
fn tell(line: impl std::fmt::Display) {
    _ = writeln!(std::io::stderr(), "{line}");
}
