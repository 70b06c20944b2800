//! Indices as indicator vectors.

use bevy_ecs::prelude::*;
use nervure_graph::{Attributes, Dim, Lowering, Node, Operator, Role, RowAxis, TensorType, Types};
use nervure_tensor::{DType, Result};

use crate::{emit, rules};

/// Adds an axis, as long as its second input says, that marks each index. Its third input holds the
/// values for off and on. An index out of range marks nothing.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct OneHot {
    /// Where the new axis goes. A negative one counts from the end, as does a negative index.
    pub axis: i64,
}

impl OneHot {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self { axis: attributes.take_or("axis", -1)? })
    }

    fn resolve(self, node: &Node<'_>) -> Result<usize> {
        rules::axis(self.axis, node.input(0)?.rank() + 1)
    }
}

impl Operator for OneHot {
    fn role(&self, position: usize) -> Role {
        if position == 1 { Role::Shape } else { Role::Data }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        rules::fit(node, 2, [2.into()])?;
        let depth = match node.input(1)?.dtype.is_integer() {
            true => rules::length(node, 1)?,
            false => rules::number(node, 1)?.map_or(Ok(Dim::Unknown), |depth| {
                rules::size("depth", depth as i64).map(Dim::Known)
            })?,
        };
        let mut dims = node.input(0)?.dims.clone();
        dims.insert(self.resolve(node)?, depth);
        Ok(TensorType { dtype: node.input(2)?.dtype, dims }.into())
    }

    fn row_axis(&self, node: &Node<'_>, input: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        let shift = usize::from(self.resolve(node).ok()? <= rows.axis);
        (input == 0).then_some(rows.at(rows.axis + shift))
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (axis, shape) = (self.resolve(&lowering.node())?, lowering.output_dims(0)?);
        let indices = emit::unsqueezed(&emit::input_as(lowering, 0, DType::I64)?, axis);
        let classes = emit::counting(lowering, &shape[axis])?;
        let depth = emit::number_of(lowering, &shape[axis], DType::I64)?;
        let classes = (axis + 1..shape.len()).fold(classes, |view, _| emit::unsqueezed(&view, 1));
        let is_on = |[index, class, depth]: [i64; 3]| {
            Ok(u8::from((index == class) | (index == class - depth)))
        };
        let inputs = [&indices, &classes, &depth];
        let is_on = emit::zip(lowering, "one-hot".into(), inputs, (DType::Bool, &shape), is_on)?;
        let values = lowering.input(2)?;
        let result =
            emit::select(lowering, [&is_on, &values.indexed(0, 1), &values.indexed(0, 0)], &shape)?;
        lowering.set_output(0, result)
    }
}
