//! Repeating elements to fill a shape. Neither operator copies anything.

use bevy_ecs::prelude::*;
use nervure_graph::{
    Attributes, Evaluator, Lowering, Node, Operands, Operator, Results, Role, RowAxis, TensorType,
    Types,
};
use nervure_tensor::{Result, Shape, Tensor, bail, ensure};

use crate::dynamic::strided::{copy_out, dense_axes};
use crate::rules;

/// Broadcasts its first input with the shape that its second lists.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct Expand;

impl Operator for Expand {
    fn name(&self) -> &str {
        "Expand"
    }

    fn role(&self, position: usize) -> Role {
        if position == 0 { Role::Data } else { Role::Shape }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let input = node.input(0)?;
        let Some(listed) = rules::listed_dims(node, 1)? else { return Ok(Types::default()) };
        Ok(TensorType { dtype: input.dtype, dims: rules::broadcast([&input.dims[..], &listed])? }
            .into())
    }

    fn row_axis(
        &self,
        node: &Node<'_>,
        position: usize,
        rows: RowAxis,
        _: usize,
    ) -> Option<RowAxis> {
        rules::broadcast_rows(node, position, rows)
    }

    fn repeats(&self) -> bool {
        true
    }

    fn evaluator(&self, _: &Node<'_>) -> Option<Evaluator> {
        Some(Box::new(|operands, results, _| expand(operands, results)))
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let result = lowering.input(0)?.broadcast(&lowering.output_shape(0)?);
        lowering.set_output(0, result)
    }
}

/// Fills the shape that its input lists with one value.
#[derive(Component, Clone, Debug, PartialEq)]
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
    fn name(&self) -> &str {
        "ConstantOfShape"
    }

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
        Ok(rules::listed_dims(node, 0)?
            .map(|dims| TensorType { dims, ..value })
            .into_iter()
            .collect())
    }

    fn repeats(&self) -> bool {
        true
    }

    fn evaluator(&self, _: &Node<'_>) -> Option<Evaluator> {
        let value = self.value.clone();
        Some(Box::new(move |operands, results, _| {
            let target = results.shaped(0, value.dtype(), &operands.sizes(0)?)?;
            for element in target.chunks_exact_mut(value.dtype().size()) {
                element.copy_from_slice(value.as_bytes());
            }
            Ok(())
        }))
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let value = lowering.constant(self.value.clone())?;
        let result = lowering.reshape(&value, &[])?.broadcast(&lowering.output_shape(0)?);
        lowering.set_output(0, result)
    }
}

fn expand(operands: &Operands<'_>, results: &mut Results<'_>) -> Result<()> {
    let (input, listed) = (operands.tensor(0)?, operands.sizes(1)?);
    let rank = listed.len().max(input.shape().len());
    let mut axes = dense_axes(&input, rank);
    for (axis, &size) in axes[..rank].iter_mut().rev().zip(listed.iter().rev()) {
        match axis.0 {
            own if own == size || size == 1 => {}
            1 => *axis = (size, 0),
            _ => bail!(InvalidInput, "shapes {:?} and {listed:?} don't broadcast", input.shape()),
        }
    }
    let shape = Shape::collect(axes[..rank].iter().map(|axis| Ok(axis.0)))?;
    copy_out(&input, 0, &axes[..rank], results.shaped(0, input.dtype(), &shape)?);
    Ok(())
}
