//! Runs compiled plans. It knows nothing of graphs, file formats or Bevy.
//!
//! A [`Plan`] is a flat list of steps over one arena. A [`Program`] holds the plans that serve one
//! signature: one for each size of row tile, or a single one if rows depend on each other. A
//! [`Runner`] holds the memory and the cursor of one run, and can stop after any step.

mod bindings;
mod io;
mod lane;
mod plan;
mod pool;
mod program;
mod runner;
mod streams;

pub use bindings::{Bindings, Bound};
pub use io::Io;
pub use plan::{Kernel, Operand, Place, Plan, Step};
pub use pool::{Parallel, Pool};
pub use program::{PortLayout, Program, Tiles};
pub use runner::{Advanced, Context, Control, KeepGoing, Runner, Watcher};
pub use streams::{Randomness, Stream};
