//! Cutting a tensor into consecutive parts.

use bevy_ecs::prelude::*;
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

    /// The axis, and each part's size along it.
    fn sizes(self, node: &Node<'_>) -> Result<(usize, Vec<Dim>)> {
        let (input, count) = (node.input(0)?, node.output_count());
        let axis = rules::axis(self.axis, input.rank())?;
        let listed = if node.has_input(1) { rules::list_len(node, 1)? } else { None };
        let stated = listed.map(|len| len as i64).or(self.parts).unwrap_or(count as i64);
        ensure!(
            stated == count as i64 && count > 0,
            InvalidModel,
            "it has {count} outputs for {stated} parts"
        );

        let sizes = match (node.values(1), input.dims[axis].known()) {
            (Some(listed), _) => listed.iter().map(|size| size.to_dim()).collect(),
            (None, Some(total)) if !node.has_input(1) => {
                let most = total.div_ceil(count);
                let last = total.checked_sub(most * (count - 1));
                last.map(|last| {
                    std::iter::repeat_n(most, count - 1).chain([last]).map(Dim::Known).collect()
                })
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

impl Operator for Split {
    fn name(&self) -> &str {
        "Split"
    }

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
        let mut start = 0;
        for (position, size) in sizes.iter().map_while(Dim::known).enumerate() {
            lowering.set_output(position, input.sliced(axis, start, size, 1))?;
            start += size;
        }
        Ok(())
    }
}
