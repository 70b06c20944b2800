//! Reads ONNX files into graphs, and writes graphs as ONNX. It knows nothing of kernels, and reaches
//! operators only through a registry.

mod adapt;
mod attributes;
#[cfg(feature = "write")]
mod export;
mod extensions;
mod external;
mod functions;
mod import;
mod lazy_weights;
mod metadata;
mod model;
pub mod proto;
mod tensor;
mod types;

#[cfg(feature = "write")]
pub use export::{Saved, write, write_file};
pub use metadata::Metadata;
pub use model::{OPSETS, external_files, read, read_file};
pub use tensor::decode_tensor;
pub use types::item_type;
