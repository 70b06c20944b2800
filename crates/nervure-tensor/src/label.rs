//! How errors and profiles point at a part of a model.

use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::join;

/// A node as the file had it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct FileNode {
    /// Its position in its subgraph.
    pub index: usize,
    /// Its name, which may be empty.
    pub name: Arc<str>,
}

impl FileNode {
    #[doc(hidden)]
    pub fn new(index: usize, name: &str) -> Self {
        Self { index, name: name.into() }
    }
}

/// Shows ``node 12 `head/frob` ``.
impl fmt::Display for FileNode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.name {
            "" => write!(f, "node {}", self.index),
            name => write!(f, "node {} `{name}`", self.index),
        }
    }
}

/// An operator, and the nodes of the file that it stands for: several, if they were fused.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeLabel(Arc<NodeParts>);

#[derive(Debug, Default, PartialEq, Eq)]
struct NodeParts {
    operator: String,
    file_nodes: SmallVec<[FileNode; 1]>,
    ids: SmallVec<[u64; 2]>,
}

impl NodeLabel {
    /// Each of `ids` is that of an operator in a graph, with its serial number in the low half.
    #[doc(hidden)]
    pub fn new(operator: &str, file_nodes: &[FileNode], ids: &[u64]) -> Self {
        Self(Arc::new(NodeParts {
            operator: operator.into(),
            file_nodes: file_nodes.into(),
            ids: ids.into(),
        }))
    }

    /// Stands in for a node where there is only a description.
    #[doc(hidden)]
    pub fn text(text: impl fmt::Display) -> Self {
        Self::new(&text.to_string(), &[], &[])
    }

    /// The operator's type, such as `Gemm`.
    pub fn operator(&self) -> &str {
        &self.0.operator
    }

    /// The file's nodes. An operator that a builder added has none.
    pub fn file_nodes(&self) -> &[FileNode] {
        &self.0.file_nodes
    }

    #[doc(hidden)]
    pub fn ids(&self) -> &[u64] {
        &self.0.ids
    }
}

/// Shows ``Gemm (node 4 `fc1`)``, or `Gemm (op12)` if no file had it.
impl fmt::Display for NodeLabel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.file_nodes(), self.ids()) {
            ([], []) => f.write_str(self.operator()),
            ([], [id, ..]) => write!(f, "{} (op{})", self.operator(), *id as u32),
            (nodes, _) => write!(f, "{} ({})", self.operator(), join(nodes)),
        }
    }
}

/// One of a model's inputs or outputs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PortLabel {
    /// Whether it is an input.
    pub is_input: bool,
    /// Its place among the inputs, or among the outputs.
    pub position: usize,
    /// The name that the file gave it, if it has one.
    pub name: Option<Arc<str>>,
}
