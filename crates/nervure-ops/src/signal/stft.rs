//! The short-time Fourier transform.

use bevy_ecs::prelude::*;
use nervure_graph::{
    Attributes, Dim, Lowering, Margin, Node, Operator, Role, RowAxis, Stretch, TensorType, Types,
};
use nervure_tensor::{Result, ensure};

use super::frames::{Frames, check_parts};
use crate::rules::fit;
use crate::{emit, rules};

/// The transforms of frames that start as far apart as its second input says. Its optional further
/// inputs are a window and the length of a frame.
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
        let [_, points, _] = fit(node, 0, [Dim::Unknown, Dim::Unknown, Dim::Unknown])?;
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
        ensure!(
            hop > 0 && len <= points,
            InvalidModel,
            "{points} points have no frames of {len}, {hop} apart"
        );
        Ok(Some(Frames {
            len,
            count: (points - len) / hop + 1,
            hop,
            inverse: false,
            one_sided: self.one_sided,
        }))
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
        check_parts(signal)?;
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
        let stretch = Stretch { times: 1, plus: over - len?, over };
        Some(Margin { stretch, needs_one: true, ..Margin::unfilled(axis) })
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (signal, window) = (lowering.input(0)?, lowering.optional(2)?);
        let wide =
            rules::settled(self.frames(&lowering.node())?)?.emit(lowering, &signal, window)?;
        let result = emit::cast(lowering, &wide, signal.dtype())?;
        lowering.set_output(0, result)
    }
}
