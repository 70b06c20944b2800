//! The `nervure` command.

use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: nervure_cli::Allocator = nervure_cli::ALLOCATOR;

fn main() -> ExitCode {
    nervure_cli::main(std::env::args_os()).into()
}
