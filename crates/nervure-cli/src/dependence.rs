//! Which tensors carry data, and which only serve to shape it or to prepare weights.

use std::collections::HashMap;

use nervure::graph::{Constant, Graph, OpId, TensorId};
use nervure::{DType, Dim};

/// A tensor of no more elements than this may be a list of sizes, whatever its type.
const MAX_SIZES: usize = 16;

/// What a tensor's value follows from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dependence {
    Constants,
    /// It is a short list that is worked out from shapes.
    Sizes,
    Data,
}

/// The dependence of each operator of a subgraph.
pub struct Dependences<'a> {
    graph: &'a Graph,
    operators: HashMap<OpId, Dependence>,
}

impl<'a> Dependences<'a> {
    /// The operators must be in topological order.
    pub fn new(graph: &'a Graph, order: &[OpId]) -> Self {
        let mut all = Self { graph, operators: HashMap::new() };
        for &op in order {
            let dependence = all.work_out(op);
            all.operators.insert(op, dependence);
        }
        all
    }

    pub fn of_operator(&self, op: OpId) -> Dependence {
        self.operators.get(&op).copied().unwrap_or(Dependence::Data)
    }

    pub fn of_tensor(&self, tensor: TensorId) -> Dependence {
        match self.graph.uses(tensor).producer() {
            Some(op) => self.of_operator(op),
            None if self.graph.get::<Constant>(tensor).is_some() => Dependence::Constants,
            None => Dependence::Data,
        }
    }

    fn work_out(&self, op: OpId) -> Dependence {
        let graph = self.graph;
        // An operator that isn't supported counts as random too.
        if graph.operator(op).is_random() || !graph.bodies(op).is_empty() {
            return Dependence::Data;
        }
        if matches!(graph.type_name(op), "Shape" | "Size") {
            return Dependence::Sizes;
        }
        let inputs = graph.inputs(op).iter().flatten().map(|&input| self.of_tensor(input));
        let mut outputs = graph.outputs(op).iter().flatten();
        match inputs.max().unwrap_or(Dependence::Constants) {
            // A mask or a table of positions follows from sizes alone, but it is data.
            Dependence::Sizes if !outputs.all(|&output| may_be_sizes(graph, output)) => {
                Dependence::Data
            }
            dependence => dependence,
        }
    }
}

fn may_be_sizes(graph: &Graph, tensor: TensorId) -> bool {
    let declared = graph.declaration(tensor);
    let is_whole = declared.dtype.is_none_or(|dtype| dtype.is_integer() || dtype == DType::Bool);
    let Some(dims) = declared.dims else { return is_whole };
    let elements =
        dims.iter().map(Dim::known).try_fold(1usize, |count, size| count.checked_mul(size?));
    elements.map_or(is_whole && dims.len() == 1, |count| count <= MAX_SIZES)
}
