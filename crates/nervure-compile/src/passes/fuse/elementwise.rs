//! Fusion of element-wise operators into chains. No bit of the result changes.

use nervure_graph::{Dim, Graph, OpId, TensorId};
use nervure_ops::{Elementwise, Formula, HasFormula};
use nervure_tensor::Result;

use crate::passes::rewriting::formula;

/// The most nodes in a fused formula. Past this, saving one more step gains too little to measure.
const MAX_NODES: usize = 48;

/// Has each element-wise operator absorb those that feed it alone.
pub fn fuse_elementwise(graph: &mut Graph) -> Result<()> {
    for op in graph.candidates::<HasFormula>()? {
        while absorb_one(graph, op).is_some() {}
    }
    Ok(())
}

fn absorb_one(graph: &mut Graph, op: OpId) -> Option<()> {
    let dims = |op| {
        graph.node(op).output(0).map(|ty| &ty.dims).filter(|dims| !dims.contains(&Dim::Unknown))
    };
    let (shape, outer) = (dims(op)?, formula(graph, op)?);
    let (position, source, inner) = (0..graph.inputs(op).len()).find_map(|position| {
        // A smaller source would be computed again for each element that it is broadcast to.
        let source = graph.sole_source(op, position)?;
        let is_as_large = |other| {
            other == shape
                || Dim::product(other)
                    .size()
                    .zip(Dim::product(shape).size())
                    .is_some_and(|(a, b)| a == b)
        };
        is_as_large(dims(source)?).then_some(())?;
        let inner = formula(graph, source)?;
        let fits = inner.nodes().len() + outer.nodes().len() <= MAX_NODES;
        fits.then_some((position, source, inner))
    })?;

    let mut inputs = Vec::<Option<TensorId>>::new();
    let mut read = |tensor| {
        Formula::input(inputs.iter().position(|&input| input == tensor).unwrap_or_else(|| {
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
