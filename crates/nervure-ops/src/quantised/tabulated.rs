//! A function from codes to codes, as a table.

use bevy_ecs::prelude::*;
use nervure_exec::{Needs, Shapes};
use nervure_graph::{Lowering, Node, Operator, RowAxis, TensorType, Types};
use nervure_kernels::quantised::lookup;
use nervure_tensor::{DType, Result, Tensor};

use crate::Formula;
use crate::emit::layout::Order;
use crate::emit::{Codes, Kernels, map};

/// Dequantises bytes, applies a formula of one input, and quantises the result, all by looking each byte
/// up. Its inputs are the bytes, their scale and zero point, and those of the result. Fusion makes it.
#[derive(Component, Clone, Debug, PartialEq)]
pub struct Tabulated {
    /// The function of real numbers.
    pub formula: Formula,
    /// The type of the result.
    pub dtype: DType,
}

impl Operator for Tabulated {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        Ok(TensorType { dtype: self.dtype, dims: node.input(0)?.dims.clone() }.into())
    }

    fn row_axis(&self, _: &Node<'_>, position: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (position == 0).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (input, isa) = (lowering.input(0)?, lowering.isa());
        let all = lowering.constant(Tensor::from_bytes(
            input.dtype(),
            &[256],
            &Vec::from_iter(0..=u8::MAX),
        )?)?;
        let values = Codes::at(lowering, input.dtype(), 1)?.dequantise(lowering, &all)?;
        let images = map(lowering, &self.formula, &values)?;
        let table = Codes::at(lowering, self.dtype, 3)?.quantise(lowering, &images)?;
        let result = Order::of(&input).within(&input, |view| {
            let (source, result) =
                (lowering.dense(view)?, lowering.buffer(self.dtype, view.dims())?);
            let resize = |shapes: &Shapes<'_>| {
                Ok(((), Needs::of_rows(shapes, 1, shapes.output(0).elements())))
            };
            lowering.resizable_step(
                "look up bytes",
                [&source, &table],
                [&result],
                resize,
                move |(), io| {
                    let (block, table) =
                        (io.block(), io.input(1).as_array().expect("it has each byte"));
                    lookup(isa, table, &io.input(0)[block.rows()], block.into_slice());
                    Ok(())
                },
            );
            Ok(result)
        })?;
        lowering.set_output(0, result)
    }
}
