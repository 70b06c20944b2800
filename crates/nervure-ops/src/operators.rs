//! The common built-in operators as read-only components, and a way to define element-wise ones.
//!
//! An operator's entity has a component of its type, so a system can find a model's convolutions with
//! `Query<&Conv>` and read their attributes. Weights and biases are not attributes: they are the
//! operator's inputs. The components are immutable, and only a registry or the compiler makes them.
//!
//! To define an element-wise operator, see [`Elementwise`].

pub use nervure_kernels::pointwise::{Binary, Unary};

pub use crate::attention::Attention;
pub use crate::capabilities::Formula;
pub use crate::elementwise::{Activation, Elementwise};
pub use crate::emit::epilogue::FusedActivation;
pub use crate::linalg::{Gemm, MatMul};
pub use crate::recurrent::{Direction, Gru, Lstm, Rnn};
pub use crate::spatial::conv::Conv;
pub use crate::spatial::global_pool::GlobalPool;
pub use crate::spatial::pool::{Pool, PoolKind};
pub use crate::spatial::window::AutoPad;
