//! Keeping the elements that pass a test.

use bevy_ecs::prelude::*;
use nervure_graph::{Attributes, Dim, Node, Operator, TensorType, Types};
use nervure_tensor::{DType, Result, Text, ensure, with_element};

use super::{Along, Evaluated, Operands, Results, evaluated};
use crate::rules;

/// The coordinates of the elements that aren't zero, as `[rank, count]`.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(Evaluated = Evaluated::by(Self::evaluate))]
pub struct NonZero;

impl NonZero {
    fn evaluate(
        self,
        operands: &Operands<'_>,
        results: &mut Results<'_>,
        found: &mut Vec<usize>,
    ) -> Result<()> {
        fn find<T: Default + PartialEq>(elements: &[T], found: &mut Vec<usize>) {
            found.clear();
            found
                .extend((0..elements.len()).filter(|&position| elements[position] != T::default()));
        }
        let input = operands.tensor(0)?;
        match input.dtype() {
            DType::Text => find::<Text>(input.as_slice()?, found),
            dtype => with_element!(dtype, T in primitives => find::<T>(input.as_slice()?, found),
                else return Err(rules::unsupported(dtype))),
        }
        let (shape, count) = (input.shape(), found.len());
        let coordinates = results.shaped(0, DType::I64, &[shape.len(), count])?;
        for (row, &size) in coordinates.chunks_exact_mut(8 * count.max(1)).zip(shape).rev() {
            for (coordinate, rest) in
                bytemuck::cast_slice_mut::<_, i64>(row).iter_mut().zip(&mut *found)
            {
                (*coordinate, *rest) = ((*rest % size) as i64, *rest / size);
            }
        }
        Ok(())
    }
}

impl Operator for NonZero {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        Ok(TensorType::new(DType::I64, [node.input(0)?.rank().into(), Dim::Unknown]).into())
    }

    evaluated!();
}

/// Keeps the slices for which its second input is true.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(Evaluated = Evaluated::by(Self::evaluate))]
pub struct Compress {
    /// The axis. With none, the input is flattened first.
    pub axis: Option<i64>,
}

impl Compress {
    pub(super) fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self { axis: attributes.take("axis")? })
    }

    fn evaluate(
        self,
        operands: &Operands<'_>,
        results: &mut Results<'_>,
        _: &mut Vec<usize>,
    ) -> Result<()> {
        let (input, keeps) = (operands.tensor(0)?, operands.tensor(1)?.as_slice::<bool>()?);
        let flat = [input.shape().iter().product()];
        let shape = if self.axis.is_some() { input.shape() } else { &flat };
        let axis = rules::axis(self.axis.unwrap_or(0), shape.len())?;
        let kept = (0..keeps.len()).filter(|&position| keeps[position]);
        let last = kept.clone().next_back().unwrap_or(0);
        ensure!(
            !keeps.contains(&true) || last < shape[axis],
            InvalidInput,
            "slice {last} is kept, but there are {}",
            shape[axis]
        );
        let result = Along::spliced(shape, axis..axis + 1, Some(kept.clone().count()))?;
        let target = results.shaped(0, input.dtype(), &result)?;
        Along::new(shape, input.dtype().size(), axis).gather(input.as_bytes(), kept, target);
        Ok(())
    }
}

/// The type of `input` once only some slices along an axis are left. With no axis, it is flat.
pub(super) fn filtered(input: &TensorType, axis: Option<i64>) -> Result<TensorType> {
    let Some(axis) = axis else { return Ok(TensorType::new(input.dtype, [Dim::Unknown])) };
    let mut result = input.clone();
    result.dims[rules::axis(axis, input.rank())?] = Dim::Unknown;
    Ok(result)
}

impl Operator for Compress {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        filtered(node.input(0)?, self.axis).map(Into::into)
    }

    evaluated!();
}
