//! Repeating elements to fill a shape. Neither operator copies anything.

use bevy_ecs::prelude::*;
use nervure_graph::{Attributes, Int, Lowering, Node, Operator, Role, RowAxis, TensorType, Types};
use nervure_tensor::{Result, Tensor, ensure};

use crate::{HasShapeValues, ShapeValueRule, rules};

/// Broadcasts its first input with the shape that its second lists.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(HasShapeValues = HasShapeValues::of::<Self>())]
pub struct Expand;

impl Operator for Expand {
    fn role(&self, position: usize) -> Role {
        if position == 0 { Role::Data } else { Role::Shape }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let input = node.input(0)?;
        let Some(listed) = rules::listed_dims(node, 1)? else { return Ok(Types::default()) };
        Ok(TensorType { dtype: input.dtype, dims: rules::broadcast([&input.dims[..], &listed])? }
            .into())
    }

    fn row_axis(&self, node: &Node<'_>, input: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        rules::broadcast_rows(node, input, rows)
    }

    fn repeats(&self) -> bool {
        true
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let result = lowering.input(0)?.broadcast(&lowering.output_dims(0)?);
        lowering.set_output(0, result)
    }
}

impl ShapeValueRule for Expand {
    fn shape_values(&self, node: &Node<'_>) -> Option<Vec<Int>> {
        let (values, len) = (node.values(0)?, node.output(0)?.elements()?);
        [1, len].contains(&values.len()).then(|| values.into_iter().cycle().take(len).collect())
    }
}

/// Fills the shape that its input lists with one value.
#[derive(Component, Clone, Debug, PartialEq)]
#[require(HasShapeValues = HasShapeValues::of::<Self>())]
pub struct ConstantOfShape {
    /// A tensor with one element.
    pub value: Tensor,
}

impl ConstantOfShape {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self { value: attributes.take_or("value", Tensor::scalar(0f32))? })
    }
}

impl Operator for ConstantOfShape {
    fn role(&self, _: usize) -> Role {
        Role::Shape
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let value = TensorType::of(&self.value);
        ensure!(
            value.elements() == Some(1),
            InvalidModel,
            "`value` must have one element, but is {value}"
        );
        Ok(Types::from_iter(rules::listed_dims(node, 0)?.map(|dims| TensorType { dims, ..value })))
    }

    fn repeats(&self) -> bool {
        true
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let value = lowering.constant(self.value.clone())?;
        let result = lowering.reshape(&value, &[])?.broadcast(&lowering.output_dims(0)?);
        lowering.set_output(0, result)
    }
}

impl ShapeValueRule for ConstantOfShape {
    fn shape_values(&self, node: &Node<'_>) -> Option<Vec<Int>> {
        Some(vec![Int::Known(self.value.as_slice::<i64>().ok()?[0]); node.output(0)?.elements()?])
    }
}
