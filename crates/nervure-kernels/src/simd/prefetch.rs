//! Hints that bring memory into a cache. They read nothing, so any address will do.

#![allow(unsafe_code)]

/// Starts bringing a line into the cache of this level, 1 or 2.
#[inline(always)]
pub fn prefetch<const LEVEL: u8, T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
        match LEVEL {
            1 => _mm_prefetch::<_MM_HINT_T0>(address.cast()),
            _ => _mm_prefetch::<_MM_HINT_T1>(address.cast()),
        }
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: it is a hint, which changes nothing.
    unsafe {
        std::arch::asm!("prfm pldl{level}keep, [{}]", in(reg) address, level = const LEVEL, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

/// Starts bringing a whole slice into the L2 cache.
pub fn prefetch_all(values: &[f32]) {
    values.iter().step_by(16).for_each(|value| prefetch::<2, _>(value));
}
