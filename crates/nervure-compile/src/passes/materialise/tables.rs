//! Laying out lookup tables.

use bevy_ecs::prelude::*;
use nervure_graph::{GraphRef, Id, OpId};
use nervure_ops::remap::{Remap, RemapGather};

/// How the table of an operator that remaps ids is laid out for SIMD lookups.
#[derive(Component, Clone, Copy, Debug, PartialEq, Eq)]
#[component(immutable)]
#[non_exhaustive]
pub struct TableLayout {
    /// `permuted` if it fits in registers, `direct` if its keys are close together, or else `hashed`.
    pub kind: &'static str,
    /// The number of keys.
    pub keys: usize,
}

/// Chooses each table's layout from its keys and builds it, once for all plans.
pub fn lay_out_tables(
    graph: GraphRef,
    remaps: Query<(&OpId, &Remap)>,
    gathers: Query<(&OpId, &RemapGather)>,
    mut commands: Commands,
) -> Result {
    let gathers = gathers.iter().map(|(op, RemapGather(remap))| (op, remap));
    for (&op, Remap { table, .. }) in remaps.iter().chain(gathers) {
        if let Some(ids) = graph.node(op).optional(0) {
            let lookup = table.lookup(ids.dtype).map_err(|error| error.at(&graph.label(op)))?;
            let layout = TableLayout { kind: lookup.layout(), keys: table.len() };
            commands.entity(op.entity()).insert(layout);
        }
    }
    Ok(())
}
