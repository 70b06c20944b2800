//! Runs compiled plans. It knows nothing of graphs, file formats or Bevy.
//!
//! A [`Plan`] is a flat list of steps over one arena. A [`Program`] holds the plans that serve one
//! signature: one for each size of row tile, or a single one if rows depend on each other. A
//! [`Runner`] holds the memory and the cursor of one run, and can stop after any step, or after any
//! cell of a large step's [`Grid`].

mod bindings;
mod control;
mod grid;
mod io;
mod lane;
mod plan;
mod pool;
mod program;
mod runner;
mod step;
mod streams;
mod team;

pub use bindings::{Bindings, Bound};
pub use control::Control;
pub use grid::Grid;
pub use io::Io;
pub use plan::{Plan, Price};
pub use pool::{Parallel, Pool};
pub use program::{PortLayout, Program, Tiles};
pub use runner::{Advanced, Context, Runner};
pub use step::{Kernel, Live, Operand, Place, Step};
pub use streams::{Randomness, Stream};
