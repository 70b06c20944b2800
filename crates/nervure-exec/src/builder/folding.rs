//! Constant folding of steps, such as those that prepare an operator's weights.

use std::sync::Arc;

use nervure_tensor::{DType, Result, Tensor};
use slotmap::{SlotMap, SparseSecondaryMap};

use super::PlanBuilder;
use crate::plan::spec::{Access, Buffer, Timing};
use crate::{OpenPlan, Place, StepSpec};

/// Plans don't share what is folded here, so larger results are computed in each run instead.
const MAX_FOLDED_BYTES: i64 = 1 << 20;

impl PlanBuilder {
    /// Runs each step from `first` on that reads only constants, and replaces it by its results.
    pub fn fold_steps_from(&mut self, first: usize) {
        if !self.steps_from(first).any(|(_, step)| self.can_fold(step)) {
            return;
        }
        let mut writers = SparseSecondaryMap::new();
        for output in self.steps_from(first).flat_map(|(_, step)| &step.outputs) {
            writers.insert(output.buffer, writers.get(output.buffer).unwrap_or(&0) + 1);
        }
        for position in first..self.order.len() {
            let id = self.order[position];
            let step = &self.steps[id];
            let is_sole_writer = step.outputs.iter().all(|output| writers[output.buffer] == 1);
            // A step that fails is kept, since it may never be needed.
            if is_sole_writer && self.can_fold(step) && self.fold(step.clone()).is_ok() {
                self.steps.remove(id);
            }
        }
    }

    fn can_fold(&self, step: &StepSpec) -> bool {
        let is_constant = |input: &Access| {
            let mut sizes = input.shape.iter().chain(&input.strides).chain([&input.start]);
            matches!(self.buffers[input.buffer].place, Place::Constant(_))
                && sizes.all(|size| size.known().is_some())
        };
        let result_bytes = |output: &Access| match &self.buffers[output.buffer] {
            Buffer { bytes: None, .. } => Some(0),
            buffer @ Buffer { place: Place::Arena, bytes: Some(bytes), row_bytes: 0 }
                if output.covers(buffer) =>
            {
                bytes.known()
            }
            _ => None,
        };
        let total_bytes = || step.outputs.iter().map(result_bytes).sum::<Option<i64>>();
        step.inputs.iter().all(is_constant)
            && step.sizes.iter().all(|size| size.known().is_some())
            && total_bytes().is_some_and(|bytes| bytes <= MAX_FOLDED_BYTES)
    }

    /// Runs a step as a plan of its own, whose outputs are the step's results.
    fn fold(&mut self, mut step: StepSpec) -> Result<()> {
        let (mut buffers, mut written, mut results) = (SlotMap::with_key(), Vec::new(), Vec::new());
        for access in step.inputs.iter_mut().chain(&mut step.outputs) {
            let mut buffer = self.buffers[access.buffer].clone();
            if let Buffer { place: place @ Place::Arena, bytes: Some(bytes), .. } = &mut buffer {
                *place = Place::Output(results.len());
                results.push(Tensor::zeros(DType::U8, &[bytes.pin()])?);
                written.push(access.buffer);
            }
            access.buffer = buffers.insert(buffer);
        }
        OpenPlan::new(&buffers, vec![(step, Timing { stage: 0, is_shared: true })], usize::MAX)
            .run_once(&mut results)?;
        for (buffer, value) in written.into_iter().zip(results) {
            self.buffers[buffer].place = Place::Constant(Arc::new(value));
        }
        Ok(())
    }
}
