//! Giving back the memory of what has been simplified away.

use nervure_graph::Graph;
use nervure_tensor::Result;

use super::dead_code::remove_dead_code;
use super::repeats::share_literals;
use crate::Job;

/// Past this many tensors and operators, that repays a copy.
const LARGE_GRAPH: usize = 2000;

/// Moves a large graph to a new world, since a world keeps room for all that it ever held. The weights
/// are made next, and can then have that room.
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
