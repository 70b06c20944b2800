//! `nervure inspect`.

use std::path::PathBuf;

use nervure::graph::{Graph, SubgraphId, TensorType, Terminal};
use nervure::{Escaped, Options, Result};
use serde_json::{Value, json};

use crate::table::table;

#[derive(clap::Args)]
pub struct Inspect {
    /// The model's file
    model: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Inspect {
    pub fn execute(self) -> Result<String> {
        let graph = Options::new().read(&self.model)?;
        let subgraphs = graph.subgraphs().iter();
        Ok(if self.json {
            let subgraphs: Vec<_> = subgraphs.map(|&id| as_json(&graph, id)).collect();
            format!("{}\n", json!({ "subgraphs": subgraphs }))
        } else {
            subgraphs.map(|&id| as_text(&graph, id)).collect()
        })
    }
}

fn type_of(graph: &Graph, port: &Terminal) -> String {
    graph.get::<TensorType>(port.tensor).map_or("?".into(), TensorType::to_string)
}

fn as_json(graph: &Graph, id: SubgraphId) -> Value {
    let subgraph = graph.subgraph(id);
    let ports = |ports: &[Terminal]| -> Vec<_> {
        let port = |port: &Terminal| json!({ "name": port.names.first().map(|name| &**name), "type": type_of(graph, port) });
        ports.iter().map(port).collect()
    };
    let counts = graph.operators_by_type(id).into_iter().map(|(name, ops)| (name, ops.len()));
    json!({
        "index": subgraph.index(),
        "name": subgraph.name(),
        "inputs": ports(subgraph.inputs()),
        "outputs": ports(subgraph.outputs()),
        "operators_by_type": counts.collect::<Value>(),
    })
}

fn as_text(graph: &Graph, id: SubgraphId) -> String {
    let subgraph = graph.subgraph(id);
    let ports = |ports: &[Terminal]| {
        table("    ", ports.iter().map(|port| [port.names.join(", "), type_of(graph, port)]))
    };
    let by_type = graph.operators_by_type(id).into_iter();
    format!(
        "subgraph {} `{}`\n  inputs\n{}  outputs\n{}  operators\n{}",
        subgraph.index(),
        Escaped(subgraph.name()),
        ports(subgraph.inputs()),
        ports(subgraph.outputs()),
        table("    ", by_type.map(|(name, ops)| [name.to_owned(), ops.len().to_string()])),
    )
}
