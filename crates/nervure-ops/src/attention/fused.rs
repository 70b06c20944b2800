//! Attention that has been recognised from its pieces.

use std::ops::Range;

use bevy_ecs::prelude::*;
use nervure_exec::{Grid, Io};
use nervure_graph::{Formula, Lowering, Node, Operator, Sizes, Types, Work};
use nervure_kernels::Isa;
use nervure_kernels::chain::Chain;
use nervure_kernels::gemm::Gemm;
use nervure_kernels::softmax::softmax;
use nervure_kernels::walk::{Strides, Walk};
use nervure_tensor::{DType, Result};

use crate::emit::{self, Weights};

/// The scores that are worked on at once. Two such blocks lie on the stack.
const BLOCK: usize = 6144;

/// `softmax(formula(queries × keys)) × values`, a few rows at a time, so that the scores stay in cache.
/// It gives the bits that the pieces would.
///
/// Its first three inputs are `f32` matrices with the same batch axes. The formula reads the scores as
/// its input 0, and the operator's further inputs from 3 on.
#[derive(Component, Clone, Debug, PartialEq)]
pub struct FusedAttention(pub Option<Formula>);

impl FusedAttention {
    /// Whether scores of this shape are many enough to gain, and a few rows of them fit a block.
    pub fn suits(scores: &[usize]) -> bool {
        scores.iter().product::<usize>() >= 2 * BLOCK
            && scores.last().is_some_and(|&keys| 4 * keys <= BLOCK)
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
}

impl Operator for FusedAttention {
    fn name(&self) -> &str {
        "FusedAttention"
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let (mut result, values) = (node.input(0)?.clone(), node.input(2)?);
        result.dims[values.rank() - 1] = values.dims[values.rank() - 1].clone();
        Ok(result.into())
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (mut inputs, shape) = (lowering.inputs()?, lowering.output_shape(0)?);
        let (mut queries, axes) = (inputs[0].clone(), shape.len() - 2);
        if queries.strides()[axes] < 0 || queries.strides()[axes + 1] != 1 {
            queries = lowering.dense(&queries)?;
        }
        let (keys, values) =
            (Weights::of_view(lowering, &inputs[1])?, Weights::of_view(lowering, &inputs[2])?);
        let mut scores = Sizes::from(&shape[..]);
        scores[axes + 1] = keys.columns;

        let mut read = vec![queries, keys.view.clone(), values.view.clone()];
        // No step touches this buffer. It only gives the scores' strides.
        inputs[0] = lowering.buffer(DType::F32, &scores)?;
        let chain = self.0.as_ref().map(|formula| {
            let (formula, mut operands) = emit::operands(lowering, formula, &inputs, &scores);
            let strides = Vec::from_iter(operands.iter().map(|view| Strides::from(view.strides())));
            let own = inputs[0].broadcast(&scores);
            let position =
                operands.iter().position(|view| *view == own).expect("it reads the scores");
            operands.remove(position);
            read.extend(operands);
            (
                Chain::new(&scores, &strides, &formula.narrowed()).with_local_input(position),
                position,
            )
        });
        let kernel = Kernel {
            isa: lowering.isa(),
            products: [
                Gemm { a_stride: read[0].strides()[axes].unsigned_abs(), ..keys.gemm(shape[axes]) },
                values.gemm(shape[axes]),
            ],
            matrices: Walk::new(&shape[..axes], [0, 1, 2].map(|i| &read[i].strides()[..axes])),
            // Half blocks fit the L1 cache, but too few rows wouldn't repay loading the keys.
            block_rows: (BLOCK / keys.columns).min((BLOCK / 2 / keys.columns).max(24)),
            chain,
        };
        let (result, rows) =
            (lowering.buffer(DType::F32, &shape)?, shape[..=axes].iter().product());
        let grid = Grid::of_bands(
            [rows, values.columns],
            kernel.block_rows * (rows / kernel.block_rows / 512).max(1),
        );
        let scratch_len = kernel.chain.as_ref().map_or(0, |(chain, _)| chain.scratch_len());
        let scratch = lowering.buffer(DType::F32, &[grid.count(), scratch_len])?;
        let label = format!("attention {rows}×{}×{}", keys.depth, keys.columns);
        let work =
            Work::Products((rows * keys.columns).saturating_mul(keys.depth + values.columns));
        lowering.divided_step(label, work, grid, &read, [&result, &scratch], move |io| {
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
        let (Self { isa, products: [scoring, mixing], block_rows, .. }, block) = (self, io.block());
        let (keys, scratch, start) = (scoring.columns, io.output(1), block.rows().start);
        let (mut one, mut other) = (Scores([0.0; BLOCK]), Scores([0.0; BLOCK]));
        for (first, results) in (start..)
            .step_by(*block_rows)
            .zip(block.into_slice().chunks_mut(block_rows * mixing.columns))
        {
            let rows = first..first + results.len() / mixing.columns;
            let (mut scores, mut spare) =
                (&mut one.0[..rows.len() * keys], &mut other.0[..rows.len() * keys]);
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
                chain.run(*isa, input, (first * keys, spare), scratch);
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
