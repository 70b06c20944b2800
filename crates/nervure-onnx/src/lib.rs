//! Reads ONNX files into graphs, and writes graphs as ONNX. It knows nothing of kernels, and reaches
//! operators only through a registry.

mod adapt;
mod attributes;
mod export;
mod external;
mod functions;
mod import;
mod model;
pub mod proto;
mod skim;
mod tensor;
mod types;

pub use export::{REMAP, write, write_file};
pub use model::{Limits, OPSETS, external_files, read, read_file};
pub use tensor::decode_tensor;
