//! Evenly spaced parts of a tensor.

use bevy_ecs::prelude::*;
use nervure_exec::Size;
use nervure_graph::{Dim, Int, Lowering, Node, Operator, Role, RowAxis, Types};
use nervure_tensor::{Result, ensure};

use crate::{HasShapeValues, ShapeValueRule, rules};

/// Cuts its first input by lists of starts and ends, and optional lists of axes and steps.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(HasShapeValues = HasShapeValues::of::<Self>())]
pub struct Slice;

/// The slice along one axis.
struct AxisSlice {
    axis: usize,
    start: Int,
    end: Int,
    step: i64,
}

impl AxisSlice {
    /// The cuts, if their axes and steps are known.
    fn all(node: &Node<'_>) -> Result<Option<Vec<Self>>> {
        let (Some(starts), Some(ends)) = (rules::per_axis(node, 1)?, rules::per_axis(node, 2)?)
        else {
            return Ok(None);
        };
        let count = starts.len();
        let listed = |position, default| {
            if node.has_input(position) {
                rules::known_axes(node, position)
            } else {
                Ok(Some(default))
            }
        };
        let (Some(axes), Some(steps)) =
            (listed(3, (0..count as i64).collect())?, listed(4, vec![1; count])?)
        else {
            return Ok(None);
        };
        ensure!(
            [ends.len(), axes.len(), steps.len()] == [count; 3],
            InvalidModel,
            "its lists differ in length"
        );
        ensure!(!steps.contains(&0), InvalidModel, "a step is 0");
        let axes = rules::axes(&axes, node.input(0)?.rank())?;
        let cuts = axes.into_iter().zip(starts).zip(ends).zip(steps);
        Ok(Some(cuts.map(|(((axis, start), end), step)| Self { axis, start, end, step }).collect()))
    }

    /// The first position and the count, along an axis of `size`.
    fn resolve(&self, size: &Size) -> Option<[Size; 2]> {
        let position = |bound: &Int| {
            // Exporters write the largest 32-bit or 64-bit integer for "to the end".
            Some(match (bound.size()?, size.known()) {
                (bound, None) if bound.is_at_least(&Size::MOST.into()) => size.clone(),
                (bound, None) if Size::from(-Size::MOST).is_at_least(&bound) => Size::from(-1),
                (bound, _) => &bound + size * (Size::ONE - bound.reaches(0)),
            })
        };
        let (start, end) = (position(&self.start)?, position(&self.end)?);
        let (start, reach) = if self.step > 0 {
            let [start, end] = [start, end].map(|bound| bound.at_least(0).at_most(size));
            (start.clone(), end - start)
        } else {
            let start = start.at_least(0).at_most(size - 1);
            (start.clone(), start - end.at_least(-1).at_most(size - 1))
        };
        Some([start, (reach.at_least(0) - 1).over(self.step.saturating_abs()) + 1])
    }

    fn size(&self, dim: &Dim) -> Dim {
        dim.size().and_then(|size| self.resolve(&size)).map_or(Dim::Unknown, |[_, len]| len.into())
    }

    fn keeps_all(&self, dim: &Dim) -> bool {
        self.start == Int::Known(0)
            && self.step == 1
            && *dim != Dim::Unknown
            && self.size(dim) == *dim
    }
}

impl Slice {
    /// Whether it is known to keep a leading part of each axis.
    pub fn keeps_starts(node: &Node<'_>) -> bool {
        let is_leading = |cut: &AxisSlice| cut.start == Int::Known(0) && cut.step == 1;
        matches!(AxisSlice::all(node), Ok(Some(cuts)) if cuts.iter().all(is_leading))
    }
}

impl Operator for Slice {
    fn role(&self, position: usize) -> Role {
        if position == 0 { Role::Data } else { Role::Shape }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let mut result = node.input(0)?.clone();
        match AxisSlice::all(node)? {
            Some(cuts) => {
                cuts.iter().for_each(|cut| result.dims[cut.axis] = cut.size(&result.dims[cut.axis]))
            }
            None => result.dims.fill(Dim::Unknown),
        }
        Ok(result.into())
    }

    fn row_axis(&self, node: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        let (cuts, dim) = (AxisSlice::all(node).ok()??, &node.optional(0)?.dims[rows.axis]);
        cuts.iter().all(|cut| cut.axis != rows.axis || cut.keeps_all(dim)).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let mut view = lowering.input(0)?;
        for cut in AxisSlice::all(&lowering.node())?.unwrap_or_default() {
            let [start, len] = rules::known(cut.resolve(&view.dims()[cut.axis]))?;
            view = view.cut(cut.axis, start, len, cut.step as isize);
        }
        lowering.set_output(0, view)
    }
}

impl ShapeValueRule for Slice {
    fn shape_values(&self, node: &Node<'_>) -> Option<Vec<Int>> {
        let (mut values, mut shape) = (node.values(0)?, node.optional(0)?.sizes()?);
        for cut in AxisSlice::all(node).ok()?? {
            let (size, inner) = (shape[cut.axis], shape[cut.axis + 1..].iter().product::<usize>());
            let [start, len] = cut.resolve(&size.into())?;
            let (start, len) = (start.known()?, len.known()?);
            let starts = || (0..len).map(|i| (start + i * cut.step) as usize * inner);
            let kept = |block: &[Int]| {
                Vec::from_iter(starts().flat_map(|at| &block[at..][..inner]).cloned())
            };
            values = values.chunks((size * inner).max(1)).flat_map(kept).collect();
            shape[cut.axis] = len as usize;
        }
        Some(values)
    }
}
