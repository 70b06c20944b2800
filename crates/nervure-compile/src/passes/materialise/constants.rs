//! Making deferred constants.

use bevy_ecs::prelude::*;
use nervure_graph::{Constant, Graph, GraphRef, Id, Role, TensorId, Uses};
use nervure_tensor::Result;

use crate::Job;

/// Marks a constant that was deferred, and whose value the compiler has made.
#[derive(Component, Clone, Copy, Debug)]
#[component(storage = "SparseSet")]
#[non_exhaustive]
pub struct Materialised;

/// Makes each deferred constant whose value is used, once for all plans. From then on the model
/// needs neither its file nor any maker.
pub fn materialise_constants(
    graph: GraphRef,
    constants: Query<(&TensorId, &Constant, &Uses)>,
    job: Res<Job>,
    mut commands: Commands,
) -> bevy_ecs::error::Result {
    let is_read = |uses: &Uses| {
        uses.is_output()
            || uses.readers().any(|(op, position)| graph.operator(op).role(position) != Role::Type)
    };
    let wanted = constants
        .iter()
        .filter(|(_, constant, uses)| constant.is_deferred() && is_read(uses) && !job.is_dry_run);
    let mut wanted = Vec::from_iter(wanted.map(|(&tensor, constant, _)| (tensor, constant)));
    // Queries have no fixed order, and makers should be called in the same one each time.
    wanted.sort_unstable_by_key(|&(tensor, _)| tensor);
    let bytes = wanted.iter().map(|(_, constant)| constant.bytes()).fold(0, usize::saturating_add);
    job.settings.ensure_fits(bytes, || "the weights".into())?;
    for (tensor, constant) in wanted {
        commands.entity(tensor.entity()).insert(make(&graph, tensor, constant)?);
    }
    Ok(())
}

/// Makes a tensor's value now, if it is a deferred constant.
pub fn materialise(graph: &mut Graph, tensor: TensorId) -> Result<()> {
    match graph.get::<Constant>(tensor).filter(|constant| constant.is_deferred()) {
        Some(constant) => make(graph, tensor, constant).map(|made| graph.set(tensor, made)),
        None => Ok(()),
    }
}

fn make(graph: &Graph, tensor: TensorId, constant: &Constant) -> Result<(Constant, Materialised)> {
    let name = || format!("constant {}", graph.describe_tensor(tensor));
    Job::of(graph).settings.ensure_fits(constant.bytes(), name)?;
    Ok((constant.materialised().map_err(|error| error.context(name()))?, Materialised))
}
