//! Nested subgraphs, each simplified once as a graph of its own.

use std::sync::Arc;

use bevy_ecs::prelude::*;
use nervure_graph::{Declared, Dim, Graph, TensorType};
use nervure_tensor::{DType, Result, bail};

use super::foresight::{Known, could_be_a_shape};

/// An operator's subgraphs, in the order of [`Control::body_names`](nervure_ops::dynamic::Control::body_names).
#[derive(Component, Clone)]
pub struct Nested(pub Arc<[NestedGraph]>);

/// A nested subgraph. Its inputs are those that its operator feeds, and then those that it captures.
pub struct NestedGraph {
    /// An error waits until a run reaches it, so a branch that isn't taken can't fail.
    pub(crate) graph: Result<Graph>,
    /// What its file says of the inputs that are fed, and of its outputs.
    pub declared: [Vec<Declared>; 2],
    /// The operator's inputs that it captures.
    pub captures: Vec<usize>,
}

impl NestedGraph {
    /// A copy of its graph to compile. `known` says when each of its operator's inputs is known.
    pub fn to_graph(&self, known: &[Known]) -> Result<Graph> {
        let mut graph = self.graph.clone()?;
        let captured = graph.main().inputs()[self.declared[0].len()..].to_vec();
        for (input, &position) in captured.iter().zip(&self.captures) {
            if known[position] == Known::InRun
                || graph.get(input.tensor).is_some_and(could_be_a_shape)
            {
                graph.set(input.tensor, known[position]);
            }
        }
        Ok(graph)
    }

    /// The type and the shape of an output, as far as they are known before a run.
    pub fn output_type(&self, port: usize) -> (Option<DType>, &[Dim]) {
        let inferred = self
            .graph
            .as_ref()
            .ok()
            .and_then(|graph| graph.get::<TensorType>(graph.main().outputs()[port].tensor));
        let Declared { dtype, dims, .. } = &self.declared[1][port];
        inferred
            .map_or((*dtype, dims.as_deref().unwrap_or_default()), |ty| (Some(ty.dtype), &ty.dims))
    }

    /// Whether, as a loop's body, it only passes its condition on.
    pub fn keeps_condition(&self) -> bool {
        let main = self.graph.as_ref().map(Graph::main);
        main.is_ok_and(|main| main.outputs()[0].tensor == main.inputs()[1].tensor)
    }
}

/// Visits a simplified graph, and each that is nested in it.
pub fn for_each_graph(graph: &Graph, visit: &mut dyn FnMut(&Graph) -> Result<()>) -> Result<()> {
    visit(graph)?;
    let routines = graph.each::<Nested>().flat_map(|(_, nested)| nested.0.iter());
    routines.flat_map(|routine| &routine.graph).try_for_each(|graph| for_each_graph(graph, visit))
}

/// The value of a condition.
pub fn truth(dtype: DType, bytes: &[u8]) -> Result<bool> {
    match (dtype, bytes) {
        (DType::Bool, &[byte]) => Ok(byte != 0),
        _ => bail!(
            InvalidInput,
            "a condition must be one bool, not {} of {dtype}",
            bytes.len() / dtype.size()
        ),
    }
}

/// The shape of a loop's trip number or its condition, which some files declare as a list of one.
pub fn counter_shape(declared: &Declared) -> &'static [usize] {
    if declared.dims.as_ref().is_some_and(|dims| dims.len() == 1) { &[1] } else { &[] }
}
