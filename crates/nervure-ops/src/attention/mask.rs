//! The forms of mask that ONNX Runtime's attention takes. Their shapes tell them apart.

use nervure_exec::{Size, sizes};
use nervure_graph::{Dim, Lowering, Node, View};
use nervure_tensor::{DType, Result, ensure, error};

use crate::{emit, rules};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mask {
    /// `[batch]`: how many keys each row has.
    Lengths,
    /// `[2 * batch]`: where each row's keys end, and then where they start.
    EndsAndStarts,
    /// `[3 * batch + 2]`: the lengths, and then offsets that only GPU kernels read.
    LengthsAndOffsets,
    /// `[batch, 1]` or `[1, 1]`, which masks nothing.
    Placeholder,
    /// `[batch, keys]` or `[batch, queries, keys]`: positive where a key is seen.
    Flags,
    /// `[batch, 1, max, max]`: such flags for the longest sequence, of which a part is used.
    Square,
}

impl Mask {
    /// The form of the input at `position`, if it is given. A list whose length isn't known yet
    /// counts as `Lengths` until it is.
    pub fn of(node: &Node<'_>, position: usize) -> Option<Self> {
        let batch = node.optional(0)?.dims.first()?.size();
        Some(match &node.optional(position)?.dims[..] {
            [len] => {
                let is = |times: usize, plus: usize| {
                    len.size()?.equals(batch.as_ref()? * times + plus).decide()
                };
                let forms = [
                    (Self::Lengths, 1, 0),
                    (Self::EndsAndStarts, 2, 0),
                    (Self::LengthsAndOffsets, 3, 2),
                ];
                let found =
                    forms.into_iter().find(|&(_, times, plus)| is(times, plus) == Some(true));
                found.map_or(Self::Lengths, |(form, ..)| form)
            }
            [_, Dim::Open(len)]
                if node.optional(0)?.dims.get(1) != Some(&Dim::Open(len.clone()))
                    && len.equals(1).decide()? =>
            {
                Self::Placeholder
            }
            [_, Dim::Known(1)] => Self::Placeholder,
            [_, _, _, _] => Self::Square,
            _ => Self::Flags,
        })
    }

    /// Checks it against the scores, and gives the size of the batch.
    pub fn check(self, node: &Node<'_>, position: usize, scores: &[Dim; 4]) -> Result<Dim> {
        let (mask, [batch, _, queries, keys]) = (rules::indices(node, position)?, scores.clone());
        let mismatch = || error!(InvalidModel, "a mask of {mask} doesn't fit its keys");
        let is_sized = |dim: &Dim| matches!(dim, Dim::Known(_) | Dim::Open(_));
        let expected = match self {
            Self::Lengths if is_sized(&batch) && is_sized(&mask.dims[0]) => vec![batch],
            Self::Flags if mask.rank() == 2 => vec![batch, keys],
            Self::Flags => vec![batch, queries, keys],
            Self::Square => {
                let most = mask.dims[3].clone();
                let fits = rules::at_most(&queries, &most) && rules::at_most(&keys, &most);
                ensure!(fits, InvalidModel, "a mask of {mask} is too small");
                vec![batch, 1.into(), most.clone(), most]
            }
            _ => return Ok(batch),
        };
        Ok(rules::fit_all(node, position, &expected).map_err(|_| mismatch())?.remove(0))
    }

    /// Whether each row of the batch reads only the same row of the mask.
    pub fn keeps_rows_apart(self, node: &Node<'_>, position: usize) -> bool {
        let batch = |position| node.optional(position).and_then(|ty| ty.dims.first());
        match self {
            Self::Lengths => batch(0) == batch(position),
            Self::EndsAndStarts | Self::LengthsAndOffsets => false,
            Self::Placeholder | Self::Flags | Self::Square => true,
        }
    }

    /// Which keys are visible, as flags that broadcast to scores of `shape` and are positive for
    /// those, or `None` if all are.
    pub fn seen(
        self,
        lowering: &mut Lowering<'_>,
        mask: &View,
        shape: &[Size],
    ) -> Result<Option<View>> {
        let [batch, _, queries, keys] = shape else { unreachable!("scores have four axes") };
        Ok(Some(match self {
            Self::Placeholder => return Ok(None),
            Self::Flags => {
                (mask.rank()..4).fold(mask.clone(), |flags, _| emit::unsqueezed(&flags, 1))
            }
            // The queries are the last steps.
            Self::Square => {
                mask.cut(2, (keys - queries).at_least(0), queries, 1).cut(3, 0, keys, 1)
            }
            Self::Lengths | Self::EndsAndStarts | Self::LengthsAndOffsets => {
                let mask = emit::cast(lowering, mask, DType::I64)?;
                let mut part = |first| {
                    lowering.reshape(&mask.cut(0, first, batch, 1), &sizes![batch, 1, 1, 1])
                };
                let ends = part(Size::ZERO)?;
                let starts = match self {
                    Self::EndsAndStarts => part(batch.clone())?,
                    _ => emit::filled(lowering, DType::I64, 0.0, &[])?,
                };
                let (key, shape) = (emit::counting(lowering, keys)?, sizes![batch, 1, 1, keys]);
                let is_seen =
                    |[key, start, end]: [i64; 3]| Ok(u8::from((start..end).contains(&key)));
                let (inputs, result) = ([&key, &starts, &ends], (DType::Bool, &shape[..]));
                emit::zip(lowering, "unmasked".into(), inputs, result, is_seen)?
            }
        }))
    }
}
