//! From a file to a graph: its subgraphs, their ports and their names.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use nervure_graph::{Graph, Limits, Listing, OpId, Registry, SubgraphId};
use nervure_tensor::{Result, Tensor, bail, error, join};

use crate::file::{File, Signature, StoredSubgraph};
use crate::translator::Translator;

/// What the importer needs from the crates above it, and its limits.
pub struct Host<'a> {
    /// The operators that the file's operators are translated into.
    pub registry: &'a Registry,
    /// Infers one operator's outputs, if all of its inputs have types.
    pub infer: fn(&mut Graph, OpId) -> Result<()>,
    /// Runs a graph that has no inputs, for the values that a model computes once.
    pub evaluate: &'a dyn Fn(Graph) -> Result<Vec<Tensor>>,
    /// How far nesting, copying subgraphs and unrolling sequences may go.
    pub limits: Limits,
}

/// Reads a model. Its main subgraph is that of the named signature, or else the file's first.
///
/// The file's other subgraphs follow in order, each on its own, for inspection only. Control flow
/// runs copies of them, which come last. An operator that can't be run becomes an `Unsupported`
/// node.
pub fn read(bytes: Vec<u8>, signature: Option<&str>, host: &Host<'_>) -> Result<Graph> {
    let file = File::decode(bytes)?;
    let chosen = signature.map(|name| find_signature(&file, name)).transpose()?;
    let entry = chosen.map_or(0, |signature| signature.subgraph);
    let mut signatures = vec![Vec::new(); file.subgraphs.len()];
    file.signatures.iter().for_each(|entry| signatures[entry.subgraph].push(entry));

    let mut graph = Graph::default();
    let order =
        [entry].into_iter().chain((0..file.subgraphs.len()).filter(|&other| other != entry));
    let add = |index: usize| {
        let (stored, mut listing) = (&file.subgraphs[index], Listing::default());
        let id = graph.add_subgraph(&stored.name, &file.subgraphs[0].name);
        (listing.index, listing.operators) = (index, stored.operators.clone());
        listing.signatures = signatures[index].iter().map(|entry| entry.name.clone()).collect();
        graph.set_file_node_count(id, stored.operators.len());
        graph.set(id, listing);
        (index, id)
    };
    let subgraphs = Vec::from_iter(order.map(add));

    let mut translator = Translator::new(graph, &file, host);
    for (index, id) in subgraphs {
        let signature = chosen.filter(|_| index == entry).or(signatures[index].first().copied());
        let done = translator.root(index, id, index == entry).and_then(|()| {
            let (graph, stored) = (&mut translator.graph, &file.subgraphs[index]);
            signature.map_or(Ok(()), |signature| name_ports(graph, id, stored, signature))
        });
        done.map_err(|error| match file.subgraphs.len() {
            1 => error,
            _ => error.context(format_args!("subgraph {index}")),
        })?;
    }
    Ok(translator.graph)
}

fn find_signature<'a>(file: &'a File, name: &str) -> Result<&'a Signature> {
    file.signatures.iter().find(|entry| entry.name == name).ok_or_else(|| {
        let names = join(file.signatures.iter().map(|entry| format!("`{}`", entry.name)));
        let names = if names.is_empty() { "none" } else { &names };
        error!(UnknownKey, "there is no signature `{name}`: the model has {names}")
    })
}

/// Adds a signature's names to the ports. If the signature gives a port the name of another port's
/// tensor, the signature wins, since that is what the model's author wrote.
fn name_ports(
    graph: &mut Graph,
    id: SubgraphId,
    stored: &StoredSubgraph,
    signature: &Signature,
) -> Result<()> {
    let sides = [(&signature.inputs, &stored.inputs), (&signature.outputs, &stored.outputs)];
    let mut aliases = [Vec::new(), Vec::new()];
    for ((named, ports), aliases) in sides.into_iter().zip(&mut aliases) {
        let positions: HashMap<_, _> =
            ports.iter().enumerate().rev().map(|(a, b)| (b, a)).collect();
        let mut taken = HashSet::new();
        for (name, tensor) in named {
            let Some(&position) = positions.get(tensor) else {
                let entry = &signature.name;
                bail!(
                    InvalidModel,
                    "signature `{entry}` names tensor {tensor}, which isn't a port"
                );
            };
            if !name.is_empty() && taken.insert(name) {
                aliases.push((position, Arc::<str>::from(name.as_str())));
            }
        }
    }
    graph.edit_ports(id, |inputs, outputs| {
        for (ports, aliases) in [inputs, outputs].into_iter().zip(aliases) {
            let owners: HashMap<_, _> =
                aliases.iter().map(|(position, name)| (name, ports[*position].tensor)).collect();
            for port in ports.iter_mut().filter(|port| port.variable.is_none()) {
                port.names
                    .retain(|name| owners.get(name).is_none_or(|&owner| owner == port.tensor));
            }
            for (position, name) in aliases {
                if ports[position].names.first() != Some(&name) {
                    ports[position].names.push(name);
                }
            }
        }
    });
    Ok(())
}
