//! Memory that is read at random.

#![allow(unsafe_code)]

/// `len` copies of `value`, on huge pages where Linux gives them: with small ones, nearly every
/// read of a large table would also miss the TLB.
pub fn filled<T: Copy>(value: T, len: usize) -> Vec<T> {
    let mut table = Vec::with_capacity(len);
    #[cfg(target_os = "linux")]
    {
        const HUGE_PAGE: usize = 2 << 20;
        let room = table.spare_capacity_mut();
        let start = room.as_mut_ptr().cast::<u8>();
        let skipped = start.addr().wrapping_neg() % HUGE_PAGE;
        let bytes = size_of_val(room).saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
        if bytes > 0 {
            // SAFETY: the pages are within the vector, and this advice changes none of their bytes.
            unsafe { libc::madvise(start.add(skipped).cast(), bytes, libc::MADV_HUGEPAGE) };
        }
    }
    table.resize(len, value);
    table
}
