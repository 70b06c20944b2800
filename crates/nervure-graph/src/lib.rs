//! A model as entities in a `bevy_ecs` world. It knows nothing of file formats.
//!
//! Subgraphs, operators and tensors are entities, and each fact about them is a component. A
//! [`Graph`] is the world together with the methods that read it and the one editor that changes
//! it. An [`Operator`] is a component that can infer its types and lower itself to kernels, and a
//! [`Registry`] makes operators from their names and attributes.

mod attributes;
mod components;
mod constant;
mod copy;
mod defaults;
mod dim;

mod edit;

mod forms;

mod graph;
mod id;
mod limits;
mod lowering;
mod node;
mod operator;
mod order;

mod recipe;
mod registry;
mod rewire;
mod salt;
mod stored;
mod subgraph;
mod text;
mod transplant;
mod types;
mod verify;

pub use attributes::{Attribute, Attributes, FromAttribute};
pub use components::{
    Bodies, Body, FileIndex, Inputs, Names, Origin, Outputs, TypeHint, Uses, ValueInfo,
};
pub use constant::{Constant, MakerError};
pub use defaults::Overridable;
pub use dim::{Dim, Dims};

pub use forms::WeightLayout;

pub use graph::Graph;
pub use id::{Id, OpId, SubgraphId, TensorId};
pub use limits::Limits;
pub use lowering::{LoweredGraph, Lowering};
pub use nervure_exec::{AsSizes, Size, SizeList, Sizes, View, Work, sizes};
pub use node::Node;
pub use operator::{
    AnyOperator, ComputesInF32, FusedOperatorFactory, Operator, Role, RowAxis, Types, Unsupported,
};

pub use recipe::{Dialect, Notes, REMAP, Recipe, Remembered};
pub use registry::{Arity, Entry, OperatorType, Registry};
pub use salt::Salt;
pub use stored::{ListedOperator, Listing, Quantisation, Storage, Variable};
pub use subgraph::{Declared, Subgraph, Terminal};
pub use transplant::Transplant;
pub use types::{Int, ShapeValues, TensorType};

pub use nervure_tensor::FileNode;
