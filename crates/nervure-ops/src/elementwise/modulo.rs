//! Remainders.

use bevy_ecs::prelude::*;
use nervure_graph::{
    Attributes, ComputesInF32, Int, Lowering, Node, Operator, RowAxis, Types, View,
};
use nervure_tensor::Result;

use crate::emit::{Number, with_number};
use crate::rules::truncated;
use crate::{HasShapeValues, ShapeValueRule, emit, rules};

/// The remainder of dividing two broadcast tensors.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(ComputesInF32, HasShapeValues = HasShapeValues::of::<Self>())]
pub struct Mod {
    /// Whether it has the sign of the dividend, rather than that of the divisor.
    pub truncates: bool,
}

impl Mod {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self { truncates: attributes.take_or("fmod", false)? })
    }
}

impl Operator for Mod {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        Ok(rules::broadcast_inputs(node, rules::same_dtype(node.inputs())?)?.into())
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

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        fn typed<T: Number>(lowering: &mut Lowering<'_>, truncates: bool) -> Result<View> {
            let (a, b, shape) = (lowering.input(0)?, lowering.input(1)?, lowering.output_dims(0)?);

            emit::zip(lowering, "remainder".into(), [&a, &b], (a.dtype(), &shape), move |[a, b]| {
                T::remainder(a, b, truncates)
            })
        }
        let dtype = lowering.node().input(0)?.dtype;
        let result = with_number!(dtype, T => typed::<T>(lowering, self.truncates))?;
        lowering.set_output(0, result)
    }
}

impl ShapeValueRule for Mod {
    fn shape_values(&self, node: &Node<'_>) -> Option<Vec<Int>> {
        rules::follow_each(node, |[a, b]| {
            let (a, b) = (a.exact()?, b.exact()?);
            if let (Some(a), Some(b)) = (a.known(), b.known()) {
                return i64::remainder(a, b, self.truncates).ok().map(Int::Known);
            }
            let quotient = if self.truncates { truncated(&a, &b) } else { a.over(&b) };
            b.reaches(1).decide()?.then(|| (&a - quotient * &b).into())
        })
    }
}
