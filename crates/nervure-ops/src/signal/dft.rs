//! The discrete Fourier transform.

use bevy_ecs::prelude::*;
use nervure_exec::Size;
use nervure_graph::{Attributes, Dim, Lowering, Node, Operator, Role, RowAxis, Types};
use nervure_tensor::{Result, ensure};

use super::frames::{Frames, check_parts};
use crate::{emit, rules};

/// The transform along the axis that its third input names, cut or padded to its second.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct Dft {
    /// Whether it goes from a spectrum to a signal.
    pub inverse: bool,
    /// Whether the signal is real, and the spectrum only its first half.
    pub one_sided: bool,
}

impl Dft {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self {
            inverse: attributes.take_or("inverse", false)?,
            one_sided: attributes.take_or("onesided", false)?,
        })
    }

    fn axis(node: &Node<'_>) -> Result<Option<usize>> {
        let rank = node.input(0)?.rank();
        let axis = if node.has_input(2) { rules::integer(node, 2)? } else { Some(-2) };
        axis.map(|axis| signal_axis(axis, rank)).transpose()
    }

    fn frames(self, node: &Node<'_>, axis: usize) -> Result<Option<Frames>> {
        let len = match node.has_input(1) {
            true => rules::length(node, 1)?.known(),
            false => node.input(0)?.dims[axis].known().map(|points| self.usual_len(points)),
        };
        Ok(len.map(|len| self.frame_of(len)))
    }

    fn usual_len(self, points: usize) -> usize {
        if self.inverse && self.one_sided { 2 * points.saturating_sub(1) } else { points }
    }

    fn frame_of(self, len: usize) -> Frames {
        Frames { len, hop: 0, inverse: self.inverse, one_sided: self.one_sided }
    }
}

fn signal_axis(given: i64, rank: usize) -> Result<usize> {
    let axis = rules::axis(given, rank)?;
    ensure!(axis + 1 < rank, InvalidModel, "the last axis holds no signal");
    Ok(axis)
}

impl Operator for Dft {
    fn name(&self) -> &str {
        "DFT"
    }

    fn role(&self, position: usize) -> Role {
        if position > 0 { Role::Shape } else { Role::Data }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let mut result = node.input(0)?.clone();
        rules::same_float([&result])?;
        check_parts(&result)?;
        let is_complex = result.dims.pop() == Some(Dim::Known(2));
        ensure!(
            !(is_complex && self.one_sided && !self.inverse),
            InvalidModel,
            "a complex signal has no one-sided spectrum"
        );
        match Self::axis(node)? {
            Some(axis) => {
                result.dims[axis] = self
                    .frames(node, axis)?
                    .map_or(Dim::Unknown, |frames| frames.result()[0].into())
            }
            None => result.dims.fill(Dim::Unknown),
        }
        result.dims.push(Dim::Known(if self.inverse && self.one_sided { 1 } else { 2 }));
        Ok(result.into())
    }

    fn row_axis(&self, node: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (Self::axis(node).ok()?? != rows.axis).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (node, signal, mut shape) =
            (lowering.node(), lowering.input(0)?, lowering.output_dims(0)?);
        let (axis, last) = (rules::known(Self::axis(&node)?)?, signal.rank() - 2);
        let frames = rules::known(self.frames(&node, axis)?)?;
        let wide = frames.emit(lowering, (&signal.swapped(axis, last), &Size::ONE), None)?;
        shape.swap(axis, last);
        let result = emit::cast(lowering, &wide, signal.dtype())?;
        let result = lowering.reshape(&result, &shape)?.swapped(axis, last);
        lowering.set_output(0, result)
    }
}
