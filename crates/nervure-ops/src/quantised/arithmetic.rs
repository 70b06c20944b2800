//! Arithmetic on two operands whose result is int8.

use bevy_ecs::prelude::*;
use nervure_graph::{Lowering, Node, Operator, RowAxis, TensorType, Types};
use nervure_kernels::pointwise::Binary;
use nervure_kernels::quantised::Int8Binary;
use nervure_tensor::{DType, Result};

use crate::emit::layout::Order;
use crate::emit::{LoweringExt, QuantParams};
use crate::{emit, rules};

/// Dequantises two operands, combines them, and clamps and quantises the result, all in one pass.
///
/// Its inputs are each operand with its scale and its zero point, and then those of the result. An
/// operand may instead be `f32`, with neither. Fusion makes it.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct Int8Arithmetic {
    /// Any function but a power.
    pub function: Binary,
    /// The lower bound and the upper one, which are applied in that order.
    pub bounds: [f32; 2],
    /// The type of the result.
    pub dtype: DType,
}

impl Int8Arithmetic {
    /// The bounds that clamp nothing.
    pub const UNBOUNDED: [f32; 2] = [f32::NEG_INFINITY, f32::INFINITY];
}

impl Operator for Int8Arithmetic {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let dims = rules::broadcast([node.input(0)?, node.input(3)?].map(|ty| &ty.dims[..]))?;
        Ok(TensorType { dtype: self.dtype, dims }.into())
    }

    fn row_axis(&self, node: &Node<'_>, input: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        matches!(input, 0 | 3).then(|| rules::broadcast_rows(node, input, rows))?
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (Self { function, bounds, dtype }, shape) = (*self, lowering.output_dims(0)?);
        let operands = [lowering.input(0)?, lowering.input(3)?].map(|view| view.broadcast(&shape));
        let order = Order::like(&operands, shape.len());
        let operands = operands.map(|view| order.apply(&view));
        let (types, mut inputs) = (operands.each_ref().map(|view| view.dtype()), operands.to_vec());
        let a = QuantParams::at(lowering, types[0], 1)?.bind(&mut inputs);
        let b = QuantParams::at(lowering, types[1], 4)?.bind(&mut inputs);
        let result = QuantParams::at(lowering, dtype, 6)?.bind(&mut inputs);

        let outputs = [lowering.buffer(dtype, &order.sizes(&shape))?, lowering.scratch()];
        let (resize, isa) = (emit::zip_resizer(&operands, dtype), lowering.isa());
        let label = format!("int8 {function:?}");
        lowering.resizable_step(label, &inputs, &outputs, resize, move |zip, io| {
            let is_quantised = types.map(|dtype| dtype != DType::F32);
            let operands = [is_quantised[0].then(|| a(io)), is_quantised[1].then(|| b(io))];
            let kernel = Int8Binary { function, operands, bounds, result: result(io) };
            emit::run_zip(zip, io, &|blocks, target| {
                kernel.run(isa, blocks, target);
                Ok(())
            })
        });
        lowering.set_output(0, order.undo(&outputs[0]))
    }
}
