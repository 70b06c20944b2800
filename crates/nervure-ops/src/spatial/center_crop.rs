//! Cropping or padding evenly at both ends.

use bevy_ecs::prelude::*;
use nervure_exec::Size;
use nervure_graph::{Attributes, Lowering, Node, Operator, Role, RowAxis, Types};
use nervure_tensor::{Result, ensure};

use crate::emit::padding::{pad_with, zero};
use crate::rules::{self, PerAxis, truncated};

/// Brings some axes to the sizes that its second input lists, by cropping or by padding with zeros,
/// evenly at both ends.
#[derive(Component, Clone, Debug, PartialEq)]
pub struct CenterCropPad {
    axes: Option<Vec<i64>>,
}

impl CenterCropPad {
    pub fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self { axes: attributes.take("axes")? })
    }

    /// The axes, for so many sizes.
    fn axes(&self, rank: usize, sizes: usize) -> Result<PerAxis<usize>> {
        let axes = match &self.axes {
            Some(axes) => rules::distinct_axes(axes.iter().copied(), rank)?,
            None => (0..rank).collect(),
        };
        ensure!(sizes == axes.len(), InvalidModel, "its shape must list {} sizes", axes.len());
        Ok(axes)
    }
}

/// What each axis gains at its start and at its end.
fn amounts(old: &[Size], new: &[Size]) -> Vec<[Size; 2]> {
    let halves = |gain: Size| [truncated(&gain, &2.into()), &gain - truncated(&gain, &2.into())];
    new.iter().zip(old).map(|(new, old)| halves(new - old)).collect()
}

impl Operator for CenterCropPad {
    fn role(&self, position: usize) -> Role {
        if position == 1 { Role::Shape } else { Role::Data }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let mut result = node.input(0)?.clone();
        let Some(sizes) = rules::listed_dims(node, 1)? else { return Ok(Types::default()) };
        let axes = self.axes(result.rank(), sizes.len())?;
        axes.into_iter().zip(sizes).for_each(|(axis, size)| result.dims[axis] = size);
        Ok(result.into())
    }

    fn row_axis(&self, node: &Node<'_>, input: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        let is_kept = node.optional(0)?.dims.get(rows.axis) == node.output(0)?.dims.get(rows.axis);
        (input == 0 && is_kept).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (input, shape) = (lowering.input(0)?, lowering.output_dims(0)?);
        let fill = zero(lowering, &input)?;
        let result = pad_with(lowering, &input, &amounts(input.dims(), &shape), &fill)?;
        lowering.set_output(0, result)
    }
}
