//! Dropping boxes that overlap better ones.

use bevy_ecs::prelude::*;
use nervure_graph::{Attributes, Dim, Node, Operator, TensorType, Types};
use nervure_tensor::{DType, Result, bail, ensure};

use super::{Evaluated, Operands, Results, evaluated};

/// Gives the batch, the class and the index of each box that is kept, best first within a class.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(Evaluated = Evaluated::by(Self::evaluate))]
pub struct NonMaxSuppression {
    /// Whether a box is its centre and its size, rather than two opposite corners.
    pub is_centred: bool,
}

impl NonMaxSuppression {
    pub(super) fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self { is_centred: attributes.take_or("center_point_box", false)? })
    }

    /// A box's range along each of its two axes.
    fn ranges(self, [a, b, c, d]: [f32; 4]) -> [[f32; 2]; 2] {
        let range = |first: f32, second: f32| match self.is_centred {
            true => [first - second / 2.0, first + second / 2.0],
            false if second < first => [second, first],
            false => [first, second],
        };
        [range(a, c), range(b, d)]
    }

    /// Whether the intersection over the union is above `limit`.
    fn overlap(self, a: [f32; 4], b: [f32; 4], limit: f32) -> bool {
        let (a, b) = (self.ranges(a), self.ranges(b));
        let area = |[x, y]: [[f32; 2]; 2]| (x[1] - x[0]) * (y[1] - y[0]);
        let common = [0, 1].map(|axis| [a[axis][0].max(b[axis][0]), a[axis][1].min(b[axis][1])]);
        common.iter().all(|[start, end]| start < end)
            && area(common) / (area(a) + area(b) - area(common)) > limit
    }

    fn evaluate(
        self,
        operands: &Operands<'_>,
        results: &mut Results<'_>,
        scratch: &mut Vec<usize>,
    ) -> Result<()> {
        let (boxes, scores) = (operands.tensor(0)?, operands.tensor(1)?);
        let (classes, count) = match (boxes.shape(), scores.shape()) {
            (&[batch, count, 4], &[same_batch, classes, same_count])
                if (batch, count) == (same_batch, same_count) =>
            {
                (classes, count)
            }
            (boxes, scores) => {
                bail!(InvalidInput, "boxes {boxes:?} don't go with scores {scores:?}")
            }
        };
        let threshold = |position| -> Result<Option<f32>> {
            let Some(value) = operands.optional(position) else { return Ok(None) };
            Ok(value.as_slice()?.first().copied())
        };
        let limit =
            operands.integers(2)?.and_then(|mut limit| limit.next()).unwrap_or(0).max(0) as usize;
        let (max_overlap, min_score) = (threshold(3)?.unwrap_or(0.0), threshold(4)?);
        ensure!(
            (0.0..=1.0).contains(&max_overlap),
            InvalidInput,
            "the overlap threshold is {max_overlap}"
        );

        // `scratch` holds the offsets in `scores` of the kept boxes, and then those of the
        // candidates of the current class.
        let (boxes, _) = boxes.as_slice::<f32>()?.as_chunks();
        let scores = scores.as_slice::<f32>()?;
        let corners = |offset: usize| boxes[offset / (classes * count) * count + offset % count];
        scratch.clear();
        scratch.reserve(scores.len());
        for start in (0..scores.len()).step_by(count.max(1)) {
            let first = scratch.len();
            let passes = |&offset: &usize| min_score.is_none_or(|least| scores[offset] > least);
            scratch.extend((start..start + count).filter(passes));
            scratch[first..].sort_unstable_by(|&a, &b| {
                (scores[b] + 0.0).total_cmp(&(scores[a] + 0.0)).then(a.cmp(&b))
            });
            let mut end = first;
            for next in first..scratch.len() {
                if end - first == limit {
                    break;
                }
                let candidate = corners(scratch[next]);
                let overlaps = |&kept: &usize| self.overlap(corners(kept), candidate, max_overlap);
                if !scratch[first..end].iter().any(overlaps) {
                    scratch[end] = scratch[next];
                    end += 1;
                }
            }
            scratch.truncate(end);
        }
        let rows = results.shaped(0, DType::I64, &[scratch.len(), 3])?;
        let rows = bytemuck::cast_slice_mut::<_, [i64; 3]>(rows);
        for (row, &offset) in rows.iter_mut().zip(&*scratch) {
            *row = [offset / (classes * count), offset / count % classes, offset % count]
                .map(|index| index as i64);
        }
        Ok(())
    }
}

impl Operator for NonMaxSuppression {
    fn infer(&self, _: &Node<'_>) -> Result<Types> {
        Ok(TensorType::new(DType::I64, [Dim::Unknown, 3.into()]).into())
    }

    evaluated!();
}
