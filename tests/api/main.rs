//! The public API, as its users meet it.

mod any_batch;
mod bad_files;
mod building;
mod control_flow;
mod defaults;
mod deferred;
mod dispatch;
mod draws;
mod executor;
mod float_mode;
mod layers;
mod manual;
mod ports;
mod remap;
mod saving;
mod snapshots;
