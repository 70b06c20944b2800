//! A function of int8 values, as a lookup table.

use bevy_ecs::prelude::*;
use nervure_exec::{Needs, Shapes};
use nervure_graph::{Lowering, Node, Operator, RowAxis, TensorType, Types};
use nervure_kernels::quantised::lookup;
use nervure_tensor::{DType, Result, Tensor};

use crate::Formula;
use crate::emit::layout::Order;
use crate::emit::{LoweringExt, QuantParams, map};

/// Dequantises int8 values, applies a formula of one input, and quantises the result, all by one
/// lookup in a table. Its inputs are the values, their scale and zero point, and those of the
/// result. Fusion makes it.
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
        let all = Tensor::from_bytes(input.dtype(), &[256], &Vec::from_iter(0..=u8::MAX))?;
        let all = lowering.constant(all)?;
        let values = QuantParams::at(lowering, input.dtype(), 1)?.dequantise(lowering, &all)?;
        let mapped = map(lowering, &self.formula, &values)?;
        let table = QuantParams::at(lowering, self.dtype, 3)?.quantise(lowering, &mapped)?;
        let result = Order::of(&input).within(&input, |view| {
            let source = lowering.dense(view)?;
            let result = lowering.buffer(self.dtype, view.dims())?;
            let resize = |shapes: &Shapes<'_>| {
                Ok(((), Needs::of_rows(shapes, 1, shapes.output(0).elements())))
            };
            let (inputs, outputs) = ([&source, &table], [&result]);
            lowering.resizable_step("int8 lookup", inputs, outputs, resize, move |(), io| {
                let block = io.block();
                let table = io.input(1).as_array().expect("it has each byte");
                lookup(isa, table, &io.input(0)[block.rows()], block.into_slice());
                Ok(())
            });
            Ok(result)
        })?;
        lowering.set_output(0, result)
    }
}
