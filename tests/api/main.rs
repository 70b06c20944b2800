//! The public API, as its users meet it.

mod any_batch;
mod bad_files;
mod building;
mod control_flow;
mod defaults;
mod deferred;
mod dispatch;
mod draws;
mod errors;
mod executor;
mod float_mode;
mod layers;
mod manual;
mod modules;
mod ports;
mod remap;
mod saving;
mod snapshots;
mod subnormals;
mod systems;
