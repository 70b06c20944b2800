//! Running now the steps that read only constants, such as those that prepare an operator's weights.

use std::collections::HashMap;
use std::sync::Arc;

use nervure_exec::{Operand, Place};
use nervure_tensor::{DType, Result, Tensor};

use super::{Access, Draft, DraftStep};
use crate::{Extents, Graph, OpId};

/// Each plan keeps its own results, so larger ones are left to each run.
const MOST_BYTES: usize = 1 << 20;

impl Draft {
    /// As [`Self::lower`], but a step that can give its results now isn't kept.
    pub fn lower_and_settle(&mut self, graph: &Graph, op: OpId) -> Result<()> {
        let before = self.steps.len();
        self.lower(graph, op)?;
        let mut tensors = graph.inputs(op).iter().chain(graph.outputs(op).iter()).flatten();
        let has_margin =
            |&tensor| graph.get::<Extents>(tensor).is_some_and(|own| !own.0.is_empty());
        if !self.steps[before..].iter().any(|step| self.can_settle(step))
            || graph.operator(op).is_random()
            || tensors.any(has_margin)
        {
            return Ok(());
        }
        let (steps, mut writers) = (self.steps.split_off(before), HashMap::<_, usize>::new());
        for output in steps.iter().flat_map(|step| &step.outputs) {
            *writers.entry(output.buffer).or_default() += 1;
        }
        for step in steps {
            let is_alone = step.outputs.iter().all(|output| writers[&output.buffer] == 1);
            let left =
                if is_alone && self.can_settle(&step) { self.settle(step)? } else { Some(step) };
            self.steps.extend(left);
        }
        Ok(())
    }

    fn can_settle(&self, step: &DraftStep) -> bool {
        let is_constant =
            |input: &Access| matches!(self.buffers[input.buffer].place, Place::Constant(_));
        let is_whole = |&Access { buffer, ref bytes }: &Access| {
            bytes.len() == self.buffers[buffer].bytes && self.buffers[buffer].row_bytes == 0
        };
        step.inputs.iter().all(is_constant)
            && step.outputs.iter().all(is_whole)
            && step.outputs.iter().map(|output| output.bytes.len()).sum::<usize>() <= MOST_BYTES
            && step.outputs.len() <= 8
    }

    /// Makes a step's outputs constants. One that fails is given back, as it may never be needed.
    fn settle(&mut self, step: DraftStep) -> Result<Option<DraftStep>> {
        let operand = |place, own: &Access| Operand { place, bytes: own.bytes.clone(), stride: 0 };
        let inputs =
            step.inputs.iter().map(|own| operand(self.buffers[own.buffer].place.clone(), own));
        let outputs =
            step.outputs.iter().enumerate().map(|(port, own)| operand(Place::Output(port), own));
        let operands = [inputs.collect(), outputs.collect()];
        let (step, accesses) = step.exchange(operands);

        let values = accesses[1].iter().map(|own| Tensor::zeros(DType::U8, &[own.bytes.len()]));
        let mut values = values.collect::<Result<Vec<_>>>()?;
        if step
            .run_alone(&mut values.iter_mut().map(Tensor::bytes_mut).collect::<Result<Vec<_>>>()?)
            .is_err()
        {
            return Ok(Some(step.exchange(accesses).0));
        }
        for (output, value) in accesses[1].iter().zip(values) {
            self.buffers[output.buffer].place = Place::Constant(Arc::new(value));
        }
        Ok(None)
    }
}
