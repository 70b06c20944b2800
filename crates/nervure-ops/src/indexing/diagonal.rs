//! Matrices that are defined by their diagonals.

use bevy_ecs::prelude::*;
use nervure_exec::{Needs, Partition, Shapes};
use nervure_graph::{Attributes, Dim, Lowering, Node, Operator, Role, RowAxis, TensorType, Types};
use nervure_tensor::{DType, Result, ensure};

use crate::{emit, rules};

/// Zeroes all but a triangle of each matrix. Its optional second input is the last diagonal kept.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct Trilu {
    /// Whether the upper triangle is kept, rather than the lower.
    pub upper: bool,
}

impl Trilu {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self { upper: attributes.take_or("upper", true)? })
    }
}

impl Operator for Trilu {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let input = node.input(0)?;
        ensure!(input.rank() >= 2, InvalidModel, "{input} holds no matrix");
        if let Some(k) = node.optional(1) {
            let is_single = k.rank() <= 1 && k.elements().is_none_or(|len| len == 1);
            ensure!(
                is_single && k.dtype.is_integer(),
                InvalidModel,
                "input 1 must be one integer, not {k}"
            );
        }
        Ok(input.clone().into())
    }

    fn row_axis(&self, node: &Node<'_>, input: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (input == 0 && rows.axis + 2 < node.optional(0)?.rank()).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (input, upper) = (lowering.input(0)?, self.upper);
        let k = emit::input_or_zeros(lowering, 1, DType::I64, &[])?;
        let k = emit::cast(lowering, &k, DType::I64)?;
        let (source, result) =
            (lowering.dense(&input)?, lowering.buffer(input.dtype(), input.dims())?);
        let size = input.dtype().size();
        let resize = move |shapes: &Shapes<'_>| {
            let (result, [height, width]) = (shapes.output(0), shapes.output(0).last());
            let work = 4 * result.elements();
            let partition = Partition::of_rows([result.elements() / width, width * size], work);
            Ok(([height, width], Needs::divided(work, partition)))
        };
        lowering.resizable_step(
            "triangle",
            [&source, &k],
            [&result],
            resize,
            move |&[height, width], io| {
                let (block, source, bytes) = (io.block::<u8>(), io.input::<u8>(0), width * size);
                let k = io.input::<i64>(1)[0].saturating_add((!upper).into());
                for (row, target) in block.rows().zip(block.into_slice().chunks_exact_mut(bytes)) {
                    let edge = k.saturating_add((row % height) as i64).clamp(0, width as i64)
                        as usize
                        * size;
                    let (kept, zeroed) =
                        if upper { (edge..bytes, 0..edge) } else { (0..edge, edge..bytes) };
                    target[kept.clone()].copy_from_slice(&source[row * bytes..][kept]);
                    target[zeroed].fill(0);
                }
                Ok(())
            },
        );
        lowering.set_output(0, result)
    }
}

/// A matrix in the shape of its input, with ones on one diagonal and zeros elsewhere.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct EyeLike {
    /// The diagonal. The main one is 0, and those above it are positive.
    pub diagonal: i64,
    /// The element type, unless it is the input's.
    pub dtype: Option<DType>,
}

impl EyeLike {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self { diagonal: attributes.take_or("k", 0)?, dtype: attributes.take("dtype")? })
    }
}

impl Operator for EyeLike {
    fn role(&self, _: usize) -> Role {
        Role::Type
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let dims = rules::fit(node, 0, [Dim::Unknown, Dim::Unknown])?;
        Ok(TensorType::new(self.dtype.unwrap_or(node.input(0)?.dtype), dims).into())
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let shape = lowering.output_dims(0)?;
        let (rows, columns) =
            (emit::counting(lowering, &shape[0])?, emit::counting(lowering, &shape[1])?);
        let (inputs, diagonal) = ([&emit::unsqueezed(&rows, 1), &columns], self.diagonal);
        let is_on = move |[row, column]: [i64; 2]| Ok(u8::from(column - row == diagonal));
        let ones = emit::zip(lowering, "diagonal".into(), inputs, (DType::Bool, &shape), is_on)?;
        emit::set_converted(lowering, &ones)
    }
}
