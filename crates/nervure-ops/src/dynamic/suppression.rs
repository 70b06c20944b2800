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

    /// Whether the intersection over the union is above `most`.
    fn overlap(self, a: [f32; 4], b: [f32; 4], most: f32) -> bool {
        let (a, b) = (self.ranges(a), self.ranges(b));
        let area = |[x, y]: [[f32; 2]; 2]| (x[1] - x[0]) * (y[1] - y[0]);
        let common = [0, 1].map(|axis| [a[axis][0].max(b[axis][0]), a[axis][1].min(b[axis][1])]);
        common.iter().all(|[start, end]| start < end)
            && area(common) / (area(a) + area(b) - area(common)) > most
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
        let threshold = |position| {
            operands
                .optional(position)
                .map(|value| value.as_slice::<f32>())
                .transpose()
                .map(|value| value?.first().copied())
        };
        let most =
            operands.integers(2)?.and_then(|mut most| most.next()).unwrap_or(0).max(0) as usize;
        let (most_overlap, least_score) = (threshold(3)?.unwrap_or(0.0), threshold(4)?);
        ensure!(
            (0.0..=1.0).contains(&most_overlap),
            InvalidInput,
            "the overlap threshold is {most_overlap}"
        );

        // The kept boxes by their places in `scores`, and after them the candidates of one class.
        let (boxes, scores) = (boxes.as_slice::<f32>()?.as_chunks().0, scores.as_slice::<f32>()?);
        let corners = |place: usize| boxes[place / (classes * count) * count + place % count];
        scratch.clear();
        scratch.reserve(scores.len());
        for start in (0..scores.len()).step_by(count.max(1)) {
            let first = scratch.len();
            scratch.extend(
                (start..start + count)
                    .filter(|&place| least_score.is_none_or(|least| scores[place] > least)),
            );
            scratch[first..].sort_unstable_by(|&a, &b| {
                (scores[b] + 0.0).total_cmp(&(scores[a] + 0.0)).then(a.cmp(&b))
            });
            let mut end = first;
            for next in first..scratch.len() {
                if end - first == most {
                    break;
                }
                let candidate = corners(scratch[next]);
                if !scratch[first..end]
                    .iter()
                    .any(|&kept| self.overlap(corners(kept), candidate, most_overlap))
                {
                    scratch[end] = scratch[next];
                    end += 1;
                }
            }
            scratch.truncate(end);
        }
        let rows = bytemuck::cast_slice_mut::<_, [i64; 3]>(results.shaped(
            0,
            DType::I64,
            &[scratch.len(), 3],
        )?);
        for (row, &place) in rows.iter_mut().zip(&*scratch) {
            *row = [place / (classes * count), place / count % classes, place % count]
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
