//! Small facts about a graph that several tools show.

use nervure::Port;
use nervure::graph::{Declared, FileIndex, Graph, Id, TensorId};

use crate::text::join;

/// A port's name, or its position if it has none.
pub fn port_name(port: &Port) -> String {
    port.name().map_or(port.position().to_string(), str::to_owned)
}

/// An operator's or a tensor's index in the file, unless the importer added it.
pub fn index_in_file(graph: &Graph, id: impl Id) -> Option<usize> {
    graph.get(id).map(|index: &FileIndex| index.get())
}

/// Shows `f32[batch, 8]`, with `?` for what isn't known.
pub fn declared_type(graph: &Graph, tensor: TensorId) -> String {
    let Declared { dtype, dims, .. } = graph.declaration(tensor);
    let sizes = dims.map_or(String::new(), |dims| format!("[{}]", join(&dims)));
    dtype.map_or("?".into(), |dtype| dtype.to_string()) + &sizes
}
