//! Reads TFLite files into graphs. It knows nothing of kernels, and reaches operators only through a
//! registry.
//!
//! A file is first decoded and checked as a whole. Then each of its operators is translated into
//! operators from the registry, which have ONNX's names and meanings.

mod buffers;
mod builtins;
mod file;
mod flatbuffer;
mod flexbuffer;
mod import;
mod operators;
mod options;
mod sparse;
mod tensors;
mod translator;

pub use import::{Host, read};
pub use operators::imported_operators;
