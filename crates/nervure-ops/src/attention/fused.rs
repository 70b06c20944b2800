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

use crate::emit::{Kernels, Weights};
use crate::{Formula, emit};

/// The scores that are worked on at once. Two such blocks lie on the stack.
const BLOCK: usize = 6144;

/// Where this many rows of scores are more than a block, they lie in scratch space instead.
const FEWEST_ROWS: usize = 4;

const MOST_CELLS: usize = 512;

/// `softmax(formula(queries × keys)) × values`, a few rows at a time, so that the scores stay in cache.
/// It gives the bits that the pieces would.
///
/// Its first three inputs are `f32` matrices with the same batch axes. The formula reads the scores as
/// its input 0, and the operator's further inputs from 3 on.
#[derive(Component, Clone, Debug, PartialEq)]
pub struct FusedAttention(pub Option<Formula>);

impl FusedAttention {
    /// Whether scores of this shape may be many enough to gain.
    pub fn suits(scores: &[Size]) -> bool {
        scores.iter().product::<Size>().known().is_none_or(|count| count as usize >= 2 * BLOCK)
    }
}

struct Kernel {
    isa: Isa,
    /// The products of one matrix: to the scores, and from them.
    products: [Gemm; 2],
    /// Where each matrix starts among the queries, the keys and the values.
    matrices: Walk<3>,
    /// With the position of the scores among its inputs. The others follow the step's first three.
    chain: Option<(Chain, usize)>,
    block_rows: usize,
    /// The floats that each block of scores takes in scratch space, or 0.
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
        let (keys, values) =
            (Weights::of_view(lowering, &inputs[1])?, Weights::of_view(lowering, &inputs[2])?);
        let mut scores = shape.clone();
        scores[axes + 1] = keys.columns.clone();
        let mut read = vec![queries, keys.view.clone(), values.view.clone()];
        // No step touches this buffer. It only stands for the scores among the formula's operands.
        inputs[0] = lowering.buffer(DType::F32, &scores)?;
        let formula = self.0.as_ref().map(|formula| {
            let (formula, mut operands) = emit::operands(lowering, formula, &inputs, &scores);
            let own = inputs[0].broadcast(&scores);
            let position =
                operands.iter().position(|view| *view == own).expect("it reads the scores");
            operands.remove(position);
            read.extend(operands);
            (formula.narrowed(), position)
        });
        let (isa, layouts) = (lowering.isa(), [keys.layout, values.layout]);
        let resize = move |shapes: &Shapes<'_>, earlier: Option<Kernel>| {
            let ([queries, keys, values], result) =
                ([0, 1, 2].map(|own| shapes.input(own)), shapes.output(0));
            let ([height, depth], [width], count) =
                (queries.last(), result.last(), shapes.size(0) as usize);
            let new_chain =
                |(nodes, own): &(Vec<_>, usize)| (Chain::new(nodes).with_local_input(*own), *own);
            let mut chain =
                earlier.map_or_else(|| formula.as_ref().map(new_chain), |earlier| earlier.chain);
            if let Some((chain, own)) = &mut chain {
                let mut scores = result.shape.clone();
                scores[axes + 1] = count;
                let (others, dense) =
                    (shapes.inputs().skip(3).map(|input| input.strides), dense_strides(&scores));
                chain.resize(
                    &scores,
                    others.clone().take(*own).chain([dense[..].into()]).chain(others.skip(*own)),
                );
            }
            // Half blocks fit the L1 cache, but too few rows wouldn't repay loading the keys.
            let fitting = BLOCK / count.max(1);
            let (rows, block_rows) =
                (result.elements() / width, fitting.min((fitting / 2).max(24)).max(FEWEST_ROWS));
            let blocks = rows.div_ceil(block_rows);
            let grid = Partition::of_bands([rows, width], block_rows * blocks.div_ceil(MOST_CELLS))
                .among(blocks.min(MOST_CELLS));
            let spilled =
                if fitting < FEWEST_ROWS { (FEWEST_ROWS * count).next_multiple_of(16) } else { 0 };
            let scratch =
                2 * spilled + chain.as_ref().map_or(0, |(chain, _)| chain.max_scratch_len());
            let scoring = Gemm {
                a_stride: queries.strides[axes].unsigned_abs(),
                ..Weights::gemm_at(layouts[0], &keys, [height, depth, count])
            };
            let products = [scoring, Weights::gemm_at(layouts[1], &values, [height, count, width])];
            let kernel = Kernel {
                isa,
                products,
                matrices: emit::matrices([&queries, &keys, &values]),
                chain,
                block_rows,
                spilled,
            };
            let work = Work::Products((rows * count).saturating_mul(depth + width));
            Ok((kernel, Needs::divided(work, grid).with_scratch::<f32>(scratch)))
        };
        let (result, scratch) = (lowering.buffer(DType::F32, &shape)?, lowering.scratch());
        let label = format!(
            "attention {}×{}×{}",
            shape[..=axes].iter().product::<Size>(),
            keys.depth,
            keys.columns
        );
        lowering.open_step(
            label,
            &read,
            [&result, &scratch],
            &[keys.columns],
            resize,
            |kernel, io| {
                kernel.run(io);
                Ok(())
            },
        );
        lowering.set_output(0, result)
    }
}

#[repr(align(64))]
struct Scores([f32; BLOCK]);

impl Kernel {
    fn run(&self, io: &Io<'_>) {
        let (Self { isa, products: [scoring, mixing], block_rows, .. }, block) = (self, io.block());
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
            let (mut scores, mut spare) =
                (&mut one[..rows.len() * keys], &mut other[..rows.len() * keys]);
            self.for_each_matrix(rows.clone(), |[queries, weights, _], row, part| {
                let (queries, target) = (
                    &io.input(0)[queries + row * scoring.a_stride..],
                    &mut scores[part.start * keys..part.end * keys],
                );
                Gemm { rows: part.len(), ..*scoring }.run(
                    *isa,
                    queries,
                    &io.input(1)[weights..],
                    None,
                    target,
                );
            });
            if let Some((chain, own)) = &self.chain {
                let input = |position: usize| match position.cmp(own) {
                    std::cmp::Ordering::Equal => &*scores,
                    order => io.input(3 + position - usize::from(order.is_gt())),
                };
                chain.run(*isa, input, first * keys, spare, scratch);
                std::mem::swap(&mut scores, &mut spare);
            }
            softmax(*isa, keys, scores, spare);
            self.for_each_matrix(rows, |[_, _, values], _, part| {
                let target = &mut results[part.start * mixing.columns..part.end * mixing.columns];
                Gemm { rows: part.len(), ..*mixing }.run(
                    *isa,
                    &spare[part.start * keys..],
                    &io.input(2)[values..],
                    None,
                    target,
                );
            });
        }
    }

    /// Visits each matrix that has some of these rows: where its operands start, the first of those
    /// rows in it, and their places among them all.
    fn for_each_matrix(
        &self,
        rows: Range<usize>,
        mut visit: impl FnMut([usize; 3], usize, Range<usize>),
    ) {
        let height = self.products[0].rows;
        let wanted = rows.start / height..rows.end.div_ceil(height);
        for (number, starts) in wanted.clone().zip(self.matrices.offsets_from(wanted.start)) {
            let own = rows.start.max(number * height)..rows.end.min((number + 1) * height);
            visit(
                starts,
                own.start - number * height,
                own.start - rows.start..own.end - rows.start,
            );
        }
    }
}
