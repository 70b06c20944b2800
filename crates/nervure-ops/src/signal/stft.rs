//! The short-time Fourier transform.

use bevy_ecs::prelude::*;
use bytemuck::{cast_slice, cast_slice_mut};
use nervure_graph::{
    Attributes, Dim, Evaluator, Lowering, Margin, Node, Operands, Operator, Results, Role, RowAxis,
    Stretch, TensorType, Types,
};
use nervure_tensor::{DType, Result, bail, ensure};

use super::frames::{Frames, check_parts};
use crate::rules::fit;
use crate::{emit, rules};

/// The transforms of frames that start as far apart as its second input says. Its optional further
/// inputs are a window and the length of a frame. A real signal may lack its last axis, as PyTorch
/// exports it.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct Stft {
    /// Whether it keeps only the first half of each spectrum.
    pub one_sided: bool,
}

impl Stft {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self { one_sided: attributes.take_or("onesided", true)? })
    }

    /// The points of its signal and of a frame, and the hop.
    fn sizes(node: &Node<'_>) -> Result<[Option<usize>; 3]> {
        let signal = node.input(0)?;
        let ([_, points] | [_, points, _]) = &signal.dims[..] else {
            bail!(InvalidModel, "{signal} must have a batch, points, and at most one axis more")
        };
        let points = points.clone();
        let stated = match (node.has_input(2), node.has_input(3)) {
            (_, true) => rules::length(node, 3)?,
            (true, _) => Dim::Unknown,
            _ => points.clone(),
        };
        let ([len], hop) = (fit(node, 2, [stated])?, rules::length(node, 1)?);
        Ok([points, len, hop].map(|dim| dim.known()))
    }

    fn frames(self, node: &Node<'_>) -> Result<Option<Frames>> {
        let [Some(points), Some(len), Some(hop)] = Self::sizes(node)? else { return Ok(None) };
        self.frames_of(points, len, hop).map(Some)
    }

    fn frames_of(self, points: usize, len: usize, hop: usize) -> Result<Frames> {
        ensure!(
            hop > 0 && len <= points,
            InvalidModel,
            "{points} points have no frames of {len}, {hop} apart"
        );
        Ok(Frames {
            len,
            count: (points - len) / hop + 1,
            hop,
            inverse: false,
            one_sided: self.one_sided,
        })
    }

    fn evaluate(
        self,
        operands: &Operands<'_>,
        results: &mut Results<'_>,
        scratch: &mut Vec<usize>,
    ) -> Result<()> {
        let (signal, window) = (operands.tensor(0)?, operands.optional(2));
        let (dtype, size) = (signal.dtype(), signal.dtype().size());
        let (batch, points, parts) = match *signal.shape() {
            [batch, points] => (batch, points, 1),
            [batch, points, parts @ (1 | 2)] => (batch, points, parts),
            _ => bail!(InvalidInput, "{signal:?} is neither a real signal nor a complex one"),
        };
        let stated = |position| {
            operands.integer(position)?.map(|own| rules::size("a length", own)).transpose()
        };
        let len =
            stated(3)?.or(window.and_then(|own| own.shape().first().copied())).unwrap_or(points);
        ensure!(
            window.is_none_or(|own| own.shape() == [len]),
            InvalidInput,
            "its window isn't {len} long"
        );
        let frames = self.frames_of(points, len, stated(1)?.unwrap_or(0))?;
        let ((fft, [tables, buffer, weights]), [kept, _]) =
            (frames.in_scratch(results, scratch)?, frames.result());
        let weights = &mut weights.as_flattened_mut()[..window.map_or(0, |_| len)];
        window
            .map_or(Ok(()), |own| emit::convert_into(own, DType::F64, cast_slice_mut(weights)))?;

        let (widen, narrow) =
            (emit::conversion(dtype, DType::F64)?, emit::conversion(DType::F64, dtype)?);
        let target = results.shaped(0, dtype, &[batch, frames.count, kept, 2])?;
        for (number, target) in target.chunks_mut(kept * 2 * size).enumerate() {
            let first = number / frames.count * points + number % frames.count * frames.hop;
            let frame = signal.as_bytes().chunks(parts * size).skip(first).map(|given| {
                let mut point = [0.0; 2];
                widen(given, cast_slice_mut(&mut point));
                point
            });
            frames.load(frame, weights, buffer);
            fft.run(tables, buffer);
            narrow(cast_slice(&buffer[..kept]), target);
        }
        Ok(())
    }
}

impl Operator for Stft {
    fn name(&self) -> &str {
        "STFT"
    }

    fn role(&self, position: usize) -> Role {
        if matches!(position, 1 | 3) { Role::Shape } else { Role::Data }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let signal = node.input(0)?;
        if signal.rank() != 2 {
            check_parts(signal)?;
        }
        let dtype = rules::same_float([signal].into_iter().chain(node.optional(2)))?;
        let bins = Self::sizes(node)?[1].map(|len| if self.one_sided { len / 2 + 1 } else { len });
        let [count, bins] = [self.frames(node)?.map(|frames| frames.count), bins]
            .map(|size| size.map_or(Dim::Unknown, Dim::Known));
        Ok(TensorType::new(dtype, [signal.dims[0].clone(), count, bins, 2.into()]).into())
    }

    fn row_axis(&self, _: &Node<'_>, position: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        ((position, rows.axis) == (0, 0)).then_some(rows)
    }

    fn margin(&self, node: &Node<'_>, position: usize, axis: usize, _: usize) -> Option<Margin> {
        let [_, len, hop] = Self::sizes(node).ok()?.map(|size| size.map(|size| size as i128));
        let over = hop.filter(|&hop| hop > 0 && (position, axis) == (0, 1))?;
        let stretch = Stretch { plus: over - len?, over, ..Stretch::NONE };
        Some(Margin { stretch, least: 1, ..Margin::unfilled(axis) })
    }

    fn evaluator(&self, node: &Node<'_>) -> Option<Evaluator> {
        // A margin serves a signal of any length, as long as its frames are known.
        let ([_, len, hop], own) = (node.output(0).and(Self::sizes(node).ok())?, *self);
        len.and(hop).is_none().then_some(())?;
        Some(Box::new(move |operands, results, scratch| own.evaluate(operands, results, scratch)))
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (signal, window) = (lowering.input(0)?, lowering.optional(2)?);
        let signal = if signal.rank() == 2 { emit::unsqueezed(&signal, 2) } else { signal };
        let wide =
            rules::settled(self.frames(&lowering.node())?)?.emit(lowering, &signal, window)?;
        let result = emit::cast(lowering, &wide, signal.dtype())?;
        lowering.set_output(0, result)
    }
}
