//! Emitting the finished plan.

use bevy_ecs::prelude::*;
use nervure_exec::{OpenPlan, Size};
use nervure_graph::draft::{Draft, KeptState};
use nervure_graph::{Graph, RowAxis};
use nervure_tensor::{Result, error};

use super::stage::staged;
use crate::Job;

/// The pipeline's result.
#[derive(Resource)]
pub struct Emitted {
    pub plan: OpenPlan,
    /// The states that stay in place, each with the bytes that a run leaves in its buffer.
    pub states: Vec<(KeptState, Size)>,
}

/// Puts each step of the draft in its stage.
pub fn emit(graph: &mut Graph) -> Result<()> {
    let Some(draft) = graph.world_mut().remove_resource::<Draft>() else { return Ok(()) };
    let (Job { settings, tile, states, .. }, outputs) = (Job::of(graph), graph.main().outputs());
    let kept = |&state: &KeptState| {
        let bytes = draft.bytes_in_state(state, outputs[state.output].tensor);
        Ok((state, bytes.ok_or_else(|| error!(Unplanned, "a state can't stay in place"))?))
    };
    let states = states.iter().map(kept).collect::<Result<_>>()?;
    let is_lifted = tile.as_ref().is_some_and(|tile| tile.is_lifted);
    let is_shared =
        |port: usize| !is_lifted && graph.get::<RowAxis>(outputs[port].tensor).is_none();
    let plan = staged(draft, is_shared, settings.memory_limit);
    graph.world_mut().insert_resource(Emitted { plan, states });
    Ok(())
}
