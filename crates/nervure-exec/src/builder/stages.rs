//! Staging: grouping steps that don't depend on each other.

use slotmap::SecondaryMap;

use super::{PlanBuilder, StepId};
use crate::plan::spec::{Access, Timing};
use crate::{OpenPlan, Place, Size};

/// Steps with results this large go in separate stages. Each is enough work for several threads,
/// and running them side by side would keep all of their buffers live at once.
const LARGE_BYTES: i64 = 1 << 20;

impl PlanBuilder {
    /// Drops the steps that no output needs, and puts each of the others in the earliest stage that
    /// its operands allow. `is_shared` says whether an output port has no row axis.
    pub fn finish(mut self, is_shared: &dyn Fn(usize) -> bool, memory_limit: usize) -> OpenPlan {
        let (needed, shared) = (self.needed_by(&|_| true), self.needed_by(is_shared));
        // For each buffer, the first stage that may read it, and the first that may write it.
        let mut readable_at = SecondaryMap::from_iter(self.buffers.keys().map(|id| (id, 0)));
        let mut writable_at = readable_at.clone();
        let (mut after_large, mut timed) = (0, Vec::with_capacity(needed.len()));
        for &id in self.order.iter().filter(|&&id| needed.contains_key(id)) {
            let step = self.steps.remove(id).expect("a step that is needed is there");
            let Access { shape, element_size, .. } = &step.outputs[0];
            let bytes =
                shape.iter().map(Size::example).fold(*element_size as i64, i64::saturating_mul);
            let is_large = bytes >= LARGE_BYTES;
            let reads = step.inputs.iter().map(|input| readable_at[input.buffer]);
            let writes = step.outputs.iter().map(|output| writable_at[output.buffer]);
            let stage =
                reads.chain(writes).chain(is_large.then_some(after_large)).max().unwrap_or(0);
            if is_large {
                after_large = stage + 1;
            }
            step.outputs.iter().for_each(|output| readable_at[output.buffer] = stage + 1);
            for access in step.accesses() {
                writable_at[access.buffer] = writable_at[access.buffer].max(stage + 1);
            }
            timed.push((step, Timing { stage, is_shared: shared.contains_key(id) }));
        }
        OpenPlan::new(&self.buffers, timed, memory_limit)
    }

    /// The steps that the wanted output ports depend on.
    fn needed_by(&self, is_wanted: &dyn Fn(usize) -> bool) -> SecondaryMap<StepId, ()> {
        let is_output = |place: &Place| matches!(*place, Place::Output(port) if is_wanted(port));
        let mut is_read = SecondaryMap::from_iter(
            self.buffers.iter().map(|(id, buffer)| (id, is_output(&buffer.place))),
        );
        let mut needed = SecondaryMap::new();
        for (id, step) in self.steps_from(0).rev() {
            if step.outputs.iter().any(|output| is_read[output.buffer]) {
                needed.insert(id, ());
                step.inputs.iter().for_each(|input| is_read[input.buffer] = true);
            }
        }
        needed
    }
}
