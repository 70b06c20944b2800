//! Errors for a language with no exceptions.

use std::collections::VecDeque;
use std::fmt::Display;

use godot::prelude::*;
use nervure::{Error, ErrorKind, Result};

pub fn invalid(message: impl Display) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}

/// How many different errors an object remembers having logged.
const REMEMBERED: usize = 8;

/// The last error of one object's methods.
#[derive(Default)]
pub struct LastError {
    last: Option<Error>,
    logged: VecDeque<Error>,
}

impl LastError {
    /// Notes how a call ended. An error isn't logged again, so a fault in every frame doesn't flood
    /// the log.
    pub fn note<T>(&mut self, result: Result<T>) -> Option<T> {
        self.last = result.as_ref().err().cloned();
        if let Some(error) = self.last.as_ref().filter(|error| !self.logged.contains(error)) {
            log(error);
            self.logged.truncate(REMEMBERED - 1);
            self.logged.push_front(error.clone());
        }
        result.ok()
    }

    pub fn message(&self) -> GString {
        message(self.last.as_ref())
    }
}

pub fn log(error: &Error) {
    godot_error!("Nervure: {error}");
}

/// It is empty if there is no error.
pub fn message(error: Option<&Error>) -> GString {
    error.map(|error| GString::from(&error.to_string())).unwrap_or_default()
}
