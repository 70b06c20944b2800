//! The pool and the barrier.

#[cfg(not(target_family = "wasm"))]
mod interleavings;
mod pool;
