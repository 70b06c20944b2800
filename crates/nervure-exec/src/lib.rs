//! Builds plans and runs them. It knows nothing of graphs, kernels, file formats or Bevy.
//!
//! A [`PlanBuilder`] gathers steps over symbolic [`Size`]s, and gives an [`OpenPlan`]. Resizing makes a
//! [`Plan`] of that, whose steps have loop bounds, strides and addresses in one arena. A [`Program`] holds
//! the plans that serve one signature: one for each size of row tile, or a single one if rows depend on
//! each other. A [`Runner`] holds the memory and the cursor of one run. It can stop after any step, or
//! after any chunk of a large step's [`Partition`].

mod builder;
mod size;

mod plan {
    pub mod kernel;
    pub mod memory;
    pub mod open;
    pub mod partition;
    pub mod program;
    pub mod sized;
    pub mod spec;
    pub mod step;
}

mod run {
    pub mod barrier;
    pub mod bindings;
    pub mod control;
    pub mod io;
    pub mod lockstep;
    pub mod pool;
    pub mod runner;
    pub mod spread;
    pub mod streams;
    mod sync;
    pub mod worker;
}

pub use builder::{AsSizes, CopyKernel, InPlaceState, PlanBuilder, Sizes, View};
pub use plan::kernel::{Geometry, Kernel, Needs, Shapes, Work, kernel};
pub use plan::memory::{Lifetime, assign_offsets};
pub use plan::open::OpenPlan;
pub use plan::partition::Partition;
pub use plan::program::{PortLayout, Program, Tiles, tile_index};
pub use plan::sized::{Plan, Price};
pub use plan::spec::StepSpec;
pub use plan::step::{Operand, Place, Step};
pub use run::bindings::{Bindings, Bound};
pub use run::control::Control;
pub use run::io::Io;
pub use run::lockstep::{BoundRun, MAX_IN_LOCKSTEP, advance_in_lockstep};
pub use run::pool::{Parallel, Pool};
pub use run::runner::{Advanced, Context, Runner};
pub use run::streams::{Randomness, Stream};
pub use size::{
    Guard, GuardKind, Pin, Scope, Size, SizeList, SizeProgram, SizeProgramBuilder, Slot,
};
