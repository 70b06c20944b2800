//! What the pool and the barrier synchronise with. `tests/threads` compiles those two with loom's instead.

pub use std::hint::spin_loop;
pub use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
pub use std::thread;

/// How many times a waiting thread spins before it yields its core.
pub const SPINS: u32 = 2000;
