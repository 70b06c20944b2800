//! Building a plan for many rows of a graph that was written for one.
//!
//! Each buffer that depends on an input gets a new outermost axis, which operators don't see. A step
//! is repeated along it, unless its emitter takes the axis on itself, as a product does. So any graph
//! can be lifted, and no row can affect another.

use crate::plan::spec::BufferId;
use crate::plan::spec::{Buffer, StepSpec};
use nervure_tensor::Result;

use super::PlanBuilder;
use crate::View;

impl PlanBuilder {
    /// Has a step that was written for one row serve them all, unless they would all get the same.
    pub(super) fn repeat(&mut self, step: &mut StepSpec) {
        let differs = step.inputs.iter().any(|input| self.buffers[input.buffer].row_bytes > 0);
        if self.lifted_rows > 1 && (differs || self.is_for_each_row) {
            step.repeats = self.lifted_rows;
            step.outputs.iter().for_each(|output| self.lift(output.buffer));
        }
    }

    /// Gives a buffer the new axis. Rows take turns with scratch space.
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

    /// Shows the new axis, and stops repeating steps until [`Self::hide_rows`].
    pub fn show_rows(&mut self, views: &[View]) -> (Vec<View>, usize) {
        let rows = std::mem::replace(&mut self.lifted_rows, 1);
        let stride = |view: &View| self.buffers[view.buffer].row_bytes / view.dtype().size();
        (views.iter().map(|view| view.stacked(rows, stride(view))).collect(), rows)
    }

    /// Takes the first axis of a result, which must be outermost in its buffer, as the new one.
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
