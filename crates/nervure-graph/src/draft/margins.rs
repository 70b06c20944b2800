//! Drafting for tensors that have [margins](crate::Margin).

use std::sync::Arc;

use nervure_exec::{Io, Live, Place, Step};
use nervure_kernels::copy;
use nervure_kernels::walk::Walk;
use nervure_tensor::{DType, Result, Tensor, bail, with_element};

use super::{Draft, accesses};
use crate::{Extents, Fill, Graph, Id, Margin, OpId, Sizes, View};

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
                // Parts are filled as they are spread out.
                let Some(Margin { fill: Some(fill), reach, parts: [1, _], .. }) = margin else {
                    continue;
                };
                let view = self.view(graph, input)?;
                let element = match fill {
                    Fill::Input(at) if let Some(&Some(given)) = graph.inputs(op).get(at) => {
                        self.view(graph, given)?
                    }
                    Fill::Input(_) => self.number(0.0, view.dtype())?,
                    Fill::Number(value) => self.number(value, view.dtype())?,
                };
                let origin = graph.describe(op).into();
                let start = move |io: &Io<'_>| io.length(length);
                let filled = self.fill_margin(view, (axis, start), reach, &element, origin)?;
                self.views.insert(input.entity(), filled);
            }
        }
        Ok(())
    }

    pub(crate) fn number(&mut self, value: f64, dtype: DType) -> Result<View> {
        let mut element = Tensor::zeros(dtype, &[])?;
        if value != 0.0 {
            element.bytes_mut()?.copy_from_slice(&bytes_of(value, dtype)?);
        }
        self.constant(element.into())
    }

    /// The same view, with `element` in the first `reach` places of an axis's margin, from `start` on.
    pub(crate) fn fill_margin(
        &mut self,
        mut view: View,
        (axis, start): (usize, impl Fn(&Io<'_>) -> usize + Send + Sync + 'static),
        reach: usize,
        element: &View,
        origin: Arc<str>,
    ) -> Result<View> {
        self.fills_margins = true;
        // A margin is nobody's data, so it is filled in place wherever it has bytes of its own.
        if !matches!(self.buffers[view.buffer].place, Place::Arena) || view.strides()[axis] <= 0 {
            view = self.copy(&view, origin.clone())?;
        }
        let (mut others, capacity) = (Sizes::from(view.shape()), view.shape()[axis]);
        let stride = view.strides()[axis] as usize;
        others[axis] = 1;
        // Axes that fill the room between two places are covered by filling that room.
        let mut run = 1;
        let follows = |others: &Sizes, run| {
            (0..others.len()).find(|&own| others[own] > 1 && view.strides()[own] == run as isize)
        };
        while let Some(own) = follows(&others, run).filter(|&own| run * others[own] <= stride) {
            run *= std::mem::replace(&mut others[own], 1);
        }
        let walk = Walk::new(&others, [view.strides()]);
        let work = 4 * (view.elements() / capacity.max(1) * reach.min(capacity / 8 + 1)) as u64;
        let kernel = move |io: &Io<'_>| {
            let (first, element, target) = (start(io), io.input(0), io.output::<u8>(0));
            let count = capacity.saturating_sub(first).min(reach);
            let (runs, len) =
                if run == stride { (count.min(1), count * run) } else { (count, run) };
            for [line] in walk.offsets() {
                for at in first..first + runs {
                    let start = (line + at * stride) * element.len();
                    copy::fill(element, &mut target[start..][..len * element.len()]);
                }
            }
            Ok(())
        };
        let step = Step::new("fill margin".into(), origin, work, Box::new(kernel));
        self.push(Step { inputs: accesses([element]), outputs: accesses([&view]), ..step });
        Ok(view)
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
        DType::Bool => vec![u8::from(value > 0.0)],
        _ => with_element!(
            dtype, T in integers => (value as T).to_ne_bytes().into(),
            else bail!(Unsupported, "it can't fill a margin of {dtype}")
        ),
    })
}
