//! Lifting: building a plan for many rows from a graph that was exported for a batch of 1.
//!
//! Each buffer that depends on an input gets a new outermost axis, which operators don't see. A
//! step is repeated along it, unless the step handles the axis itself, as a GEMM does. So any graph
//! can be lifted, and no row can affect another.

use nervure_tensor::Result;

use super::PlanBuilder;
use crate::View;
use crate::plan::spec::{Buffer, BufferId, StepSpec};

impl PlanBuilder {
    /// Repeats a step for each row, unless its result would be the same for all of them.
    pub(super) fn repeat(&mut self, step: &mut StepSpec) {
        let differs = step.inputs.iter().any(|input| self.buffers[input.buffer].row_bytes > 0);
        if self.lifted_rows > 1 && (differs || self.is_for_each_row) {
            step.repeats = self.lifted_rows;
            step.outputs.iter().for_each(|output| self.lift(output.buffer));
        }
    }

    /// Gives a buffer the row axis. Scratch space doesn't get it, since rows use that in turn.
    pub(super) fn lift(&mut self, buffer: BufferId) {
        if let Buffer { bytes: Some(bytes), row_bytes: row_bytes @ 0, .. } =
            &mut self.buffers[buffer]
            && self.lifted_rows > 1
        {
            (*row_bytes, *bytes) = (bytes.pin(), &*bytes * self.lifted_rows);
        }
    }

    /// Whether a view differs from row to row.
    pub fn is_lifted(&self, view: &View) -> bool {
        self.lifted_rows > 1 && self.buffers[view.buffer].row_bytes > 0
    }

    /// Returns the views with the row axis first, and the number of rows. Steps aren't repeated
    /// from now until [`Self::hide_rows`].
    pub fn show_rows(&mut self, views: &[View]) -> (Vec<View>, usize) {
        let rows = std::mem::replace(&mut self.lifted_rows, 1);
        let stride = |view: &View| self.buffers[view.buffer].row_bytes / view.dtype().size();
        (views.iter().map(|view| view.stacked(rows, stride(view))).collect(), rows)
    }

    /// Hides a result's first axis as the row axis. That axis must be outermost in its buffer.
    pub fn hide_rows(&mut self, result: Result<View>, rows: usize) -> Result<View> {
        self.lifted_rows = rows;
        let result = result?;
        if result.elements() > 0 {
            self.buffers[result.buffer].row_bytes =
                result.strides()[0] as usize * result.dtype().size();
        }
        Ok(result.indexed(0, 0))
    }
}
