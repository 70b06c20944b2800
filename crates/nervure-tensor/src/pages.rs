//! Advice to the system about large buffers.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;

#[cfg(target_os = "linux")]
const HUGE_PAGE: usize = 2 << 20;

/// Asks for huge pages where Linux gives them, before any is touched. With small ones, a walk over
/// a large buffer keeps missing the TLB.
pub fn prefer_huge_pages<T>(room: &mut [MaybeUninit<T>]) {
    #[cfg(target_os = "linux")]
    {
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

/// Asks Linux to move buffers that are already filled into huge pages, where they fill most of one. This
/// serves many buffers that are each too small for [`prefer_huge_pages`], and no address changes.
pub fn gather_into_huge_pages<'a>(buffers: impl Iterator<Item = &'a [u8]>) {
    #[cfg(target_os = "linux")]
    {
        // Kernels before 6.1 refuse this advice, and musl doesn't name it.
        const MADV_COLLAPSE: libc::c_int = 25;
        let mut filled = std::collections::BTreeMap::<_, usize>::new();
        for range in buffers.map(<[u8]>::as_ptr_range) {
            let (start, end) = (range.start.addr(), range.end.addr());
            for page in (start - start % HUGE_PAGE..end).step_by(HUGE_PAGE) {
                *filled.entry(range.start.with_addr(page)).or_default() +=
                    end.min(page + HUGE_PAGE) - start.max(page);
            }
        }
        for (page, _) in filled.into_iter().filter(|&(_, bytes)| 2 * bytes > HUGE_PAGE) {
            // SAFETY: this advice changes no byte, and is refused for memory that isn't mapped.
            unsafe { libc::madvise(page.cast_mut().cast(), HUGE_PAGE, MADV_COLLAPSE) };
        }
    }
    #[cfg(not(target_os = "linux"))]
    drop(buffers);
}
