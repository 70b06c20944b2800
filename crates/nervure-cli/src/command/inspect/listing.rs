//! A TFLite subgraph's operators as its file lists them, rather than as they were translated.

use std::collections::BTreeMap;

use nervure::graph::{FileIndex, Graph, ListedOperator, Listing, OpId, Subgraph, Unsupported};
use serde_json::{Value, json};

use super::cost::total_multiply_adds;
use super::facts::{attributes, named};
use crate::command::selection::Selection;

/// Replaces what a subgraph's report says of its operators.
pub fn restate(
    report: &mut Value,
    graph: &Graph,
    subgraph: &Subgraph,
    listing: &Listing,
    chosen: Option<&Selection>,
) {
    let mut counts = BTreeMap::<_, usize>::new();
    listing.operators.iter().for_each(|op| *counts.entry(&*op.type_name).or_default() += 1);
    report["index"] = listing.index.into();
    report["signatures"] = json!(listing.signatures);
    report["operator_count"] = listing.operators.len().into();
    report["operators_by_type"] = json!(counts);
    let Some(chosen) = chosen else { return };

    let mut pieces = vec![Vec::new(); listing.operators.len()];
    for op in subgraph.operators() {
        graph.get(op).inspect(|index: &&FileIndex| pieces[index.get()].push(op));
    }
    let all = listing.operators.iter().zip(pieces).enumerate();
    report["operators"] = all
        .filter(|(index, _)| chosen.contains(*index))
        .map(|(index, (listed, pieces))| operator(graph, subgraph, index, listed, &pieces))
        .collect();
}

fn operator(
    graph: &Graph,
    subgraph: &Subgraph,
    index: usize,
    listed: &ListedOperator,
    pieces: &[OpId],
) -> Value {
    let operand = |index: usize| {
        let mut report = named(graph, subgraph.tensor_at(index)?);
        report["index"] = index.into();
        Some(report)
    };
    json!({
        "index": index,
        "name": "",
        "type": *listed.type_name,
        "supported": pieces.iter().all(|&op| graph.get::<Unsupported>(op).is_none()),
        "attributes": attributes(listed.options.iter()),
        "inputs": listed.inputs.iter().map(|input| input.and_then(operand)).collect::<Value>(),
        "outputs": listed.outputs.iter().copied().map(operand).collect::<Value>(),
        "multiply_adds": total_multiply_adds(graph, pieces.iter().copied()),
    })
}
