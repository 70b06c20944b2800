//! Lowering operators to steps.

use nervure_exec::Size;
use nervure_graph::Graph;
use nervure_graph::draft::Draft;
use nervure_tensor::Result;

use super::pin::pin_operands;
use crate::Job;

/// Has each operator add its steps to a [`Draft`], and connects the ports. If a size gets pinned, it
/// leaves no draft.
pub fn lower(graph: &mut Graph) -> Result<()> {
    let Job { settings, tile, scope, states, .. } = Job::of(graph);
    let mut draft = match tile {
        Some(tile) if tile.is_lifted => Draft::lifted(settings.isa, tile.rows.pin()),
        _ => Draft::new(settings.isa, tile.as_ref().map_or(Size::ONE, |tile| tile.rows.clone())),
    };
    for (port, input) in graph.main().inputs().iter().enumerate() {
        match states.iter().find(|state| state.input == port) {
            Some(&state) => draft.bind_state(graph, input.tensor, state)?,
            None => draft.bind_input(graph, input.tensor, port)?,
        }
    }
    let scope = scope.as_ref().expect("a signature has been applied");
    for op in graph.order()? {
        let (first_step, pinnings) = (draft.steps.len(), scope.pinnings());
        let lowered = draft.lower(graph, op);
        if lowered.is_err() {
            // It may need a constant where it has a value that follows from open sizes.
            pin_operands(graph, op);
        }
        Job::attribute(graph, op);
        if scope.pinnings() > pinnings {
            draft.skip(graph, op)?;
            continue;
        }
        lowered?;
        if settings.optimize && !graph.operator(op).is_random() {
            draft.settle_from(first_step);
        }
    }
    if !scope.pins().is_empty() {
        return Ok(());
    }
    for (port, output) in graph.main().outputs().iter().enumerate() {
        if states.iter().all(|state| state.output != port) {
            draft.bind_output(graph, output.tensor, port)?;
        }
    }
    if settings.optimize {
        draft.elide_moves();
    }
    graph.world_mut().insert_resource(draft);
    Ok(())
}
