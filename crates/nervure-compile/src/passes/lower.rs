//! Lowering operators to steps.

use nervure_exec::PortLayout;
use nervure_graph::Graph;
use nervure_graph::draft::Draft;
use nervure_tensor::Result;

use crate::Job;

/// Has each operator add its steps to a [`Draft`], and connects the ports.
pub fn lower(graph: &mut Graph) -> Result<()> {
    let Job { settings, tile, .. } = Job::of(graph);
    let mut draft = match tile {
        Some(tile) if tile.is_lifted => Draft::lifted(settings.isa, tile.rows.max(1)),
        _ => Draft::new(settings.isa, tile.as_ref().map_or(1, |tile| tile.rows.max(1))),
    };
    for (port, input) in graph.main().inputs().iter().enumerate() {
        draft.bind_input(graph, input.tensor, port)?;
    }
    for op in graph.order()? {
        if settings.optimize {
            draft.lower_and_settle(graph, op)?
        } else {
            draft.lower(graph, op)?
        }
    }
    for (port, output) in graph.main().outputs().iter().enumerate() {
        let is_empty = tile.as_ref().is_some_and(|tile| {
            tile.rows == 0 && matches!(tile.outputs[port], PortLayout::Rows { .. })
        });
        if !is_empty {
            draft.bind_output(graph, output.tensor, port)?;
        }
    }
    if settings.optimize {
        draft.elide_moves();
    }
    graph.world_mut().insert_resource(draft);
    Ok(())
}
