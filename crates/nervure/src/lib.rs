//! A neural-network engine for games, simulations and control loops.
//!
//! ```
//! use nervure::{Model, TensorView};
//!
//! # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))?;
//! let model = Model::load("assets/cartpole.onnx")?;
//! let mut session = model.session();
//! let leaning_right = [0.0f32, 0.0, 0.1, 0.5];
//! let outputs = session.run(TensorView::new(&[1, 4], &leaning_right)?)?;
//! assert_eq!(outputs["action"].as_slice::<i64>()?, [1]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A [`Model`] holds weights and plans, and any number of threads can share it. A [`Session`] holds
//! the memory of one run at a time. [`Options`] changes how a model is loaded.
//!
//! Four promises hold for every model:
//!
//! - A warm run allocates nothing and takes no lock. See [`Session::reserve`].
//! - Results have the same bits on any instruction set and any number of threads.
//! - A run can pause for a frame budget. See [`ecs`].
//! - A model is run right, or refused with an [`Error`] that names the cause.
//!
//! Tools reach a model's entities through [`graph`].

mod buffer;
pub mod ecs;
mod engine;
#[cfg(all(target_feature = "simd128", feature = "fused-wasm", not(feature = "fast-wasm")))]
mod fused_wasm;
pub mod graph;
mod in_place;
mod inputs;
mod key;
mod model;
mod options;
mod outputs;
mod overrides;
mod port;
mod profile;
mod session;
mod signature;
mod state;
mod variables;

pub use buffer::OutputBuffer;
pub use inputs::{Input, Inputs};
pub use key::{AxisKey, Key};
pub use model::Model;
pub use nervure_exec::{Parallel, Stream};
pub use nervure_graph::{Dim, Quantisation};
pub use nervure_kernels::InstructionSet;
#[cfg(feature = "onnx")]
pub use nervure_onnx::Metadata;
pub use nervure_ops::remap::RemapTable;
#[cfg(feature = "npy")]
pub use nervure_tensor::npz;
pub use nervure_tensor::{
    DType, Element, Error, ErrorKind, NodeLabel, PortLabel, Result, Tensor, TensorView, Text, bf16,
    f16,
};
#[doc(hidden)]
pub use nervure_tensor::{Escaped, file_kind};
pub use options::Options;
pub use outputs::Outputs;
pub use port::Port;
pub use profile::{StepCall, StepProfile, Timeline};
pub use session::Session;
pub use signature::Signature;

/// Whether `Instant` works. In a web page it panics.
const HAS_CLOCK: bool = !cfg!(all(target_family = "wasm", target_os = "unknown"));
