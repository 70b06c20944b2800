//! Keeping tensors in int8 between a dequantisation and a quantisation. No result changes a bit.

use nervure_graph::{Graph, OpId, TensorId};
use nervure_kernels::chain::Node;
use nervure_kernels::pointwise::{Binary, Unary};
use nervure_ops::quantised::{DequantizeLinear, Int8Arithmetic, QuantizeLinear, Tabulated};
use nervure_ops::{Concat, Flatten, Formula, Reshape, Squeeze, Transpose, Unsqueeze};
use nervure_tensor::Result;

use crate::passes::rewriting::{add_beside, input, producer, scalar};

/// Has operators that only move elements work on int8, turns unary functions into tables, and
/// makes each binary one a single pass.
pub fn keep_quantised(graph: &mut Graph) -> Result<()> {
    for op in graph.candidates::<QuantizeLinear>()? {
        if tabulate(graph, op).or_else(|| combine(graph, op)).is_none() {
            quantise_earlier(graph, op)?;
        }
    }
    Ok(())
}

/// The `DequantizeLinear` that writes a tensor, if it reads int8 with a single scale.
fn dequantiser(graph: &Graph, tensor: TensorId) -> Option<OpId> {
    let op = producer(graph, tensor)?;
    graph.get::<DequantizeLinear>(op)?.is_plain_int8(&graph.node(op), None).then_some(op)
}

fn tabulate(graph: &mut Graph, op: OpId) -> Option<()> {
    let dtype = graph.get::<QuantizeLinear>(op)?.int8_type(&graph.node(op))?;
    let mut real = graph.inputs(op)[0]?;
    let (mut formula, mut pieces) = (Formula::input(0), Vec::new());
    if dequantiser(graph, real).is_none() {
        let function = graph.sole_source(op, 0)?;
        let operands = graph.inputs(function);
        real = *operands.iter().flatten().find(|&&input| dequantiser(graph, input).is_some())?;
        let operand = |input: &Option<TensorId>| match input.filter(|&input| input != real) {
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
    let inputs = [(source, 0), (source, 1), (source, 2), (op, 1), (op, 2)];
    let inputs = inputs.map(|(op, position)| input(graph, op, position));
    graph.rewrite(op, Tabulated { formula, dtype }, &inputs, &pieces);
    Some(())
}

/// Fuses a function of two tensors, of which at least one is dequantised, and any clamp after it.
fn combine(graph: &mut Graph, op: OpId) -> Option<()> {
    let dtype = graph.get::<QuantizeLinear>(op)?.int8_type(&graph.node(op))?;
    let source = graph.sole_source(op, 0)?;
    let formula = crate::passes::rewriting::formula(graph, source)?;
    let nodes = formula.nodes();
    let tensor = |at: usize| match nodes[at] {
        Node::Input(position) => input(graph, source, position),
        _ => None,
    };
    let bound = |at: usize| {
        let value = match nodes[at] {
            Node::Constant(value) => value as f32,
            // The first node is an operand, so a bound that fits it adds no axis to the result.
            _ => scalar(graph, tensor(at)?, tensor(0)?)?,
        };
        (!value.is_nan()).then_some(value)
    };
    let (mut last, mut bounds) = (nodes.len() - 1, Int8Arithmetic::UNBOUNDED);
    for (side, function) in [(1, Binary::Min), (0, Binary::Max)] {
        let clamp = match nodes[last] {
            Node::Binary(found, x, limit) if found == function => {
                bound(limit).map(|limit| (x, limit))
            }
            Node::Unary(Unary::Relu, x) if function == Binary::Max => Some((x, 0.0)),
            _ => None,
        };
        (last, bounds[side]) = clamp.unwrap_or((last, bounds[side]));
    }
    let Node::Binary(function, a, b) = nodes[last] else { return None };
    let (mut inputs, mut pieces) = (Vec::new(), vec![source]);
    for operand in [tensor(a)?, tensor(b)?] {
        let found = dequantiser(graph, operand);
        inputs
            .extend(found.map_or([Some(operand), None, None], |op| {
                [0, 1, 2].map(|at| input(graph, op, at))
            }));
        pieces.extend(found);
    }
    pieces.dedup();
    inputs.extend([1, 2].map(|position| input(graph, op, position)));
    (function != Binary::Pow && pieces.len() > 1)
        .then(|| graph.rewrite(op, Int8Arithmetic { function, bounds, dtype }, &inputs, &pieces))
}

/// If an operator only moves elements, the number of leading inputs that it takes them from.
fn moved_inputs(graph: &Graph, op: OpId) -> Option<usize> {
    let moves_one = graph.get::<Flatten>(op).is_some()
        || graph.get::<Reshape>(op).is_some()
        || graph.get::<Squeeze>(op).is_some()
        || graph.get::<Transpose>(op).is_some()
        || graph.get::<Unsqueeze>(op).is_some();
    graph.get::<Concat>(op).map(|_| graph.inputs(op).len()).or(moves_one.then_some(1))
}

fn quantise_earlier(graph: &mut Graph, op: OpId) -> Result<()> {
    let is_int8 = |quantiser: &QuantizeLinear| quantiser.int8_type(&graph.node(op)).is_some();
    let quantiser = graph.get(op).copied().filter(is_int8);
    let Some((quantiser, source)) = quantiser.zip(graph.sole_source(op, 0)) else { return Ok(()) };
    let Some(count) = moved_inputs(graph, source) else { return Ok(()) };
    let mut inputs = graph.inputs(source).to_vec();
    if !inputs[..count].iter().all(|input| input.and_then(|id| dequantiser(graph, id)).is_some()) {
        return Ok(());
    }
    let mut added = Vec::new();
    for input in &mut inputs[..count] {
        let operands = [&[*input], &graph.inputs(op)[1..]].concat();
        let quantised = add_beside(graph, op, quantiser, &operands)?;
        added.extend(producer(graph, quantised));
        *input = Some(quantised);
    }
    graph.rewrite(op, graph.clone_operator(source), &inputs, &[source]);
    added.into_iter().for_each(|quantiser| _ = tabulate(graph, quantiser));
    Ok(())
}
