//! Copy elision: a step writes straight to where its result would be copied, as for `Concat`.

use slotmap::SecondaryMap;

use super::PlanBuilder;
use crate::Place;

impl PlanBuilder {
    /// Removes each copy of a whole arena buffer, and makes that buffer a part of the copy's
    /// target.
    pub fn elide_moves(&mut self) {
        // The rows of a lifted buffer wouldn't be contiguous within the target.
        if self.lifted_rows > 1 {
            return;
        }
        // For each buffer that is removed, the buffer that it becomes a part of, and the offset there.
        let mut moved = SecondaryMap::new();
        for &id in &self.order {
            if let Some(step) = self.steps.get(id).filter(|step| step.is_move)
                && let ([source], [target]) = (&step.inputs[..], &step.outputs[..])
                && let Some(buffer) = self.buffers.get(source.buffer)
                && matches!(buffer.place, Place::Arena)
                && source.covers(buffer)
            {
                moved.insert(source.buffer, (target.buffer, target.start.clone()));
                self.buffers.remove(source.buffer);
                self.steps.remove(id);
            }
        }
        for step in self.steps.values_mut() {
            for access in step.inputs.iter_mut().chain(&mut step.outputs) {
                while let Some((buffer, offset)) = moved.get(access.buffer) {
                    (access.buffer, access.start) = (*buffer, &access.start + offset);
                }
            }
        }
    }
}
