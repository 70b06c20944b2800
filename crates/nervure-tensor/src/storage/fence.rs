//! Tells AddressSanitizer where a buffer ends. It would otherwise allow all of the last cache line,
//! and any room that is kept for later.

#![allow(unsafe_code)]

use super::AlignedBytes;

unsafe extern "C" {
    fn __asan_poison_memory_region(start: *const u8, len: usize);
    fn __asan_unpoison_memory_region(start: *const u8, len: usize);
}

impl AlignedBytes {
    /// Forbids every byte before the start or past the length.
    pub(super) fn fence(&self) {
        self.unfence();
        let spare = &bytemuck::cast_slice::<_, u8>(&self.words)[self.start + self.len..];
        // SAFETY: the bytes are this buffer's, and only the sanitizer's record of them changes.
        unsafe {
            __asan_poison_memory_region(self.words.as_ptr().cast(), self.start);
            __asan_poison_memory_region(spare.as_ptr(), spare.len());
        }
    }

    /// Allows every byte, so that the words can be copied.
    pub(super) fn unfence(&self) {
        let all = bytemuck::cast_slice::<_, u8>(&self.words);
        // SAFETY: as for `fence`.
        unsafe { __asan_unpoison_memory_region(all.as_ptr(), all.len()) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    unsafe extern "C" {
        safe fn __asan_address_is_poisoned(address: *const u8) -> i32;
    }

    fn allowed(bytes: &AlignedBytes) -> usize {
        let is_allowed = |at| __asan_address_is_poisoned(bytes.as_ptr().wrapping_add(at)) == 0;
        // An empty clone has no memory, so there is nothing to ask about.
        (0..size_of_val(&*bytes.words)).take_while(|&at| is_allowed(at)).count()
    }

    #[test]
    fn the_sanitizer_allows_exactly_the_length() {
        let mut bytes = AlignedBytes::default();
        for len in [1, 64, 100, 3, 0, 1001] {
            bytes.resize(len).unwrap();
            assert_eq!((allowed(&bytes), allowed(&bytes.clone())), (len, len));
            bytes.reserve(2 * len).unwrap();
            assert_eq!(allowed(&bytes), len);
        }
    }
}
