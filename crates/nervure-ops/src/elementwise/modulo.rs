//! Remainders.

use bevy_ecs::prelude::*;
use bytemuck::{cast_slice, cast_slice_mut};
use nervure_graph::{Attributes, ComputesInF32, Int, Lowering, Node, Operator, RowAxis, Types};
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

    fn row_axis(&self, node: &Node<'_>, input: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        rules::broadcast_rows(node, input, rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        fn run<T: Number>(truncates: bool, [a, b]: [&[u8]; 2], target: &mut [u8]) -> Result<()> {
            let pairs = cast_slice::<_, T>(a).iter().zip(cast_slice(b));
            let mut elements = cast_slice_mut(target).iter_mut().zip(pairs);
            elements
                .try_for_each(|(y, (&a, &b))| T::remainder(a, b, truncates).map(|rest| *y = rest))
        }
        let (a, b, shape) = (lowering.input(0)?, lowering.input(1)?, lowering.output_dims(0)?);
        let (dtype, truncates) = (a.dtype(), self.truncates);
        let run = with_number!(dtype, T => run::<T> as fn(_, [&[u8]; 2], &mut [u8]) -> _);
        let body: emit::Body<2> = Box::new(move |blocks, target| run(truncates, blocks, target));
        let result =
            emit::zip_blocks(lowering, "remainder".into(), [&a, &b], (dtype, &shape), body)?;
        lowering.set_output(0, result)
    }
}

impl ShapeValueRule for Mod {
    fn shape_values(&self, node: &Node<'_>) -> Option<Vec<Int>> {
        rules::map_shape_values(node, |[a, b]| {
            let (a, b) = (a.exact()?, b.exact()?);
            if let (Some(a), Some(b)) = (a.known(), b.known()) {
                return i64::remainder(a, b, self.truncates).ok().map(Int::Known);
            }
            let quotient = if self.truncates { truncated(&a, &b) } else { a.over(&b) };
            b.reaches(1).decide()?.then(|| (&a - quotient * &b).into())
        })
    }
}
