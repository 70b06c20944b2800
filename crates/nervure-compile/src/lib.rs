//! Turns a graph into plans. It knows nothing of file formats.
//!
//! [`pipeline`] lists the passes and runs them as systems. A [`Dispatcher`] keeps a model's
//! simplified graph, and makes a [`Specialisation`] of it for each signature that it meets.

mod dispatcher;
mod job;
mod passes;
mod pattern;
pub mod pipeline;
mod refusal;
mod specialisation;
mod target;

pub use dispatcher::Dispatcher;
pub use job::{Job, Settings, Tile};
pub use passes::memory::{Lifetime, assign_offsets};
pub use passes::{infer, infer_downstream};
pub use pattern::{Given, Pattern};
pub use refusal::ensure_supported;
pub use specialisation::Specialisation;
pub use target::{Target, TargetContext, TypingContext};
