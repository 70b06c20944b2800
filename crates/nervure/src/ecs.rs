//! Models in a `bevy_ecs` world: crowds of agents, and runs that outlast a frame.
//!
//! A [`Crowd`] decides for every [`Agent`] that names it. Its [`Wiring`] says which of their components
//! are the model's inputs and outputs. A [`Request`] holds one run on plain tensors, and a [`Speaker`] one
//! conversation with a language model. [`run_models`] serves them all until the frame's [`Budget`] is spent,
//! and goes on in the next.
//!
//! ```
//! use nervure::ecs::bevy_ecs::{self, prelude::*};
//! use nervure::ecs::{Agent, Crowd, Wiring, run_models};
//! # let model = nervure::Model::load(concat!(env!("CARGO_MANIFEST_DIR"), "/../../assets/cartpole.onnx"))?;
//!
//! #[derive(Component)]
//! struct Pole([f32; 4]);
//!
//! #[derive(Component)]
//! struct Push(i64);
//!
//! let mut world = World::new();
//! let wiring = Wiring::new()
//!     .read("observation", |pole: &Pole| &pole.0)
//!     .write("action", |push: &mut Push| &mut push.0);
//! let crowd = world.spawn(Crowd::new(&model, &wiring)?).id();
//! let cart = world.spawn((Agent::new(crowd, 0), Pole([0.0, 0.0, 0.1, 0.5]), Push(0))).id();
//! run_models(&mut world);
//! assert_eq!(world.get::<Push>(cart).unwrap().0, 1);
//! # Ok::<(), nervure::Error>(())
//! ```

mod access;
mod agent;
mod budget;
mod crowd;
mod directory;
mod enrolment;
mod executor;
mod field;
mod fingerprint;
mod job;
mod link;
mod memory;
mod policy;
mod queue;
mod request;
mod server;
mod speaker;
mod state_layout;
mod turns;
mod wiring;

pub use agent::{Agent, Cadence};
pub use bevy_ecs;
pub use budget::{Budget, RenderedFrame};
pub use crowd::{Crowd, CrowdStatus, Report};
pub use executor::{FrameNumber, run_models};
pub use field::Field;
pub use job::Job;
pub use request::Request;
pub use speaker::{Decoder, Speaker};
pub use wiring::Wiring;
