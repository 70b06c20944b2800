//! Attention that has been recognised from its pieces.

use std::ops::Range;

use bevy_ecs::prelude::*;
use nervure_exec::{Io, Needs, Partition, Shapes, Size};
use nervure_graph::{Lowering, Node, Operator, Types, Work};
use nervure_kernels::Isa;
use nervure_kernels::chain::Chain;
use nervure_kernels::gemm::Gemm;
use nervure_kernels::softmax::softmax;
use nervure_kernels::walk::Walk;
use nervure_tensor::{DType, Result, dense_strides};

use crate::emit::{LoweringExt, Weights};
use crate::{Formula, emit};

/// The number of scores that are worked on at once. Two such blocks are kept on the stack.
const BLOCK: usize = 6144;

/// A block has at least this many rows. If they don't fit on the stack, they go in scratch space.
const MIN_ROWS: usize = 4;

const MAX_CHUNKS: usize = 512;

/// `softmax(formula(queries × keys)) × values`, a few rows at a time, so that the scores stay in cache.
/// It gives the bits that the pieces would.
///
/// Its first three inputs are `f32` matrices with the same batch axes. The formula reads the scores as
/// its input 0, and the operator's further inputs from 3 on.
#[derive(Component, Clone, Debug, PartialEq)]
pub struct FusedAttention(pub Option<Formula>);

impl FusedAttention {
    /// Whether scores of this shape can be large enough for fusion to pay off.
    pub fn suits(scores: &[Size]) -> bool {
        scores.iter().product::<Size>().known().is_none_or(|count| count as usize >= 2 * BLOCK)
    }
}

struct Kernel {
    isa: Isa,
    /// The two GEMMs of one head: queries × keys, and weights × values.
    gemms: [Gemm; 2],
    /// Where each matrix starts among the queries, the keys and the values.
    matrices: Walk<3>,
    /// The formula that is applied to the scores.
    chain: Option<Chain>,
    /// The position of the scores among the chain's inputs. The others follow the step's first three.
    scores_at: usize,
    block_rows: usize,
    /// The length of a block of scores in scratch space, or 0 if the blocks are on the stack.
    spilled: usize,
}

impl Operator for FusedAttention {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let (mut result, values) = (node.input(0)?.clone(), node.input(2)?);
        result.dims[values.rank() - 1] = values.dims[values.rank() - 1].clone();
        Ok(result.into())
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (mut inputs, shape) = (lowering.inputs()?, lowering.output_dims(0)?);
        let (mut queries, axes) = (inputs[0].clone(), shape.len() - 2);
        if !queries.open_strides()[axes].is_at_least(&Size::ZERO)
            || queries.open_strides()[axes + 1] != 1
        {
            queries = lowering.dense(&queries)?;
        }
        let keys = Weights::of_view(lowering, &inputs[1])?;
        let values = Weights::of_view(lowering, &inputs[2])?;
        let mut scores = shape.clone();
        scores[axes + 1] = keys.columns.clone();
        let mut read = vec![queries, keys.view.clone(), values.view.clone()];
        // No step touches this buffer. It only stands for the scores among the formula's operands.
        inputs[0] = lowering.buffer(DType::F32, &scores)?;
        let (mut nodes, mut scores_at) = (None, 0);
        if let Some(formula) = &self.0 {
            let (formula, mut operands) = emit::operands(lowering, formula, &inputs, &scores);
            let placeholder = inputs[0].broadcast(&scores);
            scores_at =
                operands.iter().position(|view| *view == placeholder).expect("it reads the scores");
            operands.remove(scores_at);
            read.extend(operands);
            nodes = Some(formula.narrowed());
        }
        let (isa, layouts) = (lowering.isa(), [keys.layout, values.layout]);
        let resize = move |shapes: &Shapes<'_>, earlier: Option<Kernel>| {
            let [queries, keys, values] = [0, 1, 2].map(|position| shapes.input(position));
            let result = shapes.output(0);
            let ([height, k], [width], count) =
                (queries.last(), result.last(), shapes.size(0) as usize);
            let new_chain = || Some(Chain::new(nodes.as_ref()?).with_local_input(scores_at));
            let mut chain = earlier.map_or_else(new_chain, |earlier| earlier.chain);
            if let Some(chain) = &mut chain {
                let mut scores = result.shape.clone();
                scores[axes + 1] = count;
                let others = shapes.inputs().skip(3).map(|input| input.strides);
                let (before, after) = (others.clone().take(scores_at), others.skip(scores_at));
                let dense = dense_strides(&scores)[..].into();
                chain.resize(&scores, before.chain([dense]).chain(after));
            }
            // Half blocks fit the L1 cache, but too few rows wouldn't repay loading the keys.
            let fitting = BLOCK / count.max(1);
            let rows = result.elements() / width;
            let block_rows = fitting.min((fitting / 2).max(24)).max(MIN_ROWS);
            let blocks = rows.div_ceil(block_rows);
            let partition =
                Partition::of_bands([rows, width], block_rows * blocks.div_ceil(MAX_CHUNKS))
                    .among(blocks.min(MAX_CHUNKS));
            let spilled =
                if fitting < MIN_ROWS { (MIN_ROWS * count).next_multiple_of(16) } else { 0 };
            let scratch = 2 * spilled + chain.as_ref().map_or(0, Chain::max_scratch_len);
            let scoring = Gemm {
                a_stride: queries.strides[axes].unsigned_abs(),
                ..Weights::gemm_at(layouts[0], &keys, [height, k, count])
            };
            let gemms = [scoring, Weights::gemm_at(layouts[1], &values, [height, count, width])];
            let matrices = emit::matrices([&queries, &keys, &values]);
            let kernel = Kernel { isa, gemms, matrices, chain, scores_at, block_rows, spilled };
            let work = Work::Products((rows * count).saturating_mul(k + width));
            Ok((kernel, Needs::divided(work, partition).with_scratch::<f32>(scratch)))
        };
        let (result, scratch) = (lowering.buffer(DType::F32, &shape)?, lowering.scratch());
        let rows = shape[..=axes].iter().product::<Size>();
        let label = format!("attention {rows}×{}×{}", keys.k, keys.columns);
        let outputs = [&result, &scratch];
        lowering.open_step(label, &read, outputs, &[keys.columns], resize, |kernel, io| {
            kernel.run(io);
            Ok(())
        });
        lowering.set_output(0, result)
    }
}

