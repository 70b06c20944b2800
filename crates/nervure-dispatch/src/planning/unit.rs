//! What a dispatcher compiles: a graph, or a segment of one.

use std::borrow::Cow;
use std::sync::Arc;

use nervure_compile::BindingTime;
use nervure_graph::{Graph, OpId, TensorId};
use nervure_tensor::Result;

/// A graph, or one segment of it. A model may have hundreds of segments, and a world takes 100 KiB
/// however little it holds, so a segment is cut out only while it is being compiled.
#[derive(Clone)]
pub(crate) struct CompilationUnit {
    pub whole: Arc<Graph>,
    pub segment: Option<Arc<Segment>>,
}

pub(crate) struct Segment {
    pub ops: Vec<OpId>,
    pub inputs: Vec<SegmentInput>,
    pub outputs: Vec<TensorId>,
}

pub(crate) struct SegmentInput {
    pub tensor: TensorId,
    pub time: BindingTime,
}

impl CompilationUnit {
    pub fn graph(&self) -> Result<Cow<'_, Graph>> {
        let Some(Segment { ops, inputs, outputs }) = self.segment.as_deref() else {
            return Ok(Cow::Borrowed(&self.whole));
        };
        let declared = inputs.iter().map(|input| {
            let mut declared = self.whole.declaration(input.tensor);
            declared.dims.iter_mut().flatten().for_each(|dim| *dim = dim.declarable());
            (input.tensor, declared)
        });
        let mut part = self.whole.part(ops, &Vec::from_iter(declared), outputs)?;
        for (port, input) in part.main().inputs().to_vec().iter().zip(inputs) {
            part.set(port.tensor, input.time);
        }
        Ok(Cow::Owned(part))
    }

    /// How many inputs and outputs it has.
    pub fn ports(&self) -> [usize; 2] {
        match &self.segment {
            Some(segment) => [segment.inputs.len(), segment.outputs.len()],
            None => [self.whole.main().inputs().len(), self.whole.main().outputs().len()],
        }
    }
}
