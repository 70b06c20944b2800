//! Repeating a whole tensor.

use bevy_ecs::prelude::*;
use nervure_exec::{Needs, Shapes};
use nervure_graph::{Dim, Dims, Lowering, Node, Operator, Role, RowAxis, TensorType, Types, Work};
use nervure_kernels::copy;
use nervure_kernels::walk::Walk;
use nervure_tensor::{Result, Shape, ensure};

use crate::emit::LoweringExt;
use crate::rules;

/// Repeats its first input along each axis, as often as its second lists.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct Tile;

impl Operator for Tile {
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

    fn repeats(&self) -> bool {
        true
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (input, shape) = (lowering.input(0)?, lowering.output_dims(0)?);
        if input.dims().iter().zip(&shape).all(|(len, size)| len == size || *len == 1) {
            return lowering.set_output(0, input.broadcast(&shape));
        }
        // Planning a walk over more than six axes allocates, which resizing must not do. Reading
        // the shape pins it, so that the walk is planned while compiling.
        let axes = input.dims().iter().zip(&shape);
        if axes.map(|(len, size)| usize::from(*len != 1) + usize::from(len != size)).sum::<usize>()
            > 6
        {
            input.shape();
        }
        let resize = |shapes: &Shapes<'_>| {
            // Each axis becomes two: one over the repeats, and one over the input's elements.
            let (input, result) = (shapes.input(0), shapes.output(0));
            let mut sizes = [[1; 2]; Shape::MAX_RANK];
            let mut strides = [[[0; 2]; Shape::MAX_RANK]; 2];
            for (axis, &len) in input.shape.iter().enumerate() {
                sizes[axis] = [result.shape[axis] / len, len];
                strides[0][axis] = [0, input.strides[axis]];
                strides[1][axis] = [len as isize, 1].map(|count| count * result.strides[axis]);
            }
            let walk =
                Walk::new(sizes.as_flattened(), strides.each_ref().map(|list| list.as_flattened()));
            Ok((walk, Needs::whole(Work::PerElement(4))))
        };
        let (result, size) = (lowering.buffer(input.dtype(), &shape)?, input.dtype().size());
        let isa = lowering.isa();
        lowering.resizable_step("tile", [&input], [&result], resize, move |walk, io| {
            copy::strided(isa, walk, size, io.input(0), io.output(0));
            Ok(())
        });
        lowering.set_output(0, result)
    }
}
