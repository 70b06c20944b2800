//! A model as entities, for tools and extensions.
//!
//! ```
//! # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))?;
//! let graph = nervure::Options::new().read("assets/cartpole.onnx")?;
//! for op in graph.main().operators() {
//!     println!("{}", graph.describe(op));
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::path::Path;

pub use bevy_ecs;
use nervure_compile::pipeline::{self, INSPECTION};
pub use nervure_compile::{Target, TargetContext, TypingContext};
pub use nervure_exec::Io;
pub use nervure_graph::{
    AnyOperator, Arity, Attribute, Attributes, Constant, Declared, Entry, FileIndex, FileNode,
    FromAttribute, Graph, Id, Inputs, Lowering, Names, Node, OpId, Operator, OperatorType, Origin,
    Outputs, Registry, Role, RowAxis, Subgraph, SubgraphId, TensorId, TensorType, Terminal, Types,
    Unsupported, Uses, View, Work,
};
pub use nervure_ops::standard_registry;

use crate::{Error, Result};

pub(crate) fn inferred(mut graph: Graph) -> Result<Graph> {
    pipeline::run(&mut graph, INSPECTION, None).map(|()| graph)
}

pub(crate) fn in_file(path: &Path) -> impl FnOnce(Error) -> Error {
    move |error| error.context(format_args!("can't load `{}`", path.display()))
}
