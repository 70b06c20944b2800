//! Giving back the memory of what has been simplified away.

use nervure_graph::Graph;
use nervure_tensor::Result;

use super::common_subexpressions::share_literals;
use crate::Job;
use crate::passes::dead_code::remove_dead_code;

/// A graph that has had more tensors and operators than this is worth copying.
const LARGE_GRAPH: usize = 2000;

/// Moves a large graph to a new world, since a world never frees the memory of removed entities.
/// The weights are made next, and can reuse that memory.
pub fn compact(graph: &mut Graph) -> Result<()> {
    if graph.serial_count() > LARGE_GRAPH {
        share_literals(graph)?;
        remove_dead_code(graph)?;
        let job = Job::of(graph).clone();
        *graph = graph.clone();
        job.attach(graph);
    }
    Ok(())
}
