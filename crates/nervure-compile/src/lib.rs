//! Turns a graph into plans. It knows nothing of file formats.
//!
//! [`pipeline`] lists the passes and runs them as systems. A [`Dispatcher`] keeps a model's
//! simplified graph, and makes a [`Specialisation`] of it for each signature that it meets: its
//! [`Plans`], or a [`Script`] if shapes or branches depend on data.

mod blueprint;
mod compiler;
mod dispatcher;
mod foresight;
mod growth;
mod job;
mod lengths;
mod margins;
mod nested;
mod passes;
mod pattern;
pub mod pipeline;
mod plans;
mod price;
mod refusal;
mod row_candidates;
mod schedule;
mod script;
mod specialisation;
mod target;

pub use dispatcher::Dispatcher;
pub use growth::counter_shape;
pub use job::{Job, Settings, Tile};
pub use margins::Margins;
pub use nested::{Routine, for_each_graph, truth};
pub use passes::memory::{Lifetime, assign_offsets};
pub use passes::{infer, infer_downstream};
pub use pattern::{Given, Pattern};
pub use plans::Plans;
pub use refusal::ensure_supported;
pub use script::{Action, Script, Source, Subgraphs, Task, Unplanned};
pub use specialisation::{Form, Specialisation};
pub use target::{Target, TargetContext, TypingContext};
