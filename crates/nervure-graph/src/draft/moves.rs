//! Having results written where they would only have been copied to, as the parts of a join are.

use nervure_exec::{Place, Size};

use super::{BufferId, Draft, covers};

impl Draft {
    /// Drops each move of a whole buffer of the arena, which becomes a part of the move's target.
    pub fn elide_moves(&mut self) {
        // Lifted rows lie apart.
        if self.lifted_rows > 1 {
            return;
        }
        let mut homes: Vec<Option<(BufferId, Size)>> = vec![None; self.buffers.len()];
        self.steps.retain(|step| {
            let (true, [source], [target]) = (step.is_move, &step.inputs[..], &step.outputs[..])
            else {
                return true;
            };
            let (buffer, home) = (&self.buffers[source.buffer], &mut homes[source.buffer]);
            let is_free =
                matches!(buffer.place, Place::Arena) && covers(source, buffer) && home.is_none();
            if is_free {
                *home = Some((target.buffer, target.start.clone()));
            }
            !is_free
        });
        for step in &mut self.steps {
            for access in step.inputs.iter_mut().chain(&mut step.outputs) {
                while let Some((buffer, offset)) = &homes[access.buffer] {
                    (access.buffer, access.start) = (*buffer, &access.start + offset);
                }
            }
        }
    }
}
