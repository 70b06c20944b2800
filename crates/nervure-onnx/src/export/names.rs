//! One name for each tensor that is written.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use nervure_graph::TensorId;

/// ONNX finds tensors by name, and a nested subgraph sees the names of those around it.
#[derive(Default)]
pub struct Names {
    of_tensors: HashMap<TensorId, Arc<str>>,
    /// The subgraphs that are being written, innermost last.
    scopes: Vec<Scope>,
    suffixes: usize,
}

/// The names that are taken in one subgraph.
#[derive(Default)]
struct Scope {
    tensors: HashSet<Arc<str>>,
    nodes: HashSet<String>,
}

impl Names {
    pub fn enter(&mut self) {
        self.scopes.push(Scope::default());
    }

    pub fn leave(&mut self) {
        self.scopes.pop();
    }

    pub fn get(&self, tensor: TensorId) -> Option<&Arc<str>> {
        self.of_tensors.get(&tensor)
    }

    pub fn set(&mut self, tensor: TensorId, name: Arc<str>) {
        self.of_tensors.insert(tensor, name);
    }

    /// Takes a name in the innermost scope, and says whether it was free.
    pub fn take(&mut self, name: &Arc<str>) -> bool {
        let is_free =
            !name.is_empty() && self.scopes.iter().all(|scope| !scope.tensors.contains(name));
        is_free && self.scopes.last_mut().is_some_and(|scope| scope.tensors.insert(name.clone()))
    }

    /// A node's name, or one like it if another node has that.
    pub fn of_node(&mut self, wanted: &str) -> String {
        let mut name = wanted.to_owned();
        while !name.is_empty()
            && self.scopes.last_mut().is_some_and(|scope| !scope.nodes.insert(name.clone()))
        {
            self.suffixes += 1;
            name = format!("{wanted}_{}", self.suffixes);
        }
        name
    }

    /// Takes `wanted`, or else a name like it.
    pub fn unique(&mut self, wanted: &str) -> Arc<str> {
        let mut name = Arc::from(wanted);
        while !self.take(&name) {
            self.suffixes += 1;
            name = format!("{wanted}_{}", self.suffixes).into();
        }
        name
    }
}
