//! Cutting a tensor into consecutive parts.

use bevy_ecs::prelude::*;
use nervure_exec::Size;
use nervure_graph::{Attributes, Dim, Lowering, Node, Operator, Role, RowAxis, Types};
use nervure_tensor::{Result, ensure, error, join};

use crate::rules;

/// Cuts its first input into one part for each output, of the sizes that its second lists.
/// Without those the parts are equal, except that the last may be smaller.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct Split {
    /// The axis to cut along. A negative one counts from the end.
    pub axis: i64,
    /// The number of parts, if the file states it.
    pub parts: Option<i64>,
}

impl Split {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self { axis: attributes.take_or("axis", 0)?, parts: attributes.take("num_outputs")? })
    }

    /// Checks the number of outputs, and that of the sizes if they are listed.
    fn check_count(self, count: usize, listed: Option<usize>) -> Result<()> {
        let stated = listed.map(|len| len as i64).or(self.parts).unwrap_or(count as i64);
        let fits = stated == count as i64 && count > 0;
        ensure!(fits, InvalidModel, "it has {count} outputs for {stated} parts");
        Ok(())
    }

    /// The axis, and each part's size along it.
    fn sizes(self, node: &Node<'_>) -> Result<(usize, Vec<Dim>)> {
        let (input, count) = (node.input(0)?, node.output_count());
        let axis = rules::axis(self.axis, input.rank())?;
        self.check_count(count, if node.has_input(1) { rules::list_len(node, 1)? } else { None })?;

        let sizes = match (node.values(1), input.dims[axis].size()) {
            (Some(listed), _) => listed.iter().map(|size| size.to_dim()).collect(),
            (None, Some(total)) if !node.has_input(1) => {
                (0..count).map(|part| equal_part(&total, count, part)).collect()
            }
            (None, _) => Some(vec![Dim::Unknown; count]),
        };
        let sizes: Vec<_> = sizes
            .ok_or_else(|| error!(InvalidModel, "a part of {input} would have a negative size"))?;
        let total = sizes.iter().fold(Dim::Known(0), |total, size| total.plus(size));
        ensure!(
            total.merge(&input.dims[axis]).is_some(),
            InvalidModel,
            "parts of {} don't make up axis {axis} of {input}",
            join(&sizes)
        );
        Ok((axis, sizes))
    }
}

/// The size of one of `count` equal parts, unless the others leave less than nothing for the last.
fn equal_part(total: &Size, count: usize, part: usize) -> Option<Dim> {
    let most = total.over_rounding_up(count);
    let size = if part + 1 < count { most } else { total - most * part };
    size.must_reach(0).then(|| size.into())
}

impl Operator for Split {
    fn role(&self, position: usize) -> Role {
        if position == 0 { Role::Data } else { Role::Shape }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let (input, (axis, sizes)) = (node.input(0)?, self.sizes(node)?);
        let part = |size| {
            let mut part = input.clone();
            part.dims[axis] = size;
            part
        };
        Ok(sizes.into_iter().map(part).collect())
    }

    fn row_axis(&self, node: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (rules::axis(self.axis, node.optional(0)?.rank()).ok()? != rows.axis).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (input, (axis, sizes)) = (lowering.input(0)?, self.sizes(&lowering.node())?);
        let mut start = Size::ZERO;
        for (position, size) in sizes.iter().map_while(Dim::size).enumerate() {
            lowering.set_output(position, input.cut(axis, &start, &size, 1))?;
            start = start + size;
        }
        Ok(())
    }
}
