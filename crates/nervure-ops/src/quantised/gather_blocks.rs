//! Looking rows up in a table that is quantised in blocks, such as a language model's embeddings.

use bevy_ecs::prelude::*;
use nervure_exec::{Needs, Shapes};
use nervure_graph::{
    Attributes, ComputesInF32, Dim, Lowering, Node, Operator, RowAxis, TensorType, Types,
};
use nervure_kernels::quantised::unpacked;
use nervure_tensor::{DType, Result, bail, ensure};

use crate::rules::bounded_size;
use crate::{emit, rules};

const SCALES: usize = 2;
const ZEROS: usize = 3;

/// Gathers entries along the first axis of a table of packed bytes or 4-bit integers, and dequantises them by blocks along the last.
/// Its inputs are the table, the indices, the scales and optionally the zero points. An index that is out of
/// range gives zeros.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(ComputesInF32)]
pub struct GatherBlockQuantized {
    bits: usize,
    block: usize,
    gather_axis: i64,
    quantize_axis: i64,
}

/// How a table and its zero points lie in memory.
#[derive(Clone, Copy)]
struct Storage {
    /// A tensor of 4-bit integers has a byte for each.
    bits: usize,
    /// The bit whose flip orders signed values as unsigned ones, or 0.
    sign: u8,
    default_zero: u8,
}

impl Storage {
    fn value(self, bytes: &[u8], position: usize) -> u8 {
        unpacked(bytes, self.bits, position) ^ self.sign
    }
}

impl GatherBlockQuantized {
    fn storage(self, dtype: DType) -> Result<Storage> {
        Ok(match (dtype, self.bits) {
            (DType::U8, bits) => Storage { bits, sign: 0, default_zero: 1 << (bits - 1) },
            (DType::U4, 4) => Storage { bits: 8, sign: 0, default_zero: 0 },
            (DType::I4, 4) => Storage { bits: 8, sign: 0x80, default_zero: 0x80 },
            (_, bits) => bail!(Unsupported, "it isn't supported for {dtype} with `bits` = {bits}"),
        })
    }

    pub fn new(attributes: &mut Attributes) -> Result<Self> {
        let bits = bounded_size("bits", attributes.take_or("bits", 4)?, 1)?;
        ensure!(matches!(bits, 2 | 4 | 8), Unsupported, "with `bits` = {bits}");
        let block = bounded_size("block_size", attributes.take_or("block_size", 128)?, 16)?;
        ensure!(block.is_power_of_two(), InvalidModel, "`block_size` must be a power of two");
        Ok(Self {
            bits,
            block,
            gather_axis: attributes.take_or("gather_axis", 0)?,
            quantize_axis: attributes.take_or("quantize_axis", 1)?,
        })
    }
}

impl Operator for GatherBlockQuantized {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let (table, indices) = (node.input(0)?, rules::indices(node, 1)?);
        let (rank, per_byte) = (table.rank(), 8 / self.storage(table.dtype)?.bits);
        let has_other_zeros = node.optional(ZEROS).is_some_and(|zeros| zeros.dtype != table.dtype);
        ensure!(!has_other_zeros, InvalidModel, "its zero points must be {}", table.dtype);
        let axes = [rules::axis(self.gather_axis, rank)?, rules::axis(self.quantize_axis, rank)?];
        ensure!(
            rank > 1 && axes == [0, rank - 1],
            Unsupported,
            "it must gather along the first axis, and have its blocks along the last"
        );
        let ending_in = |last: &Dim| [&table.dims[..rank - 1], std::slice::from_ref(last)].concat();
        let width = table.dims[rank - 1].map(|bytes| bytes * per_byte);
        let blocks = width.map(|width| width.over_rounding_up(self.block));
        rules::fit_all(node, SCALES, &ending_in(&blocks))?;
        rules::fit_all(
            node,
            ZEROS,
            &ending_in(&blocks.map(|blocks| blocks.over_rounding_up(per_byte))),
        )?;
        let dims = [&indices.dims[..], &ending_in(&width)[1..]].concat();
        Ok(TensorType::new(rules::same_float_at(node, &[SCALES])?, dims).into())
    }

    fn row_axis(&self, _: &Node<'_>, input: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (input == 1).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (mut inputs, stored) = (Vec::new(), lowering.node().input(0)?.dtype);
        for (position, dtype) in [stored, DType::I64, DType::F32, stored].into_iter().enumerate() {
            inputs.extend(
                lowering
                    .optional(position)?
                    .map(|view| emit::dense_as(lowering, &view, dtype))
                    .transpose()?,
            );
        }
        rules::require_f32(lowering.node().input(SCALES)?.dtype)?;
        let (storage @ Storage { bits, .. }, block) = (self.storage(stored)?, self.block);
        let has_zeros = inputs.len() > ZEROS;
        let result = lowering.buffer(DType::F32, &lowering.output_dims(0)?)?;
        let resize = |shapes: &Shapes<'_>| {
            let (table, result) = (shapes.input(0), shapes.output(0));
            let (entries, [width]) = (table.shape[0], result.last());
            let rows: usize = table.shape[1..table.shape.len() - 1].iter().product();
            Ok((
                [entries, rows, width],
                Needs::of_rows(shapes, rows * width, 32 * result.elements()),
            ))
        };
        lowering.resizable_step(
            "gather blocks",
            &inputs,
            [&result],
            resize,
            move |&[entries, rows, width], io| {
                let (chunk, blocks) = (io.block::<f32>(), width.div_ceil(block));
                let indices = &io.input::<i64>(1)[chunk.rows()];
                for (&index, target) in
                    indices.iter().zip(chunk.into_slice().chunks_exact_mut(rows * width))
                {
                    let entry =
                        usize::try_from(if index < 0 { index + entries as i64 } else { index });
                    let Some(entry) = entry.ok().filter(|&entry| entry < entries) else {
                        target.fill(0.0);
                        continue;
                    };
                    for (row, target) in (entry * rows..).zip(target.chunks_exact_mut(width)) {
                        let values = &io.input(0)[row * (width * bits / 8)..];
                        for (number, target) in target.chunks_mut(block).enumerate() {
                            let scale = io.input::<f32>(SCALES)[row * blocks + number];
                            let zero = match has_zeros {
                                true => storage.value(
                                    &io.input(ZEROS)[row * blocks.div_ceil(8 / bits)..],
                                    number,
                                ),
                                false => storage.default_zero,
                            };
                            for (position, result) in (number * block..).zip(target) {
                                *result = (f32::from(storage.value(values, position))
                                    - f32::from(zero))
                                    * scale;
                            }
                        }
                    }
                }
                Ok(())
            },
        );
        lowering.set_output(0, result)
    }
}
