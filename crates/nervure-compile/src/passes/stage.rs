//! Staging: grouping steps that don't depend on each other.

use nervure_exec::draft::Timing;
use nervure_exec::{OpenPlan, Place, Size};
use nervure_graph::draft::Draft;

/// Steps with results this large take turns. Threads can share each, and branches that went side by
/// side would all hold their buffers at once.
const LARGE_BYTES: i64 = 1 << 20;

/// The plan in which each step that an output needs is in the first stage after those of the steps
/// that it reads from. `is_shared` tells the outputs that have no rows.
pub fn staged(draft: Draft, is_shared: impl Fn(usize) -> bool, memory_limit: usize) -> OpenPlan {
    let (needed, shared) = (needed_by(&draft, |_| true), needed_by(&draft, is_shared));
    let Draft { buffers, steps, .. } = draft;
    let [mut ready_at, mut idle_at] = [(); 2].map(|()| vec![0; buffers.len()]);
    let (mut after_large, mut timed) = (0, Vec::new());
    for (number, step) in steps.into_iter().enumerate().filter(|&(number, _)| needed[number]) {
        let result = &step.outputs[0];
        let is_large = result
            .shape
            .iter()
            .map(Size::example)
            .fold(result.element_size as i64, i64::saturating_mul)
            >= LARGE_BYTES;
        let reads = step.inputs.iter().map(|input| ready_at[input.buffer]);
        let writes = step.outputs.iter().map(|output| idle_at[output.buffer]);
        let stage = reads.chain(writes).chain(is_large.then_some(after_large)).max().unwrap_or(0);
        if is_large {
            after_large = stage + 1;
        }
        step.outputs.iter().for_each(|output| ready_at[output.buffer] = stage + 1);
        for access in step.inputs.iter().chain(&step.outputs) {
            idle_at[access.buffer] = idle_at[access.buffer].max(stage + 1);
        }
        timed.push((step, Timing { stage, is_shared: shared[number] }));
    }
    OpenPlan::new(buffers, timed, memory_limit)
}

/// For each step, whether one of some output ports needs it.
fn needed_by(draft: &Draft, is_wanted: impl Fn(usize) -> bool) -> Vec<bool> {
    let mut is_read = Vec::from_iter(
        draft
            .buffers
            .iter()
            .map(|buffer| matches!(buffer.place, Place::Output(port) if is_wanted(port))),
    );
    let mut is_needed = vec![false; draft.steps.len()];
    for (step, is_needed) in draft.steps.iter().zip(&mut is_needed).rev() {
        *is_needed = step.outputs.iter().any(|output| is_read[output.buffer]);
        step.inputs.iter().for_each(|input| is_read[input.buffer] |= *is_needed);
    }
    is_needed
}
