//! Advice to the system about large buffers.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;

/// Asks for huge pages where Linux gives them, before any is touched. With small ones, a walk over
/// a large buffer keeps missing the TLB.
pub fn prefer_huge_pages<T>(room: &mut [MaybeUninit<T>]) {
    #[cfg(target_os = "linux")]
    {
        const HUGE_PAGE: usize = 2 << 20;
        let start = room.as_mut_ptr().cast::<u8>();
        let skipped = start.addr().wrapping_neg() % HUGE_PAGE;
        let bytes = size_of_val(room).saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
        if bytes > 0 {
            // SAFETY: the pages are within the slice, and this advice changes none of their bytes.
            unsafe { libc::madvise(start.add(skipped).cast(), bytes, libc::MADV_HUGEPAGE) };
        }
    }
    let _ = room;
}
