//! The components that give a graph its structure. Only the editor changes them.

use std::collections::BTreeSet;
use std::ops::{Deref, Range};
use std::sync::Arc;

use bevy_ecs::prelude::*;
use nervure_tensor::FileNode;
use smallvec::SmallVec;

use crate::{Declared, OpId, SubgraphId, TensorId};

/// What an operator reads, in order. A tensor may be repeated, and an optional one omitted.
#[derive(Component, Clone, Debug, PartialEq, Eq, Hash)]
#[component(storage = "SparseSet")]
pub struct Inputs(pub(crate) SmallVec<[Option<TensorId>; 3]>);

/// What an operator writes, in order. An optional tensor may be omitted.
#[derive(Component, Clone, Debug)]
#[component(storage = "SparseSet")]
pub struct Outputs(pub(crate) SmallVec<[Option<TensorId>; 1]>);

/// What a tensor is called. A rewrite that merges tensors merges their names.
#[derive(Component, Clone, Debug, Default)]
#[component(storage = "SparseSet")]
pub struct Names(pub(crate) SmallVec<[Arc<str>; 1]>);

macro_rules! slices {
    ($($component:ty: $item:ty),+) => {$(
        impl Deref for $component {
            type Target = [$item];

            fn deref(&self) -> &[$item] {
                &self.0
            }
        }
    )+};
}

slices!(Inputs: Option<TensorId>, Outputs: Option<TensorId>, Names: Arc<str>);

/// Where a tensor comes from and where it goes. It is derived from the operators and the ports.
#[derive(Component, Clone, Debug, Default, PartialEq, Eq)]
#[component(storage = "SparseSet")]
pub struct Uses {
    pub(crate) producer: Option<OpId>,
    pub(crate) is_input: bool,
    /// Each reader, with the input's position. A tree keeps edits cheap with thousands of readers.
    pub(crate) readers: BTreeSet<(OpId, usize)>,
    pub(crate) output_ports: Vec<usize>,
}

impl Uses {
    /// The operator that writes it.
    pub fn producer(&self) -> Option<OpId> {
        self.producer
    }

    /// Each operator that reads it, with the position among that one's inputs.
    pub fn readers(&self) -> impl ExactSizeIterator<Item = (OpId, usize)> {
        self.readers.iter().copied()
    }

    /// Whether it is an input of its subgraph.
    pub fn is_input(&self) -> bool {
        self.is_input
    }

    /// Whether it is an output of its subgraph.
    pub fn is_output(&self) -> bool {
        !self.output_ports.is_empty()
    }

    /// Whether anything reads it, the subgraph's caller included.
    pub fn is_used(&self) -> bool {
        self.is_output() || !self.readers.is_empty()
    }
}

/// The subgraph that a tensor or an operator belongs to.
#[derive(Component, Clone, Copy, Debug)]
#[component(storage = "SparseSet")]
pub(crate) struct Owner(pub SubgraphId);

/// A tensor's or an operator's position among those that its subgraph had in the file.
#[derive(Component, Clone, Copy, Debug, PartialEq, Eq)]
#[component(storage = "SparseSet")]
pub struct FileIndex(pub(crate) usize);

impl FileIndex {
    /// The position.
    pub fn get(self) -> usize {
        self.0
    }
}

/// The file's nodes that an operator stands for: several, after a fusion.
#[derive(Component, Clone, Debug, Default)]
#[component(storage = "SparseSet")]
pub struct Origin {
    pub(crate) file_nodes: SmallVec<[FileNode; 1]>,
    /// The ids of the operators that it stands for, from before any pass.
    pub(crate) ids: SmallVec<[u64; 2]>,
}

impl Origin {
    pub(crate) fn absorb(&mut self, other: Self) {
        self.file_nodes.extend(other.file_nodes);
        self.ids.extend(other.ids);
        // One node of a file can become several operators.
        self.file_nodes.sort();
        self.file_nodes.dedup();
    }
}

impl Deref for Origin {
    type Target = [FileNode];

    fn deref(&self) -> &[FileNode] {
        &self.file_nodes
    }
}

/// The subgraphs that an operator runs, such as the branches of an `If`.
#[derive(Component, Clone, Debug, Default)]
pub struct Bodies(pub(crate) Vec<Body>);

slices!(Bodies: Body);

/// A nested subgraph. Each outer tensor that it captures is passed in as one more input, so that
/// every rewrite sees it as a reader.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Body {
    /// The attribute that held it, such as `then_branch`.
    pub attribute: Arc<str>,
    /// Its [`Subgraph::index`](crate::Subgraph::index).
    pub subgraph: usize,
    /// The positions, among the operator's inputs, of those that feed its last inputs.
    pub captures: Range<usize>,
}

/// What a file says of an inner tensor's type. Nothing relies on it.
#[derive(Component, Clone, Debug)]
#[component(storage = "SparseSet")]
pub struct ValueInfo(pub Declared);

/// The element type of a tensor whose rank isn't known. Nothing that runs relies on it.
#[derive(Component, Clone, Copy, Debug)]
pub struct TypeHint(pub nervure_tensor::DType);
