//! Axes that have [parts](Margin::parts). Between operators, those lie together ahead of one margin.

use nervure_kernels::copy;
use nervure_tensor::Result;

use super::Lowering;
use crate::{Fill, Margin, View};

impl Lowering<'_> {
    /// Gives each part of each input a margin of its own.
    pub(super) fn spread_inputs(&mut self) -> Result<()> {
        for position in 0..self.node.input_count() {
            for (axis, length, margin) in self.margins(position, 0) {
                let [parts @ (2..), _] = margin.parts else { continue };
                let fill = if let Some(Fill::Number(fill)) = margin.fill { fill } else { 0.0 };
                let view = self.input(position)?;
                let spread = self.move_parts(&view, (axis, length), parts, Some(fill))?;
                self.spread.insert(0, (position, spread));
            }
        }
        Ok(())
    }

    /// Moves the parts of an output together.
    pub(super) fn close_output(&mut self, output: usize, mut view: View) -> Result<View> {
        for (axis, length) in self.node.output_extents(output).0 {
            let mut margins =
                (0..self.node.input_count()).flat_map(|own| self.margins(own, output));
            let source = margins.find(|own| own.2.axis == Some(axis));
            if let Some((.., Margin { parts: [_, parts @ (2..)], .. })) = source {
                view = self.move_parts(&view, (axis, length), parts, None)?;
            }
        }
        Ok(view)
    }

    /// The axes of an input that the operator works along, with their lengths.
    fn margins(&self, position: usize, output: usize) -> Vec<(usize, usize, Margin)> {
        let operator = self.node.graph.operator(self.node.op);
        let margin = |(axis, length)| {
            Some((axis, length, operator.margin(&self.node, position, axis, output)?))
        };
        self.extents(position).0.into_iter().filter_map(margin).collect()
    }

    /// Opens gaps between the parts if it has a fill for those, and otherwise closes them.
    fn move_parts(
        &mut self,
        view: &View,
        (axis, length): (usize, usize),
        parts: usize,
        fill: Option<f64>,
    ) -> Result<View> {
        let (source, result) = (self.dense(view)?, self.buffer(view.dtype(), view.shape())?);
        let element = self.number(fill.unwrap_or(0.0), view.dtype())?;
        let inner = view.shape()[axis + 1..].iter().product::<usize>() * view.dtype().size();
        let room = view.shape()[axis] / parts * inner;
        self.step("move parts", 4 * result.elements(), [&source, &element], [&result], move |io| {
            let used = io.length(length) / parts * inner;
            let [from, to] = if fill.is_some() { [used, room] } else { [room, used] };
            let sources = io.input::<u8>(0).chunks(parts * room);
            for (source, target) in sources.zip(io.output(0).chunks_mut(parts * room)) {
                copy::fill(io.input(1), target);
                for part in 0..parts {
                    target[part * to..][..used].copy_from_slice(&source[part * from..][..used]);
                }
            }
            Ok(())
        });
        Ok(result)
    }
}
