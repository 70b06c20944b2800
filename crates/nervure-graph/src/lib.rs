//! A model as entities in a `bevy_ecs` world. It knows nothing of file formats.
//!
//! Subgraphs, operators and tensors are entities, and each fact about them is a component. A
//! [`Graph`] is the world together with the methods that read it and the one editor that changes
//! it. An [`Operator`] is a component that can infer its types and lower itself to kernels, and a
//! [`Registry`] makes operators from their names and attributes.
//!
//! The common components are stored in sparse sets. In tables, each type of operator would get its own
//! columns for all of them, and each insertion would move a whole row. That slows the loading of small models.

mod graph;
mod limits;
mod order;

mod systems;
mod text;

mod operators {
    pub mod attributes;
    pub mod lowering;
    pub mod node;
    pub mod operator;
    pub mod recipe;
    pub mod registry;
}

mod constants {
    pub mod constant;
    pub mod stored_value;
}

mod typing {
    pub mod dim;
    pub mod types;
}

mod editing {
    pub mod copier;
    pub mod copy;
    pub mod edit;
    pub mod rewire;
    pub mod verify;
}

mod structure {
    pub mod components;
    pub mod defaults;
    pub mod id;
    pub mod salt;
    pub mod stored;
    pub mod subgraph;
}

pub use constants::constant::{Constant, MakerError};
pub use constants::stored_value::WeightLayout;
pub use editing::copier::GraphCopier;
pub use graph::Graph;
pub use limits::Limits;
pub use nervure_exec::{AsSizes, Size, SizeList, Sizes, View, Work, sizes};
pub use nervure_tensor::FileNode;
pub use operators::attributes::{Attribute, Attributes, FromAttribute};
pub use operators::lowering::{LoweredGraph, Lowering};
pub use operators::node::{Node, PendingTypes};
pub use operators::operator::{
    AnyOperator, ComputesInF32, FusedOperatorFactory, Operator, Role, RowAxis, Types, Unsupported,
};
pub use operators::recipe::{CachedFold, Dialect, Notes, REMAP, Recipe};
pub use operators::registry::{Arity, Entry, OperatorType, Registry};
pub use structure::components::{
    Bodies, Body, FileIndex, Inputs, Names, Origin, Outputs, TypeHint, Uses, ValueInfo,
};
pub use structure::defaults::Overridable;
pub use structure::id::{Id, OpId, SubgraphId, TensorId};
pub use structure::salt::Salt;
pub use structure::stored::{ListedOperator, Listing, Quantisation, Storage, Variable};
pub use structure::subgraph::{Declared, Subgraph, Terminal};
pub use systems::GraphRef;
pub use typing::dim::{Dim, Dims};
pub use typing::types::{Int, ShapeValues, TensorType};
