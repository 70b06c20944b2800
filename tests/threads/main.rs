//! The pool and the barrier.

// Loom's coroutines can't unwind under Wine, and what it finds is the same on any system.
#[cfg(not(any(target_family = "wasm", windows)))]
mod interleavings;
mod pool;
