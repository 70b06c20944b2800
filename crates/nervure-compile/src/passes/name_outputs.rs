//! Output naming.

use std::collections::{HashMap, HashSet};

use nervure_graph::Graph;
use nervure_tensor::Result;

/// Adds to each output the other names that its tensor has gathered, such as the one that it had
/// before an `Identity`. A name that a port has already, or that two outputs could claim, is left out.
pub fn name_outputs(graph: &mut Graph) -> Result<()> {
    for id in graph.subgraphs().to_vec() {
        let subgraph = graph.subgraph(id);
        let terminals = subgraph.inputs().iter().chain(subgraph.outputs());
        let taken: HashSet<_> = terminals.flat_map(|terminal| &terminal.names).collect();
        let mut claims = HashMap::<_, usize>::new();
        subgraph.outputs().iter().for_each(|output| *claims.entry(output.tensor).or_default() += 1);

        let mut aliases = Vec::new();
        for (port, output) in
            subgraph.outputs().iter().enumerate().filter(|(_, output)| claims[&output.tensor] == 1)
        {
            let free = graph.names(output.tensor).iter().filter(|name| !taken.contains(name));
            aliases.extend(free.map(|name| (port, name.clone())));
        }
        aliases.into_iter().for_each(|(port, name)| graph.add_output_name(id, port, name));
    }
    Ok(())
}
