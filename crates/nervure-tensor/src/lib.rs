//! What every crate shares: element types, shapes, storage and views, and the error type.
//!
//! It also has what the kernels and the executor must agree on, so that neither needs the other:
//! strides, blocks of results, random keys and the floating-point mode.

#[cfg(feature = "write")]
pub mod atomic_file;
mod block;
mod display;
mod dtype;
mod error;
pub mod file_kind;
mod float_mode;
mod label;
#[cfg(feature = "npy")]
mod npy;
#[cfg(feature = "npy")]
pub mod npz;
mod pages;
mod random_key;
mod sequence;
mod shape;
mod storage;
mod strides;
mod tensor;
mod text;
mod view;

#[cfg(feature = "write")]
pub use atomic_file::write_atomically;
pub use block::Block;
pub use display::{Escaped, join};
pub use dtype::{DType, Element};
pub use error::{Error, ErrorKind, Result, io_error, opening_error};
pub use float_mode::in_default_float_mode;
pub use half::{bf16, f16};
pub use label::{FileNode, NodeLabel, PortLabel};
pub use pages::{gather_into_huge_pages, prefer_huge_pages};
pub use random_key::RandomKey;
pub use shape::Shape;
pub use storage::AlignedBytes;
pub use strides::{Span, Strides, dense_strides};
pub use tensor::Tensor;
pub use text::Text;
pub use view::TensorView;
