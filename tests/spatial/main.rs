//! The operators on signals and images against plain references, on every instruction set.

mod cells;
mod conv;
mod geometry;
mod grid;
mod harness;
mod hostile;
mod late_lists;
mod network;
mod pad;
mod pool;
mod resize;
#[allow(dead_code)]
#[path = "../kernels/support.rs"]
mod support;
mod winograd;
