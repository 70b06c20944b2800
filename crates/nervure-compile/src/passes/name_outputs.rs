//! Output naming.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bevy_ecs::prelude::*;
use nervure_graph::{Id, Names, Subgraph};

/// Every name by which callers can ask for a tensor that is an output.
#[derive(Component, Clone, Debug, PartialEq, Eq)]
#[component(immutable, storage = "SparseSet")]
#[non_exhaustive]
pub struct OutputNames(pub Vec<Arc<str>>);

/// Adds to each output the other names that its tensor has gathered, such as the one that it had
/// before an `Identity`. A name that a port has already, or that two outputs could claim, is left out.
pub fn name_outputs(subgraphs: Query<&mut Subgraph>, names: Query<&Names>, mut commands: Commands) {
    for mut subgraph in subgraphs {
        let ports = subgraph.inputs().iter().chain(subgraph.outputs());
        let taken: HashSet<_> = ports.flat_map(|port| port.names.clone()).collect();
        let mut ports_by_tensor = HashMap::<_, Vec<_>>::new();
        for (port, output) in subgraph.outputs().iter().enumerate() {
            ports_by_tensor.entry(output.tensor.entity()).or_default().push(port);
        }
        for (tensor, ports) in ports_by_tensor {
            if let (&[port], Ok(gathered)) = (&ports[..], names.get(tensor)) {
                let free = gathered.iter().filter(|&name| !taken.contains(name));
                free.for_each(|name| subgraph.add_output_name(port, name.clone()));
            }
            let all = ports.iter().flat_map(|&port| subgraph.outputs()[port].names.clone());
            commands.entity(tensor).insert(OutputNames(all.collect()));
        }
    }
}
