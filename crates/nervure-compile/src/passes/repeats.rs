//! Merging of operators that compute the same thing.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use nervure_graph::{Constant, Graph, TensorId, TensorType};
use nervure_tensor::Result;

/// Constants up to this size are compared by value: exporters write each literal afresh.
const LITERAL_BYTES: usize = 64;

#[derive(PartialEq, Eq, Hash)]
enum Operand {
    Omitted,
    Tensor(TensorId),
    Literal(TensorType, Vec<u8>),
}

/// Keeps the first of several operators with the same type, attributes and inputs.
pub fn merge_repeats(graph: &mut Graph) -> Result<()> {
    let mut seen = HashMap::new();
    for op in graph.order()? {
        if graph.operator(op).is_random() || !graph.bodies(op).is_empty() {
            continue;
        }
        let inputs = graph
            .inputs(op)
            .iter()
            .map(|&input| operand(graph, input))
            .collect::<Result<Vec<_>>>()?;
        let given: Vec<_> = graph.outputs(op).iter().map(Option::is_some).collect();
        match seen.entry((format!("{:?}", graph.operator(op)), inputs, given)) {
            Entry::Vacant(entry) => _ = entry.insert(op),
            Entry::Occupied(first) if graph.same_operator(*first.get(), op) => {
                let (repeated, kept) =
                    (graph.outputs(op).clone(), graph.outputs(*first.get()).clone());
                repeated
                    .iter()
                    .flatten()
                    .zip(kept.iter().flatten())
                    .for_each(|(&old, &new)| graph.replace_uses(old, new));
                graph.remove_if_unused(op);
            }
            Entry::Occupied(_) => {}
        }
    }
    Ok(())
}

fn operand(graph: &Graph, input: Option<TensorId>) -> Result<Operand> {
    let Some(tensor) = input else { return Ok(Operand::Omitted) };
    Ok(
        match graph
            .get::<Constant>(tensor)
            .filter(|constant| constant.bytes() <= LITERAL_BYTES && !constant.is_deferred())
        {
            Some(literal) => {
                Operand::Literal(literal.tensor_type(), literal.value()?.as_bytes().to_vec())
            }
            None => Operand::Tensor(tensor),
        },
    )
}
