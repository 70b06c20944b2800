//! Nervure for C, C++, C# and web pages: a static and a shared library, and `include/nervure.h`.
//!
//! The header is made from this source, and its opening lines say what every function may assume of
//! its caller. Those are the conditions of each `unsafe` function here.

// Every module is a boundary with foreign memory, which `foreign` turns into references.
#![allow(unsafe_code)]

mod agent;
mod budget;
mod crowd;
mod foreign;
/// cbindgen:ignore
mod growing;
mod handles;
mod jobs;
mod model;
mod options;
mod port;
mod run;
mod session;
mod state;
mod status;
mod tensor;
#[cfg(test)]
mod tests;
/// cbindgen:ignore
#[cfg(target_family = "wasm")]
mod web;
mod wiring;
