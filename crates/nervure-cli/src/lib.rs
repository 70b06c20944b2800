//! The `nervure` command, and the tools behind it.
//!
//! | To learn | Use |
//! |---|---|
//! | What a model computes on the way to its outputs | [`Probe`] |
//! | Where it departs from a trainer's arrays, another model or other options | [`Comparison`] |
//! | Where a run's time goes | [`Profile`] and [`Trace`] |
//! | What it looks like | [`Drawing`] |
//!
//! None of them prints or writes a file. [`main`] is the whole command, for a program that offers it.
//!
//! ```
//! use nervure::{Options, TensorView};
//! use nervure_cli::{Comparison, Probe, Tensors};
//!
//! # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))?;
//! let graph = Options::new().read("assets/cartpole.onnx")?;
//! let plain = Probe::new(graph.clone(), Options::new().optimize(false))?;
//! let fast = Probe::new(graph, Options::new())?;
//!
//! let inputs = [("observation", TensorView::new(&[1, 4], &[0.0f32, 0.0, 0.1, 0.5])?)];
//! let comparison = Comparison::with_model(&fast, &plain, &inputs, &Tensors::All, Some(1e-5))?;
//! println!("{comparison}");
//! comparison.check()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

/// Returns an error in what the user gave, with a formatted message.
macro_rules! refuse { ($($message:tt)+) => { return Err(crate::invalid(format_args!($($message)+))) }; }

mod command;
mod comparison;
mod dependence;
mod drawing;
mod elements;
mod facts;
mod names;
mod probe;
mod profile;
mod text;
mod trace;

pub use crate::command::{ALLOCATOR, Allocator, main};
pub use crate::comparison::{ComparedTensor, Comparison, Difference, Outlier, SkippedKey};
pub use crate::drawing::Drawing;
pub use crate::probe::{Probe, Tensors};
pub use crate::profile::{KindProfile, Profile};
pub use crate::trace::Trace;

/// An error in what the user gave.
fn invalid(message: impl std::fmt::Display) -> nervure::Error {
    nervure::Error::new(nervure::ErrorKind::InvalidInput, message)
}
