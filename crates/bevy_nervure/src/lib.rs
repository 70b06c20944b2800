//! Crowds of agents, steered by neural networks inside a frame budget, for Bevy.
//!
//! Add [`NervurePlugin`], spawn a [`CrowdModel`], and give each agent an [`Agent`] that names it.
//!
//! ```no_run
//! # use {bevy_app::prelude::*, bevy_asset::prelude::*, bevy_ecs::prelude::*};
//! use bevy_nervure::{Agent, CrowdModel, NervurePlugin, Wiring};
//!
//! #[derive(Component)]
//! struct Pole([f32; 4]);
//!
//! #[derive(Component)]
//! struct Push(i64);
//!
//! fn setup(mut commands: Commands, assets: Res<AssetServer>) {
//!     let wiring = Wiring::new()
//!         .read("observation", |pole: &Pole| &pole.0)
//!         .write("action", |push: &mut Push| &mut push.0);
//!     let crowd = commands.spawn(CrowdModel::new(assets.load("cartpole.onnx"), wiring)).id();
//!     commands.spawn((Agent::new(crowd, 0), Pole([0.0; 4]), Push(0)));
//! }
//!
//! # let default_plugins = (TaskPoolPlugin::default(), AssetPlugin::default());
//! App::new().add_plugins((default_plugins, NervurePlugin::default())).add_systems(Startup, setup).run();
//! ```
//!
//! The crowds themselves are [`nervure::ecs`], which needs no app.

mod asset;
mod crowd_model;
mod diagnostics;
mod plugin;
mod tasks;

pub use asset::{ModelAsset, ModelSettings};
pub use crowd_model::CrowdModel;
pub use nervure;
pub use nervure::ecs::{Agent, Budget, Cadence, Crowd, FrameNumber, Request, Wiring};
pub use plugin::{Inference, NervurePlugin};
pub use tasks::{ComputePool, in_background};
