//! Errors and panics, as Python's exceptions.

use std::error::Error as _;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use nervure::{Error, ErrorKind};
use pyo3::exceptions::{PyException, PyOSError};
use pyo3::prelude::*;

pub type Outcome<T = ()> = Result<T, Failure>;

/// What a call may fail with. Making one doesn't need the GIL.
pub enum Failure {
    Engine(Error),
    Python(PyErr),
    Panic(String),
}

/// An error in what the caller gave.
pub fn invalid(message: impl Display) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}

/// Calls the engine, and catches a panic. PyO3 would raise one that `except Exception` misses.
pub fn guarded<T>(work: impl FnOnce() -> nervure::Result<T>) -> Outcome<T> {
    let caught = catch_unwind(AssertUnwindSafe(work)).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        Failure::Panic(text.or(panic.downcast_ref().copied()).unwrap_or("a panic").into())
    });
    Ok(caught??)
}

/// The exception for an error of the engine.
pub fn exception<'py>(py: Python<'py>, error: &Error) -> PyResult<Bound<'py, PyAny>> {
    let source = error.source();
    let raised = source.and_then(|source| source.downcast_ref::<PyErr>());
    let mut cause = raised.map(|raised| raised.clone_ref(py).into_value(py).into_bound(py));
    if let Some(cause) = cause.take_if(|cause| !cause.is_instance_of::<PyException>()) {
        // A maker was interrupted, or called `exit`.
        return Ok(cause.into_any());
    }
    if let Some(io) = source.and_then(|source| source.downcast_ref::<std::io::Error>()) {
        let error = match io.raw_os_error().filter(|_| cfg!(unix)) {
            Some(number) => PyOSError::new_err((number, io.kind().to_string())),
            None => std::io::Error::from(io.kind()).into(),
        };
        cause = Some(error.into_value(py).into_bound(py));
    }
    let kind = format!("{:?}", error.kind());
    let node = error.node().map(ToString::to_string);
    let port = error.port().map(|port| (port.name.as_deref(), port.position));
    let message = error.to_string();
    let arguments = (kind, without_location(&message), node, port, cause);
    py.import("nervure._errors")?.call_method1("from_engine", arguments)
}

/// A builder's error starts with its caller's line, which is in this crate. A traceback says more.
fn without_location(message: &str) -> &str {
    let folder = file!().trim_end_matches("error.rs");
    let located = message.split_once(": ").filter(|(place, _)| place.starts_with(folder));
    located.map_or(message, |(_, rest)| rest)
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Engine(error)
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self::Python(error)
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        Python::attach(|py| {
            let made = match failure {
                Failure::Python(error) => return error,
                Failure::Engine(error) => exception(py, &error),
                Failure::Panic(message) => py.import("nervure._errors").and_then(|errors| {
                    errors.call_method1("InternalError", (format!("a bug in Nervure: {message}"),))
                }),
            };
            made.map_or_else(|error| error, PyErr::from_value)
        })
    }
}
