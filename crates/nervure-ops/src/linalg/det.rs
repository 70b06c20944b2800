//! Determinants.

use bevy_ecs::prelude::*;
use nervure_graph::{Lowering, Node, Operator, RowAxis, TensorType, Types};
use nervure_tensor::{DType, Result, bail};

use crate::{emit, rules};

/// The determinant of each square matrix, by elimination with partial pivoting in `f64`.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct Det;

fn determinant(matrix: &mut [f64], side: usize) -> f64 {
    let mut product = 1.0;
    for column in 0..side {
        let magnitude = |row: &usize| matrix[row * side + column].abs();
        let best =
            (column..side).max_by(|a, b| magnitude(a).total_cmp(&magnitude(b))).unwrap_or(column);
        if best != column {
            (column..side).for_each(|i| matrix.swap(column * side + i, best * side + i));
            product = -product;
        }
        let (pivots, below) = matrix[column * side..].split_at_mut(side);
        if pivots[column] == 0.0 {
            return 0.0;
        }
        product *= pivots[column];
        for row in below.chunks_exact_mut(side) {
            let factor = row[column] / pivots[column];
            let pairs = row[column..].iter_mut().zip(&pivots[column..]);
            pairs.for_each(|(x, pivot)| *x -= factor * pivot);
        }
    }
    product
}

impl Operator for Det {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let input = node.input(0)?;
        match &input.dims[..] {
            [batch @ .., height, width] if height.merge(width).is_some() => {
                Ok(TensorType::new(rules::same_float([input])?, batch.iter().cloned()).into())
            }
            _ => bail!(InvalidModel, "{input} holds no square matrices"),
        }
    }

    fn row_axis(&self, node: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (rows.axis + 2 < node.optional(0)?.rank()).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let matrices = emit::input_as(lowering, 0, DType::F64)?;
        let (side, shape) = (matrices.shape()[matrices.rank() - 1], lowering.output_shape(0)?);
        let wide = lowering.buffer(DType::F64, &shape)?;
        let scratch = lowering.buffer(DType::F64, &[side, side])?;
        let work = matrices.elements().saturating_mul(4 * side);
        let label = format!("determinant of {side}×{side}");
        lowering.step(label, work, [&matrices], [&wide, &scratch], move |io| {
            let (matrices, scratch) = (io.input(0), io.output(1));
            for (number, result) in io.output(0).iter_mut().enumerate() {
                scratch.copy_from_slice(&matrices[number * side * side..][..side * side]);
                *result = determinant(scratch, side);
            }
            Ok(())
        });
        emit::set_converted(lowering, &wide)
    }
}
