//! Reads ONNX files into graphs. It knows nothing of kernels, and reaches operators only through
//! a registry.

mod adapt;
mod attributes;
mod external;
mod import;
mod model;
pub mod proto;
mod tensor;

pub use model::{OPSETS, read};
