//! Matmul with weights of 2, 4 or 8 bits.

use bevy_ecs::prelude::*;
use nervure_exec::{Io, Needs, Partition, Shapes, Size, sizes};
use nervure_graph::{
    Attributes, ComputesInF32, Lowering, Node, Operator, RowAxis, Types, View, Work,
};
use nervure_kernels::quantised::{BlockWeights, BlockwiseGemm, Parameters};
use nervure_tensor::{DType, Result, ensure, error};

use crate::capabilities::halves::layout_of;
use crate::emit::LoweringExt;
use crate::rules::bounded_size;
use crate::{Packing, emit, rules};

/// The `accuracy_level` that allows the first input to be rounded to 8 bits.
const INT8: i64 = 4;

/// How many 8-bit products take as long as one in `f32`.
const INT8_PRODUCTS: usize = 4;

/// Multiplies floats by weights that are quantised in blocks. Its inputs after the first are the
/// packed weights, the scales, and optionally the zero points, an order of the blocks and a bias.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(ComputesInF32)]
pub struct MatMulNBits {
    gemm: BlockwiseGemm,
    /// Whether it rounds its first input to 8 bits.
    rounds: bool,
}

/// The constants of a step, packed.
struct Constants {
    words: View,
    scales: View,
    zeros: Option<View>,
    bias: Option<View>,
}

impl MatMulNBits {
    pub fn new(attributes: &mut Attributes) -> Result<Self> {
        let may_round = attributes.take("accuracy_level")? == Some(INT8);
        // Any other value is a layout for one kind of GPU.
        attributes.only("weight_prepacked", 0i64)?;
        let bits = bounded_size("bits", attributes.take_or("bits", 4)?, 1)?;
        ensure!(matches!(bits, 2 | 4 | 8), Unsupported, "with `bits` = {bits}");
        let mut require = |name, least| bounded_size(name, attributes.require(name)?, least);
        let (k, columns, block) = (require("K", 1)?, require("N", 1)?, require("block_size", 16)?);
        ensure!(block.is_power_of_two(), InvalidModel, "`block_size` must be a power of two");
        let gemm = BlockwiseGemm { k, columns, block, bits };
        Ok(Self { gemm, rounds: may_round && gemm.can_round() })
    }

    /// Adds the step that rounds dense rows.
    fn rounded(self, lowering: &mut Lowering<'_>, a: &View, rows: &Size) -> Result<View> {
        let (gemm, isa) = (self.gemm, lowering.isa());
        let rounded = lowering.buffer(DType::I32, &sizes![rows, gemm.rounded_len()])?;
        let resize = move |shapes: &Shapes<'_>| {
            Ok(((), Needs::of_rows(shapes, gemm.rounded_len(), 16 * shapes.input(0).elements())))
        };
        lowering.resizable_step("round blocks", [a], [&rounded], resize, move |(), io| {
            let block = io.block();
            gemm.round_rows(isa, &io.input(0)[block.rows().start * gemm.k..], block.into_slice());
            Ok(())
        });
        Ok(rounded)
    }

    fn multiply(
        self,
        lowering: &mut Lowering<'_>,
        a: &View,
        constants: &Constants,
    ) -> Result<View> {
        let Constants { words, scales, zeros, bias } = constants;
        let read = [words, scales].into_iter().chain(zeros).chain(bias);
        if lowering.is_lifted(a) && !read.clone().any(|view| lowering.is_lifted(view)) {
            return lowering.across_rows(std::slice::from_ref(a), |lowering, a| {
                self.multiply(lowering, &a[0], constants)
            });
        }
        let Self { gemm: gemm @ BlockwiseGemm { k, columns, bits, .. }, rounds } = self;
        let leading = &a.dims()[..a.rank() - 1];
        let (rows, dense) = (leading.iter().product(), lowering.dense(a)?);
        let a = if rounds {
            self.rounded(lowering, &dense, &rows)?
        } else {
            emit::flushed(lowering, &dense)?
        };
        let result = lowering.buffer(DType::F32, &[leading, &[columns.into()]].concat())?;
        let resize = move |shapes: &Shapes<'_>| {
            let (elements, cost) =
                (shapes.output(0).elements(), if rounds { k / INT8_PRODUCTS } else { k });
            let partition = Partition::of_gemm([elements / columns, columns], cost);
            Ok(((), Needs::divided(Work::Products(elements.saturating_mul(k)), partition)))
        };
        let layout = |view: &View| layout_of(view.dtype(), view.shape());
        let (scales, zeros, has_bias) =
            (layout(scales), zeros.as_ref().map(layout), bias.is_some());
        let mut label = format!("{bits}-bit gemm {rows}×{k}×{columns}");
        label.extend(has_bias.then_some(" + bias"));
        let (inputs, isa) = ([&a].into_iter().chain(read), lowering.isa());
        lowering.resizable_step(label, inputs, [&result], resize, move |(), io: &Io<'_>| {
            let weights = BlockWeights {
                words: io.input(1),
                scales: Parameters { values: io.input(2), layout: scales },
                zeros: zeros.map(|layout| Parameters { values: io.input(3), layout }),
                bias: has_bias.then(|| io.input(3 + usize::from(zeros.is_some()))),
            };
            match rounds {
                true => gemm.run_rounded(isa, io.input(0), weights, io.block()),
                false => gemm.run_block(isa, io.input(0), weights, io.block()),
            }
            Ok(())
        });
        Ok(result)
    }
}

/// An input, packed once if it is a constant, or else in each run.
fn packed(lowering: &mut Lowering<'_>, position: usize, packing: Packing) -> Result<View> {
    match lowering.packed_as(position, packing)? {
        Some(packed) => Ok(packed),
        None => lowering.input(position).and_then(|view| emit::pack(lowering, &view, packing)),
    }
}

impl Operator for MatMulNBits {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let (input, BlockwiseGemm { k, columns, block, bits }) = (node.input(0)?, self.gemm);
        let blocks = self.gemm.blocks();
        ensure!(!node.has_input(4), Unsupported, "with its blocks in another order");
        let zeros = match node.optional(3).map(|zeros| zeros.dtype) {
            Some(DType::U8) => (DType::U8, blocks.div_ceil(8 / bits)),
            _ => (input.dtype, blocks),
        };
        let packed = (DType::U8, blocks * (block / 8 * bits));
        for (position, (dtype, each)) in
            [(1, packed), (2, (input.dtype, blocks)), (3, zeros), (5, (input.dtype, 1))]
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
        let (a, node, parameters) =
            (lowering.input(0)?, lowering.node(), Packing::BlockParameters(self.gemm));
        rules::require_f32(a.dtype())?;
        let constants = Constants {
            words: packed(lowering, 1, Packing::BlockValues(self.gemm))?,
            scales: packed(lowering, 2, parameters)?,
            zeros: node.has_input(3).then(|| packed(lowering, 3, parameters)).transpose()?,
            bias: lowering.optional(5)?.map(|bias| lowering.dense(&bias)).transpose()?,
        };
        let result = self.multiply(lowering, &a, &constants)?;
        lowering.set_output(0, result)
    }
}
