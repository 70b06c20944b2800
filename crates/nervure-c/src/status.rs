//! Errors as status codes and messages, and the guard that keeps panics from unwinding into C.

use std::any::Any;
use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use nervure::{Error, ErrorKind};

use crate::foreign::c_text;

/// How a call went. Later releases may add failures.
pub type NervureStatus = i32;

/// It worked.
pub const NERVURE_OK: NervureStatus = 0;
/// A file couldn't be read.
pub const NERVURE_IO: NervureStatus = 1;
/// The model is damaged or contradicts itself.
pub const NERVURE_INVALID_MODEL: NervureStatus = 2;
/// The model may be valid, but needs something that Nervure or this CPU lacks.
pub const NERVURE_UNSUPPORTED: NervureStatus = 3;
/// An argument doesn't fit.
pub const NERVURE_INVALID_INPUT: NervureStatus = 4;
/// No input or output has that name or position.
pub const NERVURE_UNKNOWN_KEY: NervureStatus = 5;
/// The model is frozen and has no plan for these inputs.
pub const NERVURE_UNPLANNED: NervureStatus = 6;
/// A stated limit was passed, or memory ran out.
pub const NERVURE_LIMIT: NervureStatus = 7;
/// The handle was destroyed, or never made.
pub const NERVURE_STALE: NervureStatus = 8;
/// Another thread is using the handle.
pub const NERVURE_BUSY: NervureStatus = 9;
/// A bug in Nervure. A session or a crowd that met it can only be destroyed.
pub const NERVURE_INTERNAL: NervureStatus = 10;

pub type Outcome<T = ()> = Result<T, Failure>;

#[derive(Debug)]
pub struct Failure {
    pub status: NervureStatus,
    message: String,
}

impl Failure {
    #[cold]
    pub fn new(status: NervureStatus, message: impl Display) -> Self {
        Self { status, message: message.to_string() }
    }

    fn of_panic(payload: Box<dyn Any + Send>) -> Self {
        let owned = payload.downcast_ref::<String>().map(String::as_str);
        let cause = owned.or(payload.downcast_ref().copied()).unwrap_or("a panic");
        Self::new(NERVURE_INTERNAL, format_args!("a bug in Nervure: {cause}"))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Io => NERVURE_IO,
            ErrorKind::InvalidModel => NERVURE_INVALID_MODEL,
            ErrorKind::Unsupported => NERVURE_UNSUPPORTED,
            ErrorKind::UnknownKey => NERVURE_UNKNOWN_KEY,
            ErrorKind::Unplanned => NERVURE_UNPLANNED,
            ErrorKind::Limit => NERVURE_LIMIT,
            _ => NERVURE_INVALID_INPUT,
        };
        Self::new(status, error)
    }
}

pub fn invalid(message: impl Display) -> Failure {
    Error::new(ErrorKind::InvalidInput, message).into()
}

thread_local! {
    static MESSAGE: RefCell<CString> = RefCell::default();
}

/// Runs the body of an API call, and turns its error or panic into a status.
#[inline]
pub fn guard(work: impl FnOnce() -> Outcome) -> NervureStatus {
    // A panic poisons the handle that it was changing, so nothing half done is seen again.
    match catch_unwind(AssertUnwindSafe(work)).map_err(Failure::of_panic).flatten() {
        Ok(()) => NERVURE_OK,
        Err(Failure { status, message }) => {
            // A thread that is ending may have dropped it already.
            _ = MESSAGE.try_with(|last| last.replace(c_text(&message)));
            status
        }
    }
}

/// Why this thread's last failed call failed. The text lasts until another call fails.
#[unsafe(no_mangle)]
pub extern "C" fn nervure_error_message() -> *const c_char {
    MESSAGE.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// The library's version, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn nervure_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
