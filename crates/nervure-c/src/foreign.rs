//! The caller's pointers, checked as far as they can be.

use std::ffi::{CStr, CString, c_char};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::NonNull;

use crate::status::{Outcome, invalid};

/// Checks the pointer that the caller gave for a result.
pub fn target<T>(result: Option<&mut MaybeUninit<T>>) -> Outcome<&mut MaybeUninit<T>> {
    result.ok_or_else(|| invalid("the pointer for the result is null"))
}

/// Writes a result that needs no freeing if the pointer is null.
pub fn put<T>(result: Option<&mut MaybeUninit<T>>, value: T) -> Outcome {
    target(result).map(|result| _ = result.write(value))
}

/// Checks that `count` items could be at an address. With none, any address will do.
pub fn array<T>(what: &str, start: *const T, count: usize) -> Outcome<*mut [T]> {
    let bytes = count.checked_mul(size_of::<T>()).and_then(|bytes| isize::try_from(bytes).ok());
    let start = match bytes.and_then(|bytes| start.addr().checked_add_signed(bytes)) {
        _ if count == 0 => NonNull::dangling().as_ptr(),
        _ if start.is_null() => return Err(invalid(format_args!("the pointer to {what} is null"))),
        Some(_) if start.is_aligned() => start.cast_mut(),
        Some(_) => return Err(invalid(format_args!("the pointer to {what} isn't aligned"))),
        None => return Err(invalid(format_args!("{count} is too many for {what}"))),
    };
    Ok(std::ptr::slice_from_raw_parts_mut(start, count))
}

/// # Safety
///
/// `count` items must be readable at `start`, unless that is null, and stay unchanged for `'a`.
pub unsafe fn slice<'a, T>(what: &str, start: *const T, count: usize) -> Outcome<&'a [T]> {
    // SAFETY: `array` checks the address and the size, and the caller vouches for the rest.
    Ok(unsafe { &*array(what, start, count)? })
}

/// # Safety
///
/// As for [`slice`], and nothing else may reach the items for `'a`.
pub unsafe fn slice_mut<'a, T>(what: &str, start: *mut T, count: usize) -> Outcome<&'a mut [T]> {
    // SAFETY: `array` checks the address and the size, and the caller vouches for the rest.
    Ok(unsafe { &mut *array(what, start, count)? })
}

/// # Safety
///
/// Unless `start` is null, it must lead to a zero through bytes that stay unchanged for `'a`.
pub unsafe fn text<'a>(what: &str, start: *const c_char) -> Outcome<&'a str> {
    array(what, start, 1)?;
    // SAFETY: it isn't null, and the caller vouches for the rest.
    let text = unsafe { CStr::from_ptr(start) };
    text.to_str().map_err(|_| invalid(format_args!("{what} isn't UTF-8")))
}

/// Converts text for C. A zero would end it early, so that becomes U+FFFD.
pub fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', "\u{fffd}")).unwrap_or_default()
}

/// The addresses of some bytes.
pub fn span<T>(start: *const T, bytes: usize) -> Range<usize> {
    start.addr()..start.addr().saturating_add(bytes)
}

pub fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}
