//! The one error type.

use std::fmt::{self, Display};
use std::path::Path;

use crate::Escaped;

/// A result whose error is Nervure's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What sort of thing went wrong, for programs. The message is for people, and may be reworded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file couldn't be read or written.
    Io,
    /// The model is damaged or contradicts itself.
    InvalidModel,
    /// The model may be valid, but needs something that Nervure or this CPU lacks.
    Unsupported,
    /// A tensor, buffer or option given by the caller doesn't fit.
    InvalidInput,
    /// No input or output has that name, position or port.
    UnknownKey,
    /// The model is frozen and has no plan for these inputs.
    Unplanned,
    /// A stated limit was passed, or memory ran out.
    Limit,
}

/// A failure, with a message that names its cause and is safe to print to a terminal.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Box<(ErrorKind, String)>);

impl Error {
    /// Makes an error. Control characters in the message, which may quote a file, are escaped.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self(Box::new((kind, Escaped(&message.to_string()).to_string())))
    }

    /// An [`ErrorKind::Io`] error from reading `path`.
    #[doc(hidden)]
    pub fn reading(path: &Path, cause: std::io::Error) -> Self {
        Self::new(ErrorKind::Io, format_args!("can't read `{}`: {cause}", path.display()))
    }

    /// The sort of failure.
    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }

    /// Says where it happened: the message becomes `place: message`.
    #[must_use]
    pub fn context(self, place: impl Display) -> Self {
        Self::new(self.kind(), format_args!("{place}: {self}"))
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.1)
    }
}

// `main` and `unwrap` print with `Debug`, so it reads as a sentence too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {}

/// An error that has yet to be told its file.
pub fn io_error(cause: std::io::Error) -> Error {
    Error::new(ErrorKind::Io, cause)
}

/// Makes an [`Error`] from an [`ErrorKind`] variant and a format string.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format_args!($($message)+))
    };
}

/// Returns early with an [`error!`].
#[macro_export]
macro_rules! bail {
    ($($error:tt)+) => {
        return Err($crate::error!($($error)+))
    };
}

/// Returns early with an [`error!`] unless a condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        if !$condition {
            $crate::bail!($($error)+);
        }
    };
}
