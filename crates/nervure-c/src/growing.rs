//! Structs that gain fields over time, and so are passed with their size.

use std::mem::MaybeUninit;

use crate::foreign::{array, slice};
use crate::status::{Failure, NERVURE_UNSUPPORTED, Outcome, invalid};

/// A struct whose later fields a caller may not know.
///
/// # Safety
///
/// It must be plain data, in which all zeros is valid. A new field goes at its end, leaves no padding
/// there, and must mean by zero what its absence meant.
pub unsafe trait Growing: Sized {
    /// What messages call it.
    const NAME: &str;
    /// The size of the fields that it has always had.
    const FIRST_BYTES: usize;
}

fn check_size<T: Growing>(bytes: usize) -> Outcome {
    if bytes < T::FIRST_BYTES || !bytes.is_multiple_of(align_of::<T>()) {
        return Err(invalid(format_args!("{bytes} isn't the size of {} in any header", T::NAME)));
    }
    Ok(())
}

/// Copies the caller's struct. Fields that it lacks are zero. It is refused if it sets a field that this
/// library lacks.
///
/// # Safety
///
/// `bytes` bytes must be readable at `start`, unless that is null.
pub unsafe fn read<T: Growing>(start: *const T, bytes: usize) -> Outcome<T> {
    check_size::<T>(bytes)?;
    array(T::NAME, start, 1)?;
    let (known, mut value) = (bytes.min(size_of::<T>()), MaybeUninit::<T>::zeroed());
    // SAFETY: passed on to the caller.
    let unknown = unsafe { slice(T::NAME, start.cast::<u8>().wrapping_add(known), bytes - known)? };
    if unknown.iter().any(|&byte| byte != 0) {
        let (name, version) = (T::NAME, env!("CARGO_PKG_VERSION"));
        let message =
            format!("{name} sets a field that is newer than this library, which is {version}");
        return Err(Failure::new(NERVURE_UNSUPPORTED, message));
    }
    // SAFETY: both have `known` bytes, and `Growing` promises that zeros are valid for the rest.
    unsafe {
        start.cast::<u8>().copy_to(value.as_mut_ptr().cast(), known);
        Ok(value.assume_init())
    }
}

/// The caller's room for a result.
pub struct Room<T> {
    start: *mut T,
    bytes: usize,
}

impl<T: Growing> Room<T> {
    /// # Safety
    ///
    /// `bytes` bytes must be writable at `start`, unless that is null, for as long as this lasts.
    pub unsafe fn new(start: *mut T, bytes: usize) -> Outcome<Self> {
        check_size::<T>(bytes)?;
        array(T::NAME, start, 1).and(array(T::NAME, start.cast::<u8>(), bytes))?;
        Ok(Self { start, bytes })
    }

    /// Writes the fields that the caller has. Those that this library lacks become zero.
    pub fn fill(self, value: T) {
        let (start, known) = (self.start.cast::<u8>(), self.bytes.min(size_of::<T>()));
        // SAFETY: the caller of `new` vouched for the room.
        unsafe {
            start.copy_from((&raw const value).cast(), known);
            start.add(known).write_bytes(0, self.bytes - known);
        }
    }
}
