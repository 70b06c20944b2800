//! Changes of shape that keep the elements in order.

use bevy_ecs::prelude::*;
use nervure_exec::Size;
use nervure_graph::{
    Attributes, Dim, Dims, Int, Lowering, Node, Operator, Role, RowAxis, TensorType, Types,
};
use nervure_tensor::{Result, error, join};

use crate::{HasShapeValues, rules};

/// The rules of an operator whose output is its first input in the inferred shape.
macro_rules! keeps_order {
    () => {
        fn role(&self, position: usize) -> Role {
            if position == 0 { Role::Data } else { Role::Shape }
        }

        fn row_axis(&self, node: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
            rules::reshaped_rows(node, rows)
        }

        fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
            let input = lowering.input(0)?;
            let result = lowering.reshape(&input, &lowering.output_dims(0)?)?;
            lowering.set_output(0, result)
        }
    };
}

pub(crate) use keeps_order;

/// Gives its first input the shape that its second lists. One size may be -1, to be worked out.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(HasShapeValues = HasShapeValues::of_first_input())]
pub struct Reshape {
    /// Whether a listed 0 means 0, rather than the input's size at that position.
    pub allow_zero: bool,
}

impl Reshape {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self { allow_zero: attributes.take_or("allowzero", false)? })
    }
}

impl Operator for Reshape {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let input = node.input(0)?;
        let Some(listed) = rules::per_axis(node, 1)? else { return Ok(Types::default()) };
        let shown = |size: &Int| match size.to_dim() {
            Some(dim) => dim.to_string(),
            None => size.known().unwrap_or(0).to_string(),
        };
        let shape = || join(listed.iter().map(shown));
        let mismatch = || error!(InvalidModel, "{input} can't take the shape [{}]", shape());
        let (mut dims, mut free) = (Dims::new(), None);
        for (axis, size) in listed.iter().enumerate() {
            let copied = input.dims.get(axis).filter(|_| !self.allow_zero);
            dims.push(match guarded(size, copied, self.allow_zero).known() {
                Some(-1) if free.replace(axis).is_none() => Dim::Known(1),
                Some(0) if !self.allow_zero => copied.ok_or_else(mismatch)?.clone(),
                _ => size.to_dim().ok_or_else(mismatch)?,
            });
        }
        let (old, new) = (Dim::product(&input.dims), Dim::product(&dims));
        match free {
            Some(axis) => dims[axis] = quotient(&input.dims, &dims).ok_or_else(mismatch)?,
            None => _ = old.merge(&new).ok_or_else(mismatch)?,
        }
        Ok(TensorType { dtype: input.dtype, dims }.into())
    }

    keeps_order!();
}

/// An open size in the list is taken literally, with a guard. A run in which it is -1, or a 0 that
/// copies a different size, gets a separate plan in which it is a constant.
fn guarded(listed: &Int, copied: Option<&Dim>, allow_zero: bool) -> Int {
    let Int::Size(Dim::Open(size)) = listed else { return listed.clone() };
    let is_plain = match copied.and_then(Dim::size) {
        Some(copied) if copied != *size => size.reaches(1).at_least(size.equals(copied)),
        None if !allow_zero => size.reaches(1),
        _ => size.reaches(0),
    };
    if is_plain.decide() == Some(true) {
        return listed.clone();
    }
    _ = size.equals(size.example()).decide();
    Int::Known(size.example())
}

/// The product of `above` over that of `below`, unless it can't be whole.
fn quotient(above: &[Dim], below: &[Dim]) -> Option<Dim> {
    let product = |dims: &[Dim]| dims.iter().map(Dim::size).product::<Option<Size>>();
    let (Some(above), Some(below)) = (product(above), product(below)) else {
        return Some(Dim::Unknown);
    };
    let [above, below] = above.without_common_factors(&below);
    let quotient = above.over(&below);
    (below.must_reach(1) && (&quotient * below).merge(&above).is_some()).then(|| quotient.into())
}

/// Makes a matrix, by merging the axes before `axis` and those from it on.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(HasShapeValues = HasShapeValues::of_first_input())]
pub struct Flatten {
    /// Where the columns start. A negative one counts from the end.
    pub axis: i64,
}

impl Flatten {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self { axis: attributes.take_or("axis", 1)? })
    }

    fn resolve(self, rank: usize) -> Result<usize> {
        if self.axis == rank as i64 { Ok(rank) } else { rules::axis(self.axis, rank) }
    }
}

impl Operator for Flatten {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let input = node.input(0)?;
        let (rows, columns) = input.dims.split_at(self.resolve(input.rank())?);
        Ok(TensorType::new(input.dtype, [Dim::product(rows), Dim::product(columns)]).into())
    }

    fn is_identity(&self, node: &Node<'_>) -> bool {
        matches!(self.axis, 1 | -1) && node.optional(0).is_some_and(|input| input.rank() == 2)
    }

    keeps_order!();
}
