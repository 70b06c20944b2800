//! Staging: grouping steps that don't depend on each other.

use bevy_ecs::prelude::*;
use nervure_exec::Place;
use nervure_graph::Graph;
use nervure_graph::draft::Draft;
use nervure_tensor::Result;

/// Steps with results this large take turns. Threads can share each, and branches that went side by
/// side would all hold their buffers at once.
const LARGE_BYTES: usize = 1 << 20;

/// The stage of each step of a draft, and none for a step that no output needs.
#[derive(Resource)]
pub struct Stages(pub Vec<Option<usize>>);

/// Puts each step in the first stage after those of the steps that it reads from. One that fills a
/// margin also waits for those that have used its buffer.
pub fn stage(graph: &mut Graph) -> Result<()> {
    let stages = Stages::of(graph.world().resource());
    graph.world_mut().insert_resource(stages);
    Ok(())
}

impl Stages {
    pub fn of(draft: &Draft) -> Self {
        let mut is_needed: Vec<_> =
            draft.buffers.iter().map(|buffer| matches!(buffer.place, Place::Output(_))).collect();
        let mut stages = vec![None; draft.steps.len()];
        for (step, stage) in draft.steps.iter().zip(&mut stages).rev() {
            if step.outputs.iter().any(|output| is_needed[output.buffer]) {
                step.inputs.iter().for_each(|input| is_needed[input.buffer] = true);
                *stage = Some(0);
            }
        }

        let [mut ready_at, mut idle_at] = [(); 2].map(|()| vec![0; draft.buffers.len()]);
        let mut after_large = 0;
        for (step, stage) in draft.steps.iter().zip(&mut stages) {
            let Some(stage) = stage else { continue };
            let is_large = step.grid.is_some() && step.outputs[0].bytes.len() >= LARGE_BYTES;
            let reads = step.inputs.iter().map(|input| ready_at[input.buffer]);
            *stage = reads
                .chain(is_large.then_some(after_large))
                .chain(step.outputs.iter().map(|output| idle_at[output.buffer]))
                .max()
                .unwrap_or(0);
            if is_large {
                after_large = *stage + 1;
            }
            step.outputs.iter().for_each(|output| ready_at[output.buffer] = *stage + 1);
            for access in step.inputs.iter().chain(&step.outputs) {
                idle_at[access.buffer] = idle_at[access.buffer].max(*stage + 1);
            }
        }
        Self(stages)
    }
}
