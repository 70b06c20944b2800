//! Reading a tensor's shape.

use bevy_ecs::prelude::*;
use nervure_graph::{Attributes, Dim, Int, Lowering, Node, Operator, Role, TensorType, Types};
use nervure_tensor::{DType, Result, error};

use crate::{HasShapeValues, ShapeValueRule};

/// Lists the sizes of a range of its input's axes.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(HasShapeValues = HasShapeValues::of::<Self>())]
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

    /// The part of a per-axis list that it selects.
    fn of<T>(self, axes: &[T]) -> &[T] {
        let rank = axes.len() as i64;
        let clamped = |axis: i64| if axis < 0 { axis + rank } else { axis }.clamp(0, rank) as usize;
        axes.get(clamped(self.start)..clamped(self.end)).unwrap_or_default()
    }
}

impl Operator for Shape {
    fn role(&self, _: usize) -> Role {
        Role::Type
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        Ok(TensorType::new(DType::I64, [self.of(&node.input(0)?.dims).len()]).into())
    }

    fn lower(&self, _: &mut Lowering<'_>) -> Result<()> {
        unknown_shape()
    }
}

impl ShapeValueRule for Shape {
    fn shape_values(&self, node: &Node<'_>) -> Option<Vec<Int>> {
        Some(self.of(&node.optional(0)?.dims).iter().cloned().map(Int::from).collect())
    }
}

/// Counts its input's elements.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(HasShapeValues = HasShapeValues::of::<Self>())]
pub struct Size;

impl Operator for Size {
    fn role(&self, _: usize) -> Role {
        Role::Type
    }

    fn infer(&self, _: &Node<'_>) -> Result<Types> {
        Ok(TensorType::new(DType::I64, [0usize; 0]).into())
    }

    fn lower(&self, _: &mut Lowering<'_>) -> Result<()> {
        unknown_shape()
    }
}

impl ShapeValueRule for Size {
    fn shape_values(&self, node: &Node<'_>) -> Option<Vec<Int>> {
        Some(vec![Dim::product(&node.optional(0)?.dims).into()])
    }
}

/// The compiler uses these operators' shape values, so it lowers them only if those aren't known.
fn unknown_shape() -> Result<()> {
    Err(error!(Unsupported, "its input's shape isn't known before the run"))
}
