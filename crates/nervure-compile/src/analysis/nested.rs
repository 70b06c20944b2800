//! Nested subgraphs, each simplified once as a graph of its own.

use std::sync::Arc;

use bevy_ecs::prelude::*;
use nervure_graph::{Declared, Dim, Graph, TensorType};
use nervure_tensor::{DType, Result, bail};

use super::binding_time::{BindingTime, could_be_a_shape};

/// An operator's subgraphs, in the order of [`Control::body_names`](nervure_ops::dynamic::Control::body_names).
#[derive(Component, Clone)]
pub struct Nested(pub Arc<[NestedGraph]>);

/// A nested subgraph. Its inputs are those that its operator feeds, and then those that it captures.
pub struct NestedGraph {
    /// The simplified graph. An error is kept until a run reaches it, so an untaken branch can't
    /// fail.
    pub(crate) graph: Result<Graph>,
    /// The declared types of the inputs that its operator feeds.
    pub declared_inputs: Vec<Declared>,
    /// The declared types of its outputs.
    pub declared_outputs: Vec<Declared>,
    /// The positions, among its operator's inputs, of the tensors that it captures.
    pub captures: Vec<usize>,
}

impl NestedGraph {
    /// A copy of the graph to compile, given the binding time of each of its operator's inputs.
    pub fn to_graph(&self, times: &[BindingTime]) -> Result<Graph> {
        let mut graph = self.graph.clone()?;
        let captured = graph.main().inputs()[self.declared_inputs.len()..].to_vec();
        for (input, &position) in captured.iter().zip(&self.captures) {
            let is_shape = graph.get(input.tensor).is_some_and(could_be_a_shape);
            if is_shape || times[position] == BindingTime::Run {
                graph.set(input.tensor, times[position]);
            }
        }
        Ok(graph)
    }

    /// The type and the shape of an output, as far as they are known before a run.
    pub fn output_type(&self, port: usize) -> (Option<DType>, &[Dim]) {
        if let Ok(graph) = &self.graph
            && let Some(ty) = graph.get::<TensorType>(graph.main().outputs()[port].tensor)
        {
            return (Some(ty.dtype), &ty.dims);
        }
        let Declared { dtype, dims, .. } = &self.declared_outputs[port];
        (*dtype, dims.as_deref().unwrap_or_default())
    }

    /// Whether, as a loop's body, it returns its condition unchanged, and so can't end the loop.
    pub fn keeps_condition(&self) -> bool {
        let main = self.graph.as_ref().map(Graph::main);
        main.is_ok_and(|main| main.outputs()[0].tensor == main.inputs()[1].tensor)
    }
}

/// Visits a simplified graph, and each that is nested in it.
pub fn for_each_graph(graph: &Graph, visit: &mut dyn FnMut(&Graph) -> Result<()>) -> Result<()> {
    visit(graph)?;
    let bodies = graph.each::<Nested>().flat_map(|(_, nested)| nested.0.iter());
    bodies.flat_map(|body| &body.graph).try_for_each(|graph| for_each_graph(graph, visit))
}

/// Reads the condition of an `If` or a `Loop`.
pub fn read_condition(dtype: DType, bytes: &[u8]) -> Result<bool> {
    if let (DType::Bool, &[byte]) = (dtype, bytes) {
        return Ok(byte != 0);
    }
    let len = bytes.len() / dtype.size();
    bail!(InvalidInput, "a condition must be one bool, not {len} of {dtype}")
}

/// The shape of a loop's trip number or its condition, which some files declare as a list of one.
pub fn counter_shape(declared: &Declared) -> &'static [usize] {
    if declared.dims.as_ref().is_some_and(|dims| dims.len() == 1) { &[1] } else { &[] }
}
