//! Running now the steps that read only constants, such as those that prepare an operator's weights.

use std::collections::HashMap;
use std::sync::Arc;

use nervure_exec::draft::{Access, Buffer, DraftStep, Timing};
use nervure_exec::{OpenPlan, Place};
use nervure_tensor::{DType, Result, Tensor};

use super::{Draft, covers};

/// Each plan keeps its own results, so larger ones are left to each run.
const MOST_BYTES: usize = 1 << 20;

impl Draft {
    /// Replaces each step from `first` on that can give its results now by those.
    pub fn settle_from(&mut self, first: usize) {
        if !self.steps[first..].iter().any(|step| self.can_settle(step)) {
            return;
        }
        let (steps, mut writers) = (self.steps.split_off(first), HashMap::<_, usize>::new());
        steps.iter().for_each(|step| {
            step.outputs.iter().for_each(|output| *writers.entry(output.buffer).or_default() += 1)
        });
        for step in steps {
            let is_alone = step.outputs.iter().all(|output| writers[&output.buffer] == 1);
            // A step that fails is kept, since it may never be needed.
            if !(is_alone && self.can_settle(&step) && self.settle(&step).is_ok()) {
                self.steps.push(step);
            }
        }
    }

    /// The outputs of a step, apart from scratch space, each with its size if that is known.
    fn results<'a>(
        &'a self,
        step: &'a DraftStep,
    ) -> impl Iterator<Item = (&'a Access, Option<i64>)> {
        step.outputs.iter().filter_map(|output| {
            Some((output, self.buffers[output.buffer].bytes.as_ref()?.known()))
        })
    }

    fn can_settle(&self, step: &DraftStep) -> bool {
        let is_constant = |input: &Access| {
            let mut sizes = input.shape.iter().chain(&input.strides).chain([&input.start]);
            matches!(self.buffers[input.buffer].place, Place::Constant(_))
                && sizes.all(|size| size.known().is_some())
        };
        let is_whole = |(output, _): (&Access, _)| {
            let buffer = &self.buffers[output.buffer];
            covers(output, buffer) && buffer.row_bytes == 0 && matches!(buffer.place, Place::Arena)
        };
        step.inputs.iter().all(is_constant)
            && step.sizes.iter().all(|size| size.known().is_some())
            && self.results(step).all(is_whole)
            && self
                .results(step)
                .map(|(_, bytes)| bytes)
                .sum::<Option<i64>>()
                .is_some_and(|bytes| bytes <= MOST_BYTES as i64)
    }

    fn settle(&mut self, step: &DraftStep) -> Result<()> {
        let (mut alone, mut buffers, mut results) = (step.clone(), Vec::new(), Vec::new());
        for (position, access) in alone.inputs.iter_mut().chain(&mut alone.outputs).enumerate() {
            let mut buffer = self.buffers[access.buffer].clone();
            if let Buffer { place, bytes: Some(bytes), .. } = &mut buffer
                && position >= step.inputs.len()
            {
                *place = Place::Output(results.len());
                results.push(Tensor::zeros(DType::U8, &[bytes.pin()])?);
            }
            access.buffer = position;
            buffers.push(buffer);
        }
        OpenPlan::new(buffers, vec![(alone, Timing { stage: 0, is_shared: true })], usize::MAX)
            .run_once(&mut results)?;
        let written = Vec::from_iter(self.results(step).map(|(output, _)| output.buffer));
        for (buffer, value) in written.into_iter().zip(results) {
            self.buffers[buffer].place = Place::Constant(Arc::new(value));
        }
        Ok(())
    }
}
