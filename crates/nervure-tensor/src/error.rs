//! The one error type.

use std::fmt::{self, Display};
use std::path::Path;
use std::sync::Arc;

use crate::{Escaped, NodeLabel, PortLabel};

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
///
/// A program can ask for its [kind](Self::kind), its [node](Self::node), its [port](Self::port) and its
/// [source](std::error::Error::source). The message says all of those, and errors with the same kind and
/// message are equal.
#[derive(Clone)]
pub struct Error(Box<Parts>);

#[derive(Clone)]
struct Parts {
    kind: ErrorKind,
    message: String,
    node: Option<NodeLabel>,
    port: Option<PortLabel>,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    /// Makes an error. Control characters in the message, which may quote a file, are escaped.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self::from_arguments(kind, format_args!("{message}"))
    }

    // Thousands of places make an error, so they share one copy of the code.
    #[cold]
    #[inline(never)]
    fn from_arguments(kind: ErrorKind, message: fmt::Arguments<'_>) -> Self {
        let message = Escaped(&message.to_string()).to_string();
        Self(Box::new(Parts { kind, message, node: None, port: None, source: None }))
    }

    /// Makes an error that has another as its message and its source.
    pub fn from_source(
        kind: ErrorKind,
        source: impl Into<Box<dyn std::error::Error + Send + Sync>>,
    ) -> Self {
        let source = source.into();
        let mut error = Self::new(kind, &source);
        error.0.source = Some(source.into());
        error
    }

    /// An [`ErrorKind::Io`] error from reading `path`.
    #[doc(hidden)]
    pub fn reading(path: &Path, cause: std::io::Error) -> Self {
        opening_error(path, cause).context(format_args!("can't read `{}`", path.display()))
    }

    /// The sort of failure.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The node at fault, if one is. Within a subgraph, it is the innermost one.
    pub fn node(&self) -> Option<&NodeLabel> {
        self.0.node.as_ref()
    }

    /// The input or the output at fault, if one is.
    pub fn port(&self) -> Option<&PortLabel> {
        self.0.port.as_ref()
    }

    /// Says where it happened: the message becomes `place: message`.
    #[must_use]
    pub fn context(mut self, place: impl Display) -> Self {
        self.0.message = Self::new(self.kind(), format_args!("{place}: {self}")).0.message;
        self
    }

    /// As [`Self::context`], where the place is a node.
    #[must_use]
    pub fn at(self, node: &NodeLabel) -> Self {
        self.context(node).with_node(node)
    }

    /// Records a node that the message names already.
    #[doc(hidden)]
    pub fn with_node(mut self, node: &NodeLabel) -> Self {
        if !node.file_nodes().is_empty() || !node.ids().is_empty() {
            self.0.node.get_or_insert_with(|| node.clone());
        }
        self
    }

    /// Records a port that the message names already.
    #[doc(hidden)]
    pub fn with_port(mut self, is_input: bool, position: usize, name: Option<&Arc<str>>) -> Self {
        self.0.port = Some(PortLabel { is_input, position, name: name.cloned() });
        self
    }

    /// The same failure, as one of another sort.
    #[doc(hidden)]
    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }
}

impl PartialEq for Error {
    fn eq(&self, other: &Self) -> bool {
        self.kind() == other.kind() && self.0.message == other.0.message
    }
}

impl Eq for Error {}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

// `main` and `unwrap` print with `Debug`, so it reads as a sentence too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}

/// An error that has yet to be told its file.
pub fn io_error(cause: std::io::Error) -> Error {
    Error::from_source(ErrorKind::Io, cause)
}

/// As [`io_error`], for a failure to open `path`. Of a folder, Windows says only that access is denied.
pub fn opening_error(path: &Path, cause: std::io::Error) -> Error {
    let is_folder = cfg!(windows) && path.is_dir();
    io_error(if is_folder { std::io::ErrorKind::IsADirectory.into() } else { cause })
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
