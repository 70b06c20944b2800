//! The passes that turn a graph into a plan. They know nothing of file formats, runs or caches.
//!
//! [`pipeline`] lists them, and runs them on the graph's own world. A pass that only adds facts, such as
//! types, is an ordinary system. A pass that rewrites has the graph to itself.

mod job;
mod passes;
mod phase;
pub mod pipeline;
mod target;

/// Questions about a graph, which change nothing.
mod analysis {
    pub mod binding_time;
    pub mod nested;
    pub mod support;
}

pub use analysis::binding_time::{BindingTime, BindingTimes};
pub use analysis::nested::{Nested, NestedGraph, counter_shape, for_each_graph, read_condition};
pub use analysis::support::ensure_supported;
pub use job::{InputBinding, Job, ROWS, Settings, Tile};
pub use passes::infer::types::{infer, infer_downstream};
pub use passes::lower::plan::EmittedPlan;
pub use passes::materialise::constants::Materialised;
pub use passes::materialise::tables::TableLayout;
pub use passes::name_outputs::OutputNames;
pub use passes::specialise::pin::pin_unknown_sizes;
pub use phase::{AddedPass, Phase};
pub use target::{Target, TargetContext, TypingContext};
