//! Element types, shapes, aligned storage and views, and the error type that every crate shares.

mod dtype;
mod error;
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
