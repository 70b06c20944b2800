//! Element types, shapes, aligned storage and views, and the error type that every crate shares.

#[cfg(feature = "write")]
pub mod atomic_file;
mod display;
mod dtype;
mod error;
pub mod file_kind;
#[cfg(feature = "npy")]
mod npy;
#[cfg(feature = "npy")]
pub mod npz;
mod pages;
mod sequence;
mod shape;
mod storage;
mod tensor;
mod text;
mod view;

#[cfg(feature = "write")]
pub use atomic_file::write_atomically;
pub use display::{Escaped, join};
pub use dtype::{DType, Element};
pub use error::{Error, ErrorKind, Result, io_error};
pub use half::{bf16, f16};
pub use pages::prefer_huge_pages;
pub use shape::Shape;
pub use storage::AlignedBytes;
pub use tensor::Tensor;
pub use text::Text;
pub use view::TensorView;
