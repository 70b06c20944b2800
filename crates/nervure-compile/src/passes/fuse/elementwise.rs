//! Fusion of element-wise operators into chains. No bit of the result changes.

use crate::passes::rewriting::formula;
use nervure_graph::{Dim, Graph, OpId, TensorId};
use nervure_ops::Elementwise;
use nervure_ops::Formula;
use nervure_ops::HasFormula;
use nervure_tensor::Result;

/// The most values in a chain. Past this, saving a step saves nothing that shows.
const MOST_NODES: usize = 48;

/// Has each element-wise operator absorb those that feed it alone.
pub fn fuse_elementwise(graph: &mut Graph) -> Result<()> {
    for op in graph.candidates::<HasFormula>()? {
        while absorb_one(graph, op).is_some() {}
    }
    Ok(())
}

fn absorb_one(graph: &mut Graph, op: OpId) -> Option<()> {
    let elements = |op| Dim::product(&graph.node(op).output(0)?.dims).size();
    let (size, outer) = (elements(op)?, formula(graph, op)?);
    let (position, source, inner) = (0..graph.inputs(op).len()).find_map(|position| {
        // A smaller source would be computed again for each element that it is broadcast to.
        let source = graph
            .sole_source(op, position)
            .filter(|&source| elements(source).as_ref() == Some(&size))?;
        let inner = formula(graph, source)
            .filter(|inner| inner.nodes().len() + outer.nodes().len() <= MOST_NODES)?;
        Some((position, source, inner))
    })?;

    let mut inputs = Vec::<Option<TensorId>>::new();
    let mut read = |tensor| {
        Formula::input(inputs.iter().position(|&own| own == tensor).unwrap_or_else(|| {
            inputs.push(tensor);
            inputs.len() - 1
        }))
    };
    let fused = outer.substitute(|outer_position| match graph.inputs(op)[outer_position] {
        tensor if tensor == graph.inputs(op)[position] => {
            inner.substitute(|position| read(graph.inputs(source)[position]))
        }
        tensor => read(tensor),
    });
    graph.rewrite(op, Elementwise(fused), &inputs, &[source]);
    Some(())
}
