//! Matmul with weights of 2, 4 or 8 bits.

use bevy_ecs::prelude::*;
use nervure_exec::{Needs, Shapes};
use nervure_graph::{Attributes, ComputesInF32, Lowering, Node, Operator, RowAxis, Types, Work};
use nervure_kernels::pointwise::Binary;
use nervure_kernels::quantised::BlockwiseMatmul;
use nervure_tensor::{DType, Result, ensure, error};

use crate::emit::LoweringExt;
use crate::rules::bounded_size;
use crate::{emit, rules};

/// Multiplies floats by weights that are quantised in blocks. Its inputs after the first are the
/// packed weights, the scales, and optionally the zero points, an order of the blocks and a bias.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(ComputesInF32)]
pub struct MatMulNBits {
    k: usize,
    columns: usize,
    block: usize,
    bits: usize,
}

impl MatMulNBits {
    pub fn new(attributes: &mut Attributes) -> Result<Self> {
        // It allows a lower precision, and never asks for one.
        attributes.take::<i64>("accuracy_level")?;
        // Any other value is a layout for one kind of GPU.
        attributes.only("weight_prepacked", 0i64)?;
        let bits = bounded_size("bits", attributes.take_or("bits", 4)?, 1)?;
        ensure!(matches!(bits, 2 | 4 | 8), Unsupported, "with `bits` = {bits}");
        let mut require = |name, least| bounded_size(name, attributes.require(name)?, least);
        let (k, columns, block) = (require("K", 1)?, require("N", 1)?, require("block_size", 16)?);
        ensure!(block.is_power_of_two(), InvalidModel, "`block_size` must be a power of two");
        Ok(Self { k, columns, block, bits })
    }

    fn blocks(&self) -> usize {
        self.k.div_ceil(self.block)
    }

    /// The size in bytes of one column's zero points, if they are packed like the weights.
    fn zero_bytes(&self) -> usize {
        self.blocks().div_ceil(8 / self.bits)
    }
}

impl Operator for MatMulNBits {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let (input, Self { k, columns, block, bits }) = (node.input(0)?, *self);
        ensure!(!node.has_input(4), Unsupported, "with its blocks in another order");
        let zeros = match node.optional(3).map(|zeros| zeros.dtype) {
            Some(DType::U8) => (DType::U8, self.zero_bytes()),
            _ => (input.dtype, self.blocks()),
        };
        let packed = (DType::U8, self.blocks() * (block / 8 * bits));
        for (position, (dtype, each)) in
            [(1, packed), (2, (input.dtype, self.blocks())), (3, zeros), (5, (input.dtype, 1))]
        {
            let (Some(given), len) = (node.optional(position), each.saturating_mul(columns)) else {
                continue;
            };
            let fits = given.dtype == dtype && given.elements().is_none_or(|count| count == len);
            ensure!(
                fits,
                InvalidModel,
                "input {position} must have {len} of {dtype}, but is {given}"
            );
        }
        let mut result = input.clone();
        let last = result.dims.last_mut().filter(|last| last.merge(&k.into()).is_some());
        *last.ok_or_else(|| error!(InvalidModel, "{input} must end in an axis of {k}"))? =
            columns.into();
        Ok(result.into())
    }

    fn row_axis(&self, node: &Node<'_>, input: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (input == 0 && rows.axis + 1 < node.optional(0)?.rank()).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (Self { k, columns, block, bits }, mut inputs) = (*self, Vec::new());
        for position in 0..4 {
            inputs.extend(
                lowering.optional(position)?.map(|view| lowering.dense(&view)).transpose()?,
            );
        }
        rules::require_f32(inputs[0].dtype())?;
        let resize = move |shapes: &Shapes<'_>| {
            let rows = shapes.input(0).elements() / k;
            let kernel = BlockwiseMatmul { rows, k, columns, block, bits };
            let work = Work::Products(shapes.output(0).elements().saturating_mul(k));
            Ok((kernel, Needs::whole(work).with_scratch::<f32>(kernel.scratch_len())))
        };
        let mut result = lowering.buffer(DType::F32, &lowering.output_dims(0)?)?;
        let scratch = lowering.scratch();
        let (isa, blocks, zero_bytes) = (lowering.isa(), self.blocks(), self.zero_bytes());
        let zero_type = inputs.get(3).map(|zeros| zeros.dtype());
        let label = format!("{bits}-bit gemm {}×{k}×{columns}", inputs[0].count().over(k));
        lowering.resizable_step(label, &inputs, [&result, &scratch], resize, move |kernel, io| {
            let affine = |column: usize, block: usize| {
                let zero = match zero_type {
                    None => (1 << (bits - 1)) as f32,
                    Some(DType::U8) => kernel.code(&io.input(3)[column * zero_bytes..], block),
                    Some(_) => io.input(3)[column * blocks + block],
                };
                (io.input(2)[column * blocks + block], zero)
            };
            kernel.run(isa, io.input(0), io.input(1), affine, io.output(1), io.output(0));
            Ok(())
        });
        if let Some(bias) = lowering.optional(5)? {
            let bias = lowering.reshape(&bias, &[columns])?;
            result = emit::binary(lowering, &result, Binary::Add, &bias)?;
        }
        lowering.set_output(0, result)
    }
}
