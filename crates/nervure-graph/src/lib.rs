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
pub mod draft;
mod edit;
mod evaluation;
mod forms;
mod formula;
mod graph;
mod id;
mod limits;
mod lowering;
mod node;
mod operator;
mod order;
mod packing;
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
mod view;

pub use attributes::{Attribute, Attributes, FromAttribute};
pub use components::{
    Bodies, Body, FileIndex, FileNode, Hint, Inputs, Names, Origin, Outputs, Surmised, Uses,
};
pub use constant::{Constant, MakerError};
pub use defaults::Overridable;
pub use dim::{Dim, Dims};
pub use evaluation::{Evaluated, Evaluator, Operands, Results};
pub use forms::PackedInputs;
pub use formula::Formula;
pub use graph::Graph;
pub use id::{Id, OpId, SubgraphId, TensorId};
pub use limits::Limits;
pub use lowering::Lowering;
pub use nervure_exec::{Size, SizeList, Work, sizes};
pub use node::Node;
pub use operator::{AnyOperator, Heirs, Operator, Role, RowAxis, Types, Unsupported};
pub use packing::Packing;
pub use recipe::{Dialect, Notes, REMAP, Recipe, Remembered};
pub use registry::{Arity, Entry, OperatorType, Registry};
pub use salt::Salt;
pub use stored::{ListedOperator, Listing, Quantisation, Storage, Variable};
pub use subgraph::{Declared, Subgraph, Terminal};
pub use transplant::Transplant;
pub use types::{Followed, Int, TensorType};
pub use view::{AsSizes, Sizes, View};
