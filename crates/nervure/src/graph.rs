//! A model as entities, for tools and extensions.
//!
//! [`Options::read`](crate::Options::read) gives a [`Graph`]: a `bevy_ecs` world whose entities are
//! subgraphs, operators and tensors. A [`Builder`] makes or edits one, and checks each change.
//! [`Saver`] writes it as ONNX, and [`Options::compile`](crate::Options::compile) makes it a model.
//!
//! ```
//! use nervure::graph::Builder;
//! use nervure::{DType, Dim, Options, Tensor};
//!
//! let mut g = Builder::new("layer");
//! let x = g.input("x", DType::F32, [Dim::named("batch"), 2.into()])?;
//! let w = g.constant("w", Tensor::from_slice(&[2, 1], &[3.0f32, -1.0])?);
//! let h = g.matmul(x, w)?;
//! let y = g.relu(h)?;
//! g.output("y", y)?;
//!
//! let mut session = Options::new().compile(g.finish())?.session();
//! let outputs = session.run(Tensor::from_slice(&[2, 2], &[1.0f32, 1.0, 0.0, 1.0])?)?;
//! assert_eq!(outputs["y"].as_slice::<f32>()?, [2.0, 0.0]);
//! # Ok::<(), nervure::Error>(())
//! ```
//!
//! To add an operator, implement [`Operator`], put it in a [`Registry`], and load with a [`Target`]
//! that has that. To add a system or a rewrite to the compiler, give it to
//! [`Options::system`](crate::Options::system) or [`Options::pass`](crate::Options::pass).

mod builder;
mod extract;
#[cfg(feature = "save")]
mod save;
mod survey;

pub use bevy_ecs;
pub use builder::{Builder, Sampling};
pub use extract::extract;
pub use nervure_compile::{
    Materialised, OutputNames, Phase, TableLayout, Target, TargetContext, TypingContext,
};
pub use nervure_exec::{AsSizes, Geometry, Io, Needs, Partition, Shapes, Size};
pub use nervure_graph::{
    AnyOperator, Arity, Attribute, Attributes, Body, ComputesInF32, Constant, Declared, Dims,
    Entry, FileIndex, FileNode, FromAttribute, Graph, GraphRef, Id, Inputs, ListedOperator,
    Listing, Lowering, MakerError, Names, Node, OpId, Operator, OperatorType, Origin, Outputs,
    Overridable, Recipe, Registry, Role, RowAxis, Sizes, Storage, Subgraph, SubgraphId, TensorId,
    TensorType, Terminal, Types, Unsupported, Uses, Variable, View, Work,
};
pub use nervure_ops::remap::{Reads, Remap};
pub use nervure_ops::standard_registry;
#[doc(inline)]
pub use nervure_ops::{operators, registry};
pub use nervure_tensor::Block;
#[cfg(feature = "save")]
pub use save::{Saved, Saver};
pub use survey::Survey;

pub use crate::profile::OperatorProfile;
