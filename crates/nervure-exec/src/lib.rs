//! Runs compiled plans. It knows nothing of graphs, file formats or Bevy.
//!
//! An [`OpenPlan`] is a flat list of steps over symbolic [`Size`]s. Resizing makes a [`Plan`] of it, whose
//! steps have loop bounds, strides and addresses in one arena.
//! A [`Program`] holds the plans that serve one
//! signature: one for each size of row tile, or a single one if rows depend on each other. A
//! [`Runner`] holds the memory and the cursor of one run, and can stop after any step, or after any
//! cell of a large step's [`Grid`].

mod bindings;
mod control;
pub mod draft;
mod grid;
mod io;
mod kernel;
mod lane;
mod memory;
mod open_plan;
mod plan;
mod pool;
mod program;
mod runner;
mod size;
mod step;
mod streams;
mod team;

pub use bindings::{Bindings, Bound};
pub use control::Control;
pub use grid::Grid;
pub use io::Io;
pub use kernel::{Geometry, Kernel, Needs, Shapes, Work, kernel};
pub use memory::{Lifetime, assign_offsets};
pub use open_plan::OpenPlan;
pub use plan::{Plan, Price};
pub use pool::{Parallel, Pool};
pub use program::{PortLayout, Program, Tiles, rung};
pub use runner::{Advanced, Context, Runner};
pub use size::{
    Guard, GuardKind, Pin, Scope, Size, SizeList, SizeProgram, SizeProgramBuilder, Slot,
};
pub use step::{Operand, Place, Step};
pub use streams::{Randomness, Stream};