#[repr(align(64))]
struct Scores([f32; BLOCK]);

impl Kernel {
    fn run(&self, io: &Io<'_>) {
        let (Self { isa, gemms: [scoring, mixing], block_rows, .. }, block) = (self, io.block());
        let (keys, scratch, start) = (scoring.columns, io.output(1), block.rows().start);
        if keys == 0 {
            return block.into_slice().fill(0.0);
        }
        let mut local = [Scores([0.0; BLOCK]), Scores([0.0; BLOCK])];
        let (spill, scratch) = scratch.split_at_mut(2 * self.spilled);
        let [one, other] = match self.spilled {
            0 => local.each_mut().map(|scores| &mut scores.0[..]),
            len => spill.split_at_mut(len).into(),
        };
        for (first, results) in (start..)
            .step_by(*block_rows)
            .zip(block.into_slice().chunks_mut(block_rows * mixing.columns))
        {
            let rows = first..first + results.len() / mixing.columns;
            let mut scores = &mut one[..rows.len() * keys];
            let mut spare = &mut other[..rows.len() * keys];
            self.for_each_matrix(rows.clone(), |[queries, weights, _], row, part| {
                let queries = &io.input(0)[queries + row * scoring.a_stride..];
                let target = &mut scores[part.start * keys..part.end * keys];
                let gemm = Gemm { rows: part.len(), ..*scoring };
                gemm.run(*isa, queries, &io.input(1)[weights..], None, target);
            });
            if let Some(chain) = &self.chain {
                let input = |position: usize| match position.cmp(&self.scores_at) {
                    std::cmp::Ordering::Equal => &*scores,
                    order => io.input(3 + position - usize::from(order.is_gt())),
                };
                chain.run(*isa, input, first * keys, spare, scratch);
                std::mem::swap(&mut scores, &mut spare);
            }
            softmax(*isa, keys, scores, spare);
            self.for_each_matrix(rows, |[_, _, values], _, part| {
                let target = &mut results[part.start * mixing.columns..part.end * mixing.columns];
                let gemm = Gemm { rows: part.len(), ..*mixing };
                gemm.run(*isa, &spare[part.start * keys..], &io.input(2)[values..], None, target);
            });
        }
    }

    /// Visits each matrix that holds some of `rows`. `visit` gets the offsets of its operands, the
    /// index in the matrix of the first such row, and the range of those rows within `rows`.
    fn for_each_matrix(
        &self,
        rows: Range<usize>,
        mut visit: impl FnMut([usize; 3], usize, Range<usize>),
    ) {
        let height = self.gemms[0].rows;
        let wanted = rows.start / height..rows.end.div_ceil(height);
        for (number, starts) in wanted.clone().zip(self.matrices.offsets_from(wanted.start)) {
            let shared = rows.start.max(number * height)..rows.end.min((number + 1) * height);
            let part = shared.start - rows.start..shared.end - rows.start;
            visit(starts, shared.start - number * height, part);
        }
    }
}
