//! The short-time Fourier transform.

use bevy_ecs::prelude::*;
use nervure_exec::Size;
use nervure_graph::{Attributes, Dim, Lowering, Node, Operator, Role, RowAxis, TensorType, Types};
use nervure_tensor::{Result, bail, ensure};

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

    /// The points of a frame, and the hop.
    fn sizes(node: &Node<'_>) -> Result<[Option<usize>; 2]> {
        let signal = node.input(0)?;
        let ([_, points] | [_, points, _]) = &signal.dims[..] else {
            bail!(InvalidModel, "{signal} must have a batch, points, and at most one axis more")
        };
        let stated = match (node.has_input(2), node.has_input(3)) {
            (_, true) => rules::length(node, 3)?,
            (true, _) => Dim::Unknown,
            _ => points.clone(),
        };
        let ([len], hop) = (fit(node, 2, [stated])?, rules::length(node, 1)?);
        Ok([len, hop].map(|dim| dim.known()))
    }

    /// The frames, and how many there are.
    fn frames(self, node: &Node<'_>) -> Result<Option<(Frames, Size)>> {
        let ([Some(len), Some(hop)], Some(points)) =
            (Self::sizes(node)?, node.input(0)?.dims[1].size())
        else {
            return Ok(None);
        };
        ensure!(
            hop > 0 && points.must_reach(len),
            InvalidModel,
            "{points} points have no frames of {len}, {hop} apart"
        );
        let frames = Frames { len, hop, inverse: false, one_sided: self.one_sided };
        Ok(Some((frames, (points - len).over(hop) + 1)))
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
        let bins = Self::sizes(node)?[0].map(|len| if self.one_sided { len / 2 + 1 } else { len });
        let count = self.frames(node)?.map_or(Dim::Unknown, |(_, count)| count.into());
        let bins = bins.map_or(Dim::Unknown, Dim::Known);
        Ok(TensorType::new(dtype, [signal.dims[0].clone(), count, bins, 2.into()]).into())
    }

    fn row_axis(&self, _: &Node<'_>, position: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        ((position, rows.axis) == (0, 0)).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (signal, window) = (lowering.input(0)?, lowering.optional(2)?);
        let signal = if signal.rank() == 2 { emit::unsqueezed(&signal, 2) } else { signal };
        let (frames, count) = rules::known(self.frames(&lowering.node())?)?;
        let wide = frames.emit(lowering, (&signal, &count), window)?;
        emit::set_converted(lowering, &wide)
    }
}
