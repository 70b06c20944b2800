//! Keeping tensors as bytes between a dequantisation and a quantisation. No bit of the result changes.

use nervure_graph::{AnyOperator, Graph, OpId, TensorId};
use nervure_ops::Formula;
use nervure_ops::quantised::{DequantizeLinear, QuantizeLinear, Tabulated};
use nervure_ops::{Concat, Flatten, Reshape, Squeeze, Transpose, Unsqueeze};
use nervure_tensor::Result;

use crate::passes::rewriting::{add_beside, producer, scalar};

/// Has what only moves elements move the bytes, and makes a table of a function of one element.
pub fn keep_quantised(graph: &mut Graph) -> Result<()> {
    for op in graph.candidates::<QuantizeLinear>()? {
        if tabulate(graph, op).is_none() {
            quantise_earlier(graph, op)?;
        }
    }
    Ok(())
}

/// The operator that makes a tensor from bytes that have one scale.
fn dequantiser(graph: &Graph, tensor: TensorId) -> Option<OpId> {
    producer(graph, tensor).filter(|&op| {
        graph
            .get::<DequantizeLinear>(op)
            .is_some_and(|own| own.is_plain_int8(&graph.node(op), None))
    })
}

fn tabulate(graph: &mut Graph, op: OpId) -> Option<()> {
    let (dtype, mut real) =
        (graph.get::<QuantizeLinear>(op)?.int8_type(&graph.node(op))?, graph.inputs(op)[0]?);
    let (mut formula, mut pieces) = (Formula::input(0), Vec::new());
    if dequantiser(graph, real).is_none() {
        let function = graph.sole_source(op, 0)?;
        let operands = graph.inputs(function);
        real = operands.iter().flatten().copied().find(|&own| dequantiser(graph, own).is_some())?;
        let operand = |own: &Option<TensorId>| match own.filter(|&own| own != real) {
            Some(other) => scalar(graph, other, real).map(Formula::from),
            None => Some(Formula::input(0)),
        };
        let operands = operands.iter().map(operand).collect::<Option<Vec<_>>>()?;
        formula = crate::passes::rewriting::formula(graph, function)?
            .substitute(|position| operands[position].clone());
        pieces.push(function);
    }
    let source = dequantiser(graph, real)?;
    pieces.push(source);
    let given = |(op, position): (OpId, usize)| graph.inputs(op).get(position).copied().flatten();
    let inputs = [(source, 0), (source, 1), (source, 2), (op, 1), (op, 2)].map(given);
    graph.rewrite(op, Tabulated { formula, dtype }, &inputs, &pieces);
    Some(())
}

/// A copy of an operator that only moves elements, and how many of its inputs it takes them from.
fn mover(graph: &Graph, op: OpId) -> Option<(AnyOperator, usize)> {
    macro_rules! any_of {
        ($($kind:ty),+) => { None$(.or_else(|| graph.get::<$kind>(op).cloned().map(AnyOperator::from)))+ };
    }
    let count = if graph.get::<Concat>(op).is_some() { graph.inputs(op).len() } else { 1 };
    Some((any_of!(Concat, Flatten, Reshape, Squeeze, Transpose, Unsqueeze)?, count))
}

fn quantise_earlier(graph: &mut Graph, op: OpId) -> Result<()> {
    let quantiser = graph
        .get::<QuantizeLinear>(op)
        .copied()
        .filter(|own| own.int8_type(&graph.node(op)).is_some());
    let Some((quantiser, source)) = quantiser.zip(graph.sole_source(op, 0)) else { return Ok(()) };
    let (mut inputs, is_dequantised) = (graph.inputs(source).to_vec(), |own: &Option<_>| {
        own.and_then(|own| dequantiser(graph, own)).is_some()
    });
    let Some((mover, count)) =
        mover(graph, source).filter(|own| inputs[..own.1].iter().all(is_dequantised))
    else {
        return Ok(());
    };
    let mut added = Vec::new();
    for input in &mut inputs[..count] {
        let operands = [&[*input], &graph.inputs(op)[1..]].concat();
        let (earlier, quantised) = add_beside(graph, op, quantiser, &operands)?;
        added.push(earlier);
        *input = Some(quantised);
    }
    graph.rewrite(op, mover, &inputs, &[source]);
    added.into_iter().for_each(|own| _ = tabulate(graph, own));
    Ok(())
}
