//! Cropping or padding evenly at both ends.

use bevy_ecs::prelude::*;
use nervure_graph::{Attributes, Lowering, Node, Operator, Role, RowAxis, Types};
use nervure_tensor::{Result, ensure};

use super::padding::{pad_with, zero};
use crate::rules;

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

    fn axes(&self, node: &Node<'_>) -> Result<Vec<usize>> {
        let rank = node.input(0)?.rank();
        self.axes.as_ref().map_or_else(|| Ok((0..rank).collect()), |axes| rules::axes(axes, rank))
    }
}

impl Operator for CenterCropPad {
    fn name(&self) -> &str {
        "CenterCropPad"
    }

    fn role(&self, position: usize) -> Role {
        if position == 1 { Role::Shape } else { Role::Data }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let (mut result, axes) = (node.input(0)?.clone(), self.axes(node)?);
        let Some(sizes) = rules::listed_dims(node, 1)? else { return Ok(Types::default()) };
        ensure!(
            sizes.len() == axes.len(),
            InvalidModel,
            "its shape must list {} sizes",
            axes.len()
        );
        axes.into_iter().zip(sizes).for_each(|(axis, size)| result.dims[axis] = size);
        Ok(result.into())
    }

    fn row_axis(
        &self,
        node: &Node<'_>,
        position: usize,
        rows: RowAxis,
        _: usize,
    ) -> Option<RowAxis> {
        let is_kept = node.optional(0)?.dims.get(rows.axis) == node.output(0)?.dims.get(rows.axis);
        (position == 0 && is_kept).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (input, shape) = (lowering.input(0)?, lowering.output_shape(0)?);
        let gains = shape.iter().zip(input.shape()).map(|(&new, &old)| new as i64 - old as i64);
        let amounts: Vec<_> = gains.map(|gain| [gain / 2, gain - gain / 2]).collect();
        let fill = zero(lowering, &input)?;
        let result = pad_with(lowering, &input, &amounts, &fill)?;
        lowering.set_output(0, result)
    }
}
