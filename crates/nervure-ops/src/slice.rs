//! Evenly spaced parts of a tensor.

use bevy_ecs::prelude::*;
use nervure_graph::{
    Dim, Evaluator, Int, Lowering, Node, Operands, Operator, Results, Role, RowAxis, Types,
};
use nervure_tensor::{Result, Shape, ensure};

use crate::dynamic::strided::{copy_out, dense_axes};
use crate::rules;

/// Cuts its first input by lists of starts and ends, and optional lists of axes and steps.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct Slice;

/// The cut along one axis.
struct Cut {
    axis: usize,
    start: Int,
    end: Int,
    step: i64,
}

impl Cut {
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
    fn resolve(&self, size: usize) -> Option<(usize, usize)> {
        Some(resolve_cut(self.start.known()?, self.end.known()?, self.step, size))
    }

    fn keeps_all(&self, dim: &Dim) -> bool {
        let reaches_end = match &self.end {
            Int::Size(end) => end == dim && *dim != Dim::Unknown,
            // Exporters write the largest 32-bit or 64-bit integer for "to the end".
            &Int::Known(end) => end >= dim.known().map_or(i32::MAX.into(), |size| size as i64),
        };
        self.start == Int::Known(0) && self.step == 1 && reaches_end
    }

    fn size(&self, dim: &Dim) -> Dim {
        match dim.known() {
            Some(size) => self.resolve(size).map_or(Dim::Unknown, |(_, len)| len.into()),
            None if self.keeps_all(dim) => dim.clone(),
            None => Dim::Unknown,
        }
    }
}

/// The first position and the count of a cut along an axis of `size`.
fn resolve_cut(start: i64, end: i64, step: i64, size: usize) -> (usize, usize) {
    let size = size as i64;
    let [start, end] = [start, end].map(|bound| if bound < 0 { bound + size } else { bound });
    let (start, reach) = match step {
        _ if size == 0 => (0, 0),
        1.. => (start.clamp(0, size), end.clamp(0, size) - start.clamp(0, size)),
        _ => (start.clamp(0, size - 1), start.clamp(0, size - 1) - end.clamp(-1, size - 1)),
    };
    (start as usize, (reach.max(0) as u64).div_ceil(step.unsigned_abs()) as usize)
}

impl Slice {
    /// Whether it is known to keep a leading part of each axis.
    pub fn keeps_starts(node: &Node<'_>) -> bool {
        let is_leading = |cut: &Cut| cut.start == Int::Known(0) && cut.step == 1;
        matches!(Cut::all(node), Ok(Some(cuts)) if cuts.iter().all(is_leading))
    }
}

impl Operator for Slice {
    fn name(&self) -> &str {
        "Slice"
    }

    fn role(&self, position: usize) -> Role {
        if position == 0 { Role::Data } else { Role::Shape }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let mut result = node.input(0)?.clone();
        match Cut::all(node)? {
            Some(cuts) => {
                cuts.iter().for_each(|cut| result.dims[cut.axis] = cut.size(&result.dims[cut.axis]))
            }
            None => result.dims.fill(Dim::Unknown),
        }
        Ok(result.into())
    }

    fn follow(&self, node: &Node<'_>) -> Option<Vec<Int>> {
        let (values, cuts) = (node.values(0)?, Cut::all(node).ok()??);
        let Some(cut) = cuts.first() else { return Some(values) };
        let (start, len) = cut.resolve(values.len())?;
        Some(
            (0..len as i64)
                .map(|i| values[(start as i64 + i * cut.step) as usize].clone())
                .collect(),
        )
    }

    fn row_axis(&self, node: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        let (cuts, dim) = (Cut::all(node).ok()??, &node.optional(0)?.dims[rows.axis]);
        cuts.iter().all(|cut| cut.axis != rows.axis || cut.keeps_all(dim)).then_some(rows)
    }

    fn evaluator(&self, _: &Node<'_>) -> Option<Evaluator> {
        Some(Box::new(|operands, results, _| slice(operands, results)))
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let mut view = lowering.input(0)?;
        for cut in Cut::all(&lowering.node())?.unwrap_or_default() {
            let (start, len) =
                cut.resolve(view.shape()[cut.axis]).expect("the output's shape is known");
            view = view.sliced(cut.axis, start, len, cut.step as isize);
        }
        lowering.set_output(0, view)
    }
}

fn slice(operands: &Operands<'_>, results: &mut Results<'_>) -> Result<()> {
    let (input, starts, ends) = (operands.tensor(0)?, operands.list(1)?, operands.list(2)?);
    let (rank, mut cut_axes, mut steps) =
        (input.shape().len(), operands.integers(3)?, operands.integers(4)?);
    let are_alike = ends.len() == starts.len()
        && cut_axes.iter().chain(&steps).all(|list| list.len() == starts.len());
    ensure!(are_alike, InvalidInput, "its lists differ in length");
    let (mut axes, mut origin, mut is_cut) =
        (dense_axes(&input, rank), 0, [false; Shape::MAX_RANK]);
    for (number, (start, end)) in (0..).zip(starts.zip(ends)) {
        let axis = rules::axis(cut_axes.as_mut().and_then(Iterator::next).unwrap_or(number), rank)?;
        let step = steps.as_mut().and_then(Iterator::next).unwrap_or(1);
        ensure!(step != 0, InvalidInput, "a step is 0");
        ensure!(
            !std::mem::replace(&mut is_cut[axis], true),
            InvalidInput,
            "axis {axis} is listed twice"
        );
        let ((first, len), stride) = (resolve_cut(start, end, step, axes[axis].0), axes[axis].1);
        origin += first as isize * stride;
        axes[axis] = (len, if len > 1 { stride * step as isize } else { 0 });
    }
    let shape = Shape::collect(axes[..rank].iter().map(|axis| Ok(axis.0)))?;
    copy_out(&input, origin, &axes[..rank], results.shaped(0, input.dtype(), &shape)?);
    Ok(())
}
