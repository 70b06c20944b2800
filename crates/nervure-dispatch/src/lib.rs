//! Finds the plans for a run's inputs, and has them compiled the first time. It knows nothing of file formats.
//!
//! A [`Dispatcher`] keeps a model's simplified graph, and a cache with a [`Specialisation`] of it for each
//! signature that it has met. That holds [`Plans`], or a [`Script`] if shapes or branches depend on data.

mod dispatcher;

/// Which inputs one specialisation serves.
mod signature {
    pub mod example;
    pub mod input_view;
    pub mod open_sizes;
    pub mod port;
    pub mod row_candidates;
    pub mod size_source;
    pub mod symbols;
}

/// Compiling plans, and resizing them.
mod planning {
    pub mod compiler;
    pub mod plans;
    pub mod price;
    pub mod unit;
}

pub use dispatcher::Dispatcher;
pub use dispatcher::script::{Action, Script, Source, Subgraphs, Task};
pub use dispatcher::specialisation::{Form, Specialisation};
pub use planning::plans::{Plans, SizedPlans};
pub use signature::example::Example;
pub use signature::input_view::InputView;
pub use signature::open_sizes::{Fit, OpenSizes, SizeValues};
pub use signature::port::PortSignature;
pub use signature::size_source::{InputPart, Pinned, SizeSource};
