//! Lowering operators to the steps of a plan.

use bevy_ecs::prelude::*;
use nervure_exec::{InPlaceState, OpenPlan, Place, PlanBuilder, Size};
use nervure_graph::{Graph, LoweredGraph, RowAxis};
use nervure_ops::copy_kernel;
use nervure_tensor::{Result, error};

use crate::Job;
use crate::passes::specialise::pin_operands;

/// The pipeline's result.
#[derive(Resource)]
pub struct EmittedPlan {
    /// The plan.
    pub plan: OpenPlan,
    /// The states that stay in place, each with the bytes that a run leaves in its buffer.
    pub states: Vec<(InPlaceState, Size)>,
}

/// Has each operator add its steps to a plan, and leaves that in the world as [`EmittedPlan`]. If a size gets
/// pinned, it leaves nothing.
pub fn lower(graph: &mut Graph) -> Result<()> {
    let Some(mut lowered) = lower_operators(graph)? else { return Ok(()) };
    let (Job { settings, tile, states, .. }, outputs) = (Job::of(graph), graph.main().outputs());
    let mut in_place = Vec::new();
    for (port, output) in outputs.iter().enumerate() {
        let view = lowered.view(graph, output.tensor)?;
        match states.iter().find(|state| state.output == port) {
            Some(&state) => {
                let bytes = lowered.plan.bytes_in_state(state, &view);
                let unplanned = || error!(Unplanned, "a state can't stay in place");
                in_place.push((state, bytes.ok_or_else(unplanned)?));
            }
            None => lowered.plan.output(port, view)?,
        }
    }
    if settings.optimize {
        lowered.plan.elide_moves();
    }
    let is_lifted = tile.as_ref().is_some_and(|tile| tile.is_lifted);
    let is_shared =
        |port: usize| !is_lifted && graph.get::<RowAxis>(outputs[port].tensor).is_none();
    let plan = lowered.plan.finish(&is_shared, settings.memory_limit);
    graph.world_mut().insert_resource(EmittedPlan { plan, states: in_place });
    Ok(())
}

fn lower_operators(graph: &Graph) -> Result<Option<LoweredGraph>> {
    let Job { settings, tile, scope, states, .. } = Job::of(graph);
    let mut lowered = LoweredGraph::new(match tile {
        Some(tile) if tile.is_lifted => PlanBuilder::lifted(copy_kernel(graph), tile.rows.pin()),
        Some(tile) => PlanBuilder::new(copy_kernel(graph), tile.rows.clone()),
        None => PlanBuilder::new(copy_kernel(graph), Size::ONE),
    });
    for (port, input) in graph.main().inputs().iter().enumerate() {
        let (dtype, dims) = graph.open_type(input.tensor)?;
        let view = match states.iter().find(|state| state.input == port) {
            Some(&state) => lowered.plan.state(state, dtype, &dims)?,
            None => lowered.plan.input(port, dtype, dims)?,
        };
        lowered.bind(input.tensor, view);
    }
    let scope = scope.as_ref().expect("a signature has been applied");
    for op in graph.order()? {
        let (first_step, pin_count) = (lowered.plan.steps_added(), scope.pin_count());
        let outcome = lowered.lower(graph, op);
        if outcome.is_err() {
            // The operator may need a constant where it has a value that depends on open sizes.
            pin_operands(graph, op);
        }
        Job::attribute(graph, op);
        if scope.pin_count() > pin_count {
            // This plan will be dropped, but going on with dummy outputs finds all pins in one try.
            for &output in graph.outputs(op).iter().flatten() {
                let (dtype, dims) = graph.open_type(output)?;
                let blank = lowered.plan.buffer(Place::Arena, dtype, dims)?;
                lowered.bind(output, blank);
            }
            continue;
        }
        outcome?;
        if settings.optimize && !graph.operator(op).is_random() {
            lowered.plan.fold_steps_from(first_step);
        }
    }
    Ok(scope.pins().is_empty().then_some(lowered))
}
