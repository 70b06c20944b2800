//! Reading a tensor's shape.

use bevy_ecs::prelude::*;
use nervure_graph::{
    Attributes, Dim, Evaluator, Int, Lowering, Node, Operator, Results, Role, TensorType, Types,
};
use nervure_tensor::{DType, Result, Tensor, error};

/// Lists the sizes of a range of its input's axes.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct Shape {
    /// The first axis. A negative one counts from the end.
    pub start: i64,
    /// The axis after the last. A negative one counts from the end.
    pub end: i64,
}

impl Shape {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self {
            start: attributes.take_or("start", 0)?,
            end: attributes.take_or("end", i64::MAX)?,
        })
    }

    /// Its part of a list with an item for each axis.
    fn of<T>(self, axes: &[T]) -> &[T] {
        let rank = axes.len() as i64;
        let clamped = |axis: i64| if axis < 0 { axis + rank } else { axis }.clamp(0, rank) as usize;
        axes.get(clamped(self.start)..clamped(self.end)).unwrap_or_default()
    }
}

impl Operator for Shape {
    fn name(&self) -> &str {
        "Shape"
    }

    fn role(&self, _: usize) -> Role {
        Role::Type
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        Ok(TensorType::new(DType::I64, [self.of(&node.input(0)?.dims).len()]).into())
    }

    fn follow(&self, node: &Node<'_>) -> Option<Vec<Int>> {
        Some(self.of(&node.optional(0)?.dims).iter().cloned().map(Int::from).collect())
    }

    fn evaluator(&self, _: &Node<'_>) -> Option<Evaluator> {
        let own = *self;
        Some(Box::new(move |operands, results, _| {
            let input = operands.tensor(0)?;
            let sizes = own.of(input.shape());
            write_integers(results, &[sizes.len()], sizes.iter().copied())
        }))
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        lower_as_followed(self, lowering)
    }
}

/// Counts its input's elements.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct Size;

impl Operator for Size {
    fn name(&self) -> &str {
        "Size"
    }

    fn role(&self, _: usize) -> Role {
        Role::Type
    }

    fn infer(&self, _: &Node<'_>) -> Result<Types> {
        Ok(TensorType::new(DType::I64, [0usize; 0]).into())
    }

    fn follow(&self, node: &Node<'_>) -> Option<Vec<Int>> {
        Some(vec![Dim::product(&node.optional(0)?.dims).into()])
    }

    fn evaluator(&self, _: &Node<'_>) -> Option<Evaluator> {
        Some(Box::new(|operands, results, _| {
            write_integers(results, &[], [operands.tensor(0)?.shape().iter().product()])
        }))
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        lower_as_followed(self, lowering)
    }
}

fn lower_as_followed(operator: &dyn Operator, lowering: &mut Lowering<'_>) -> Result<()> {
    let sizes =
        operator.follow(&lowering.node()).and_then(|sizes| sizes.iter().map(Int::known).collect());
    let sizes: Vec<i64> =
        sizes.ok_or_else(|| error!(Unsupported, "its input's shape isn't known before the run"))?;
    let result = lowering.constant(Tensor::from_vec(&lowering.output_shape(0)?, sizes)?)?;
    lowering.set_output(0, result)
}

fn write_integers(
    results: &mut Results<'_>,
    shape: &[usize],
    values: impl IntoIterator<Item = usize>,
) -> Result<()> {
    let target = results.shaped(0, DType::I64, shape)?.chunks_exact_mut(8);
    target.zip(values).for_each(|(own, value)| own.copy_from_slice(&(value as i64).to_ne_bytes()));
    Ok(())
}
