//! Drafting for tensors that have [margins](crate::Margin).

use nervure_exec::{Live, Place, Step};
use nervure_kernels::walk::Walk;
use nervure_tensor::{DType, Result, bail};

use super::{Draft, accesses};
use crate::{Extents, Graph, Id, Margin, OpId, Sizes};

impl Draft {
    /// Fills the margins of an operator's inputs as it needs them.
    pub(super) fn fill_margins(&mut self, graph: &Graph, op: OpId) -> Result<()> {
        for (position, input) in graph.inputs(op).iter().enumerate() {
            let Some((input, extents)) =
                input.and_then(|own| Some((own, graph.get::<Extents>(own)?)))
            else {
                continue;
            };
            for &(axis, length) in &extents.0 {
                let margin = graph.operator(op).margin(&graph.node(op), position, axis, 0);
                let Some(Margin { fill: Some(value), reach, .. }) = margin else { continue };
                self.fills_margins = true;
                let mut view = self.view(graph, input)?;
                // A margin is nobody's data, so it is filled in place wherever it has bytes of its own.
                if !matches!(self.buffers[view.buffer].place, Place::Arena)
                    || view.strides()[axis] <= 0
                {
                    view = self.copy(&view, graph.describe(op).into())?;
                    self.views.insert(input.entity(), view.clone());
                }
                let (element, stride) =
                    (bytes_of(value, view.dtype())?, view.strides()[axis] as usize);
                let (mut others, capacity) = (Sizes::from(view.shape()), view.shape()[axis]);
                others[axis] = 1;
                let walk = Walk::new(&others, [view.strides()]);
                let work =
                    4 * (view.elements() / capacity.max(1) * reach.min(capacity / 8 + 1)) as u64;
                let kernel = move |io: &nervure_exec::Io<'_>| {
                    let (first, target, size) =
                        (io.length(length), io.output::<u8>(0), element.len());
                    for [start] in walk.offsets() {
                        for at in first..capacity.min(first.saturating_add(reach)) {
                            target[(start + at * stride) * size..][..size]
                                .copy_from_slice(&element);
                        }
                    }
                    Ok(())
                };
                let step = Step::new(
                    "fill margin".into(),
                    graph.describe(op).into(),
                    work,
                    Box::new(kernel),
                );
                self.push(Step { outputs: accesses([&view]), ..step });
            }
        }
        Ok(())
    }

    /// Has an operator's last step leave out its result's margin, if that lies at the end of the buffer.
    pub(super) fn skip_margin(&mut self, graph: &Graph, op: OpId) {
        let Some(step) = self.steps.last_mut() else { return };
        for &output in graph.outputs(op).iter().flatten() {
            let Some((extents, view)) =
                graph.get::<Extents>(output).zip(self.views.get(&output.entity()))
            else {
                continue;
            };
            let bytes = self.buffers[view.buffer].bytes;
            for &(axis, length) in extents.0.iter().filter(|_| {
                step.outputs[0].buffer == view.buffer && step.outputs[0].bytes.len() == bytes
            }) {
                let capacity = view.shape()[axis];
                if view.strides()[axis] * (capacity * view.dtype().size()) as isize
                    == bytes as isize
                {
                    step.live = Some(Live { length, capacity });
                }
            }
        }
    }
}

/// Whether a margin of this type can be filled.
pub fn can_fill(dtype: DType) -> bool {
    bytes_of(0.0, dtype).is_ok()
}

fn bytes_of(value: f64, dtype: DType) -> Result<Vec<u8>> {
    Ok(match dtype {
        DType::F32 => (value as f32).to_ne_bytes().into(),
        DType::F64 => value.to_ne_bytes().into(),
        DType::I32 => (value as i32).to_ne_bytes().into(),
        DType::I64 => (value as i64).to_ne_bytes().into(),
        _ => bail!(Unsupported, "it can't fill a margin of {dtype}"),
    })
}
