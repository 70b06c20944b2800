//! Changes of shape that keep the elements in order.

use bevy_ecs::prelude::*;
use nervure_graph::{
    Attributes, Dim, Dims, Evaluator, Int, Lowering, Margin, Node, Operands, Operator, Results,
    Role, RowAxis, TensorType, Types,
};
use nervure_tensor::{Result, Shape, error, join};

use crate::rules;

/// The rules of an operator whose output is its first input in the inferred shape.
macro_rules! keeps_order {
    () => {
        fn role(&self, position: usize) -> Role {
            if position == 0 { Role::Data } else { Role::Shape }
        }

        fn follow(&self, node: &Node<'_>) -> Option<Vec<Int>> {
            node.values(0)
        }

        fn row_axis(&self, node: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
            rules::reshaped_rows(node, rows)
        }

        fn margin(&self, node: &Node<'_>, _: usize, axis: usize, _: usize) -> Option<Margin> {
            rules::reshaped_margin(node, axis)
        }

        fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
            let result = crate::emit::reshaped(lowering)?;
            lowering.set_output(0, result)
        }
    };
}

pub(crate) use keeps_order;

/// Gives its first input the shape that its second lists. One size may be -1, to be worked out.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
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
    fn name(&self) -> &str {
        "Reshape"
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let input = node.input(0)?;
        let Some(listed) = rules::per_axis(node, 1)? else { return Ok(Types::default()) };
        let misfit = || {
            let shown = |size: &Int| {
                size.to_dim()
                    .map_or_else(|| size.known().unwrap_or(0).to_string(), |dim| dim.to_string())
            };
            error!(
                InvalidModel,
                "{input} can't take the shape [{}]",
                join(listed.iter().map(shown))
            )
        };
        let (mut dims, mut free) = (Dims::new(), None);
        for (axis, size) in listed.iter().enumerate() {
            dims.push(match size.known() {
                Some(-1) if free.replace(axis).is_none() => Dim::Known(1),
                Some(0) if !self.allow_zero => input.dims.get(axis).ok_or_else(misfit)?.clone(),
                _ => size.to_dim().ok_or_else(misfit)?,
            });
        }
        if let Some(axis) = free {
            dims[axis] = quotient(&input.dims, &dims).ok_or_else(misfit)?;
        } else if let (Some(old), Some(new)) = (input.elements(), Dim::product(&dims).known())
            && old != new
        {
            return Err(misfit());
        }
        Ok(TensorType { dtype: input.dtype, dims }.into())
    }

    keeps_order!();

    fn evaluator(&self, _: &Node<'_>) -> Option<Evaluator> {
        let allow_zero = self.allow_zero;
        Some(Box::new(move |operands, results, _| reshape(allow_zero, operands, results)))
    }
}

/// The product of `above` over that of `below`, unless it can't be whole.
fn quotient(above: &[Dim], below: &[Dim]) -> Option<Dim> {
    // Cancelling first keeps a result for shapes with several named sizes.
    let (mut above, mut below) = (above.to_vec(), below.to_vec());
    below.retain(|dim| {
        let same = above.iter().position(|own| own == dim && matches!(dim, Dim::Named { .. }));
        same.map(|position| above.swap_remove(position)).is_none()
    });
    let (above, below) = (Dim::product(&above), Dim::product(&below));
    above
        .over(&below)
        .or((above.known().is_none() || below.known().is_none()).then_some(Dim::Unknown))
}

/// Makes a matrix, by merging the axes before `axis` and those from it on.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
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
    fn name(&self) -> &str {
        "Flatten"
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let input = node.input(0)?;
        let (rows, columns) = input.dims.split_at(self.resolve(input.rank())?);
        Ok(TensorType::new(input.dtype, [Dim::product(rows), Dim::product(columns)]).into())
    }

    fn is_identity(&self, node: &Node<'_>) -> bool {
        matches!(self.axis, 1 | -1) && node.optional(0).is_some_and(|input| input.rank() == 2)
    }

    keeps_order!();

    fn evaluator(&self, _: &Node<'_>) -> Option<Evaluator> {
        let own = *self;
        Some(Box::new(move |operands, results, _| {
            let input = operands.tensor(0)?;
            let (rows, columns) = input.shape().split_at(own.resolve(input.shape().len())?);
            let shape = [rows, columns].map(|sizes| sizes.iter().product());
            results
                .shaped(0, input.dtype(), &shape)
                .map(|own| own.copy_from_slice(input.as_bytes()))
        }))
    }
}

fn reshape(allow_zero: bool, operands: &Operands<'_>, results: &mut Results<'_>) -> Result<()> {
    let (input, listed) = (operands.tensor(0)?, operands.list(1)?);
    let misfit = || {
        error!(
            InvalidInput,
            "shape {:?} can't become {:?}",
            input.shape(),
            Vec::from_iter(listed.clone())
        )
    };
    let with_free = |free: usize| {
        Shape::collect(listed.clone().enumerate().map(|(axis, listed)| match listed {
            -1 => Ok(free),
            0 if !allow_zero => input.shape().get(axis).copied().ok_or_else(misfit),
            _ => listed.try_into().map_err(|_| misfit()),
        }))
    };
    let (elements, free_axes) = (
        input.shape().iter().product::<usize>(),
        listed.clone().filter(|&size| size == -1).count(),
    );
    let free =
        if free_axes == 0 { Some(1) } else { elements.checked_div(with_free(1)?.elements()) };
    let shape = with_free(free.filter(|_| free_axes <= 1).ok_or_else(misfit)?)?;
    if shape.elements() != elements {
        return Err(misfit());
    }
    results.shaped(0, input.dtype(), &shape)?.copy_from_slice(input.as_bytes());
    Ok(())
}
