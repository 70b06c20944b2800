//! `nervure._native`, the private half of the Python package.
//!
//! It holds what must be quick, or must touch the engine. The public classes, with their docs, their
//! checks and their pickling, are in `python/nervure`, and `_native.pyi` there declares this module.

#![cfg(feature = "extension")]

mod array;
mod crowd;
mod error;
mod gil;
mod graph;
mod model;
mod session;
mod table;
mod tools;
mod value;

use pyo3::prelude::*;

/// With this, the wheel's `nervure bench` counts allocations as the plain command does.
#[global_allocator]
static ALLOCATOR: nervure_cli::Allocator = nervure_cli::ALLOCATOR;

#[pymodule]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        crowd::Crowd,
        graph::{Constant, Graph, OpId, TensorId},
        model::Model,
        session::{Session, SessionPool},
        table::RemapTable,
        tools::{Probe, draw},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Runs the `nervure` command, and returns its exit status.
    #[pyfunction]
    fn command(py: Python<'_>, arguments: Vec<OsString>) -> crate::error::Outcome<u8> {
        crate::gil::released(py, || Ok(nervure_cli::main(arguments)))
    }

    #[pyfunction]
    fn external_files(model: &[u8]) -> Vec<String> {
        nervure::Model::external_files(model)
    }
}
