//! The floating-point control register.
//!
//! Game engines often flush subnormal numbers to zero, which would change our bits.

#![allow(unsafe_code)]

/// Runs `work` with round-to-nearest and subnormals kept, then puts the caller's mode back.
#[inline]
pub fn in_default_float_mode<T>(work: impl FnOnce() -> T) -> T {
    struct Restore(register::Word);

    impl Drop for Restore {
        fn drop(&mut self) {
            register::write(self.0);
        }
    }

    // A call boundary keeps the arithmetic from being moved across the writes.
    #[inline(never)]
    fn call<T>(work: impl FnOnce() -> T) -> T {
        work()
    }

    let theirs = register::read();
    let _restore = (theirs & register::CONTROLS != register::DEFAULT).then(|| {
        register::write(theirs & !register::CONTROLS | register::DEFAULT);
        Restore(theirs)
    });
    call(work)
}

#[cfg(target_arch = "x86_64")]
mod register {
    use std::arch::asm;

    pub type Word = u32;
    /// Denormals-are-zero, the exception masks, rounding and flush-to-zero in MXCSR.
    pub const CONTROLS: Word = 0xffc0;
    pub const DEFAULT: Word = 0x1f80;

    #[inline]
    pub fn read() -> Word {
        let mut word = 0;
        // SAFETY: it writes four bytes to a local of that size.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut word, options(nostack, preserves_flags)) };
        word
    }

    pub fn write(word: Word) {
        // SAFETY: callers pass the default mode or one that `read` gave, so no reserved bit is set.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const word, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod register {
    use std::arch::asm;

    pub type Word = u64;
    /// Flush-to-zero, rounding, default NaN, alternative handling and the traps in FPCR.
    pub const CONTROLS: Word = 0x07c8_9f07;
    pub const DEFAULT: Word = 0;

    #[inline]
    pub fn read() -> Word {
        let word;
        // SAFETY: reading FPCR has no effect.
        unsafe { asm!("mrs {}, fpcr", out(reg) word, options(nomem, nostack, preserves_flags)) };
        word
    }

    pub fn write(word: Word) {
        // SAFETY: callers pass the default mode or one that `read` gave, so no reserved bit is set.
        unsafe { asm!("msr fpcr, {}", in(reg) word, options(nostack)) };
    }
}

/// WebAssembly has no such register, and other targets are taken to leave theirs alone.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod register {
    pub type Word = u32;
    pub const CONTROLS: Word = 1;
    pub const DEFAULT: Word = 0;

    pub fn read() -> Word {
        DEFAULT
    }

    pub fn write(_: Word) {}
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use std::hint::black_box;

    use super::*;

    #[test]
    fn flush_to_zero_is_lifted_and_restored() {
        #[inline(never)]
        fn subnormal_bits() -> u32 {
            black_box(black_box(f32::MIN_POSITIVE) * black_box(0.5)).to_bits()
        }
        register::write(register::DEFAULT | 0x8040);
        let seen = [subnormal_bits(), in_default_float_mode(subnormal_bits), subnormal_bits()];
        register::write(register::DEFAULT);
        assert_eq!(seen, [0, 0x0040_0000, 0]);
    }
}
