//! Turns a graph into plans. It knows nothing of file formats.
//!
//! [`pipeline`] lists the passes and runs them as systems. A [`Dispatcher`] keeps a model's
//! simplified graph, and makes a [`Specialisation`] of it for each signature that it meets: its
//! [`Plans`], or a [`Script`] if shapes or branches depend on data.

mod blueprint;
mod compiler;
mod dispatcher;
mod example;
mod foresight;
mod job;
mod nested;
mod open_sizes;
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
mod symbols;
mod target;

pub use dispatcher::Dispatcher;
pub use example::Example;
pub use job::{InputBinding, Job, Settings, Tile};
pub use nested::{Routine, counter_shape, for_each_graph, truth};
pub use open_sizes::{Fit, Measured, OpenSizes};
pub use passes::{infer, infer_downstream};
pub use pattern::{InputView, PortSignature};
pub use plans::{Plans, SizedPlans};

pub use refusal::ensure_supported;
pub use script::{Action, Script, Source, Subgraphs, Task};
pub use specialisation::{Form, Specialisation};
pub use symbols::{Part, Pinned, Site};
pub use target::{Target, TargetContext, TypingContext};
