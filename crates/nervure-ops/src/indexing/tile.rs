//! Repeating a whole tensor.

use bevy_ecs::prelude::*;
use nervure_graph::{
    Dim, Dims, Evaluator, Lowering, Margin, Node, Operands, Operator, Results, Role, RowAxis,
    Sizes, TensorType, Types,
};
use nervure_kernels::copy;
use nervure_kernels::walk::{Strides, Walk, dense_strides};
use nervure_tensor::{Result, Shape, ensure};

use crate::dynamic::strided::{copy_out, dense_axes};
use crate::rules;

/// Repeats its first input along each axis, as often as its second lists.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct Tile;

impl Operator for Tile {
    fn name(&self) -> &str {
        "Tile"
    }

    fn role(&self, position: usize) -> Role {
        if position == 1 { Role::Shape } else { Role::Data }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let input = node.input(0)?;
        let counts = rules::listed_dims(node, 1)?
            .unwrap_or_else(|| Dims::from_elem(Dim::Unknown, input.rank()));
        ensure!(
            counts.len() == input.rank(),
            InvalidModel,
            "it lists {} repeats for {input}",
            counts.len()
        );
        let dims = input.dims.iter().zip(&counts).map(|(size, count)| Dim::product([size, count]));
        Ok(TensorType::new(input.dtype, dims).into())
    }

    fn row_axis(&self, _: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        Some(rows)
    }

    fn margin(&self, node: &Node<'_>, _: usize, axis: usize, _: usize) -> Option<Margin> {
        let repeats = rules::listed_dims(node, 1).ok()??[axis].known().filter(|&own| own > 0)?;
        Some(Margin::unfilled(axis).in_parts(1, repeats))
    }

    fn repeats(&self) -> bool {
        true
    }

    fn evaluator(&self, _: &Node<'_>) -> Option<Evaluator> {
        Some(Box::new(|operands, results, _| tile(operands, results)))
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (input, shape) = (lowering.input(0)?, lowering.output_shape(0)?);
        if input.shape().iter().zip(&shape).all(|(&own, &size)| own == size || own == 1) {
            return lowering.set_output(0, input.broadcast(&shape));
        }
        // Each axis becomes two: one over the repeats, and the input's own.
        let (mut sizes, mut strides) = (Sizes::new(), Strides::new());
        for ((&own, &stride), &size) in input.shape().iter().zip(input.strides()).zip(&shape) {
            sizes.extend([size / own.max(1), own]);
            strides.extend([0, stride]);
        }
        let result = lowering.buffer(input.dtype(), &shape)?;
        if result.elements() > 0 {
            let (walk, size) =
                (Walk::new(&sizes, [&strides, &dense_strides(&sizes)]), input.dtype().size());
            lowering.step("tile", 4 * result.elements(), [&input], [&result], move |io| {
                copy::strided(&walk, size, io.input(0), io.output(0));
                Ok(())
            });
        }
        lowering.set_output(0, result)
    }
}

fn tile(operands: &Operands<'_>, results: &mut Results<'_>) -> Result<()> {
    let (input, counts) = (operands.tensor(0)?, operands.sizes(1)?);
    let (sizes, rank) = (input.shape(), counts.len());
    ensure!(sizes.len() == rank, InvalidInput, "it lists {rank} repeats for shape {sizes:?}");
    let shape = Shape::collect(sizes.iter().zip(&*counts).map(|(a, &b)| Ok(a.saturating_mul(b))))?;
    let mut pairs = [[(1, 0); 2]; Shape::MAX_RANK];
    for ((pair, &count), axis) in pairs.iter_mut().zip(&*counts).zip(dense_axes(&input, rank)) {
        *pair = [(count, 0), axis];
    }
    copy_out(&input, 0, pairs[..rank].as_flattened(), results.shaped(0, input.dtype(), &shape)?);
    Ok(())
}
