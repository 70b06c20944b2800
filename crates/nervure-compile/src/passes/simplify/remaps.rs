//! Fusion of lookups in tables.

use nervure_graph::{Graph, OpId};
use nervure_ops::remap::{Reads, Remap, RemapGather};
use nervure_ops::{Cast, Gather};
use nervure_tensor::{DType, Result};

/// Fuses each chain of remaps, with any widening cast before it and any `Gather` after it.
pub fn fuse_remaps(graph: &mut Graph) -> Result<()> {
    for op in graph.candidates::<(Remap, Gather)>()? {
        absorb_cast(graph, op);
        compose(graph, op).or_else(|| fuse_gather(graph, op));
    }
    Ok(())
}

fn absorb_cast(graph: &mut Graph, op: OpId) -> Option<()> {
    let (remap, source) = (graph.get::<Remap>(op)?.clone(), graph.sole_source(op, 0)?);
    let (cast, from) = (graph.get::<Cast>(source)?, graph.node(source).optional(0)?.dtype);
    let keeps_values = cast.to == Some(DType::I64) && from.is_integer() && from != DType::U64;
    let ids = graph.inputs(source)[0];
    keeps_values.then(|| graph.rewrite(op, remap, &[ids], &[source]))
}

fn compose(graph: &mut Graph, op: OpId) -> Option<()> {
    let (second, source) = (graph.get::<Remap>(op)?, graph.sole_source(op, 0)?);
    // Having a type shows that the second one's column has been checked.
    let first = graph.get::<Remap>(source).filter(|_| graph.node(op).output(0).is_some())?;
    let reads = if first.reads == Reads::All { second.reads } else { first.reads };
    let composed = Remap::new(first.table.then(&second.table), reads);
    let ids = graph.inputs(source)[0];
    graph.rewrite(op, composed, &[ids], &[source]);
    Some(())
}

fn fuse_gather(graph: &mut Graph, op: OpId) -> Option<()> {
    let (gather, source) = (graph.get::<Gather>(op)?, graph.sole_source(op, 1)?);
    let remap = graph.get::<Remap>(source).filter(|_| gather.axis == 0)?.clone();
    let inputs = [graph.inputs(source)[0], graph.inputs(op)[0]];
    graph.rewrite(op, RemapGather(remap), &inputs, &[source]);
    Some(())
}
