//! Element types, shapes, aligned storage and views, and the error type that every crate shares.

#[cfg(feature = "npy")]
mod atomic_file;
mod dtype;
mod error;
#[cfg(feature = "npy")]
mod npy;
#[cfg(feature = "npy")]
pub mod npz;
mod shape;
mod storage;
mod tensor;
mod text;
mod view;

pub use dtype::{DType, Element};
pub use error::{Error, ErrorKind, Result};
pub use half::{bf16, f16};
pub use shape::Shape;
pub use storage::AlignedBytes;
pub use tensor::Tensor;
pub use text::{Escaped, join};
pub use view::TensorView;
