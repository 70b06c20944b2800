//! Indices as indicator vectors.

use bevy_ecs::prelude::*;
use bytemuck::cast_slice_mut;
use nervure_graph::{
    Attributes, Dim, Evaluator, Lowering, Node, Operands, Operator, Results, Role, RowAxis,
    TensorType, Types,
};
use nervure_tensor::{DType, Result, ensure};

use crate::dynamic::Along;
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

    fn evaluate(
        self,
        operands: &Operands<'_>,
        results: &mut Results<'_>,
        scratch: &mut Vec<usize>,
    ) -> Result<()> {
        let (given, values) = (operands.tensor(0)?, operands.tensor(2)?);
        let indices = results.borrow::<i64>(scratch, given.shape().iter().product())?;
        emit::convert_into(given, DType::I64, cast_slice_mut(indices))?;
        let depth = rules::size("depth", emit::number_in(operands.tensor(1)?)? as i64)?;
        ensure!(values.shape() == [2], InvalidInput, "it needs two values, not {values:?}");
        let axis = rules::axis(self.axis, given.shape().len() + 1)?;
        let (shape, size) =
            (Along::spliced(given.shape(), axis..axis, Some(depth))?, values.dtype().size());
        let inner = shape[axis + 1..].iter().product::<usize>();
        for (at, element) in
            results.shaped(0, values.dtype(), &shape)?.chunks_exact_mut(size).enumerate()
        {
            let (index, class) =
                (indices[at / inner / depth * inner + at % inner], at / inner % depth);
            let is_on = marks(index, class as i64, depth as i64);
            element.copy_from_slice(&values.as_bytes()[usize::from(is_on) * size..][..size]);
        }
        Ok(())
    }
}

fn marks(index: i64, class: i64, depth: i64) -> bool {
    (index == class) | (index == class - depth)
}

impl Operator for OneHot {
    fn name(&self) -> &str {
        "OneHot"
    }

    fn role(&self, position: usize) -> Role {
        if position == 1 { Role::Shape } else { Role::Data }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        rules::fit(node, 2, [2.into()])?;
        let depth =
            rules::number(node, 1)?.map(|depth| rules::size("depth", depth as i64)).transpose()?;
        let mut dims = node.input(0)?.dims.clone();
        dims.insert(self.resolve(node)?, depth.map_or(Dim::Unknown, Dim::Known));
        Ok(TensorType { dtype: node.input(2)?.dtype, dims }.into())
    }

    fn row_axis(
        &self,
        node: &Node<'_>,
        position: usize,
        rows: RowAxis,
        _: usize,
    ) -> Option<RowAxis> {
        let shift = usize::from(self.resolve(node).ok()? <= rows.axis);
        (position == 0).then_some(rows.at(rows.axis + shift))
    }

    fn evaluator(&self, _: &Node<'_>) -> Option<Evaluator> {
        let own = *self;
        Some(Box::new(move |operands, results, scratch| own.evaluate(operands, results, scratch)))
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (axis, shape) = (self.resolve(&lowering.node())?, lowering.output_shape(0)?);
        let indices = emit::unsqueezed(&emit::input_as(lowering, 0, DType::I64)?, axis);
        let (classes, depth) = (emit::counting(lowering, shape[axis])?, shape[axis] as i64);
        let classes = (axis + 1..shape.len()).fold(classes, |view, _| emit::unsqueezed(&view, 1));
        let is_on = emit::zip(
            lowering,
            "one-hot".into(),
            [&indices, &classes],
            (DType::Bool, &shape),
            move |[index, class]: [i64; 2]| Ok(u8::from(marks(index, class, depth))),
        )?;
        let values = lowering.input(2)?;
        let result =
            emit::select(lowering, [&is_on, &values.indexed(0, 1), &values.indexed(0, 0)], &shape)?;
        lowering.set_output(0, result)
    }
}
