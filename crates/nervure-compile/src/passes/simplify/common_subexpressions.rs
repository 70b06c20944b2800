//! Common-subexpression elimination.

use std::collections::HashMap;

use nervure_graph::{Constant, Graph, Id, OpId, TensorId, TensorType};
use nervure_tensor::Result;

/// Constants up to this size are compared by value: exporters write each literal afresh.
const LITERAL_BYTES: usize = 64;

#[derive(PartialEq, Eq, Hash)]
enum Operand {
    Omitted,
    Tensor(TensorId),
    Literal(TensorType, Vec<u8>),
    /// A larger constant, by its identity.
    Constant(u64),
}

/// Keeps the first of several operators with the same type, attributes and inputs.
pub fn merge_duplicates(graph: &mut Graph) -> Result<()> {
    merge(graph, |_, _| true)
}

/// Merges equal operators that prepare weights which several layers share. Folding would otherwise
/// make a copy of the weights for each layer.
pub fn share_weights(graph: &mut Graph) -> Result<()> {
    let mut is_fixed = vec![false; graph.serial_count()];
    merge(graph, |graph, op| {
        let is_known = |&input: &TensorId| is_fixed[input.serial()] || graph.is_constant(input);
        let inputs = graph.inputs(op).iter().flatten();
        if !inputs.clone().all(is_known) {
            return false;
        }
        graph.outputs(op).iter().flatten().for_each(|output| is_fixed[output.serial()] = true);
        inputs.take(1).any(|&first| {
            graph.uses(first).readers().len() > 1 || graph.uses(first).producer().is_some()
        })
    })
}

/// Has all readers of equal literals read the first. The others are left unused.
pub fn share_literals(graph: &mut Graph) -> Result<()> {
    let mut seen = HashMap::new();
    for op in graph.order()? {
        for (position, &input) in graph.inputs(op).clone().iter().enumerate() {
            if let (literal @ Operand::Literal(..), Some(input)) = (operand(graph, input)?, input) {
                let first = *seen.entry((graph.owner(input), literal)).or_insert(input);
                graph.set_input(op, position, first);
            }
        }
    }
    Ok(())
}

fn merge(graph: &mut Graph, mut is_wanted: impl FnMut(&Graph, OpId) -> bool) -> Result<()> {
    let (mut by_operands, mut by_attributes) = (HashMap::new(), HashMap::new());
    for op in graph.order()? {
        if !is_wanted(graph, op) || graph.operator(op).is_random() || !graph.bodies(op).is_empty() {
            continue;
        }
        let inputs = graph.inputs(op).iter().map(|&input| operand(graph, input));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let has_outputs: Vec<_> = graph.outputs(op).iter().map(Option::is_some).collect();
        let mut first = *by_operands.entry((inputs, has_outputs)).or_insert(op);
        // Text is the only way to hash an operator, and tells 0.0 from -0.0. It is slow, so only
        // those that share their operands are formatted.
        let text = |op| format!("{:?}", graph.operator(op));
        if first != op && !(graph.same_operator(first, op) && text(first) == text(op)) {
            first = *by_attributes.entry((first, text(op))).or_insert(op);
        }
        if first != op && graph.same_operator(first, op) {
            let (repeated, kept) = (graph.outputs(op).clone(), graph.outputs(first).clone());
            for (&old, &new) in repeated.iter().flatten().zip(kept.iter().flatten()) {
                graph.replace_uses(old, new);
            }
            graph.remove_if_unused(op);
        }
    }
    Ok(())
}

fn operand(graph: &Graph, input: Option<TensorId>) -> Result<Operand> {
    let Some(tensor) = input else { return Ok(Operand::Omitted) };
    Ok(match graph.get::<Constant>(tensor) {
        Some(literal) if literal.bytes() <= LITERAL_BYTES && !literal.is_deferred() => {
            Operand::Literal(literal.tensor_type(), literal.value()?.as_bytes().to_vec())
        }
        Some(constant) => Operand::Constant(constant.identity()),
        None => Operand::Tensor(tensor),
    })
}
