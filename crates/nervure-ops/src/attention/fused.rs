//! Attention as one step, which works on a few queries at a time. So its scores stay in cache, and
//! its memory grows only with the length. It gives the bits that separate steps would.

use std::ops::Range;

use nervure_exec::{Geometry, Io, Needs, Partition, Shapes, Size};
use nervure_graph::{Lowering, View, Work};
use nervure_kernels::Isa;
use nervure_kernels::gemm::Gemm;
use nervure_kernels::scores::{Operand, Piece, Scoring, Strided};
use nervure_kernels::softmax::softmax;
use nervure_kernels::walk::Walk;
use nervure_tensor::{DType, Result};

use crate::emit::{LoweringExt, Weights, common_batch, with_matrix};
use crate::{Formula, emit};

/// The number of scores that are worked on at once. Two such blocks are kept on the stack.
const BLOCK: usize = 6144;

/// A block has at least this many rows. If they don't fit on the stack, they go in scratch space.
const MIN_ROWS: usize = 6;

/// Each chunk has its own scratch space, so this bounds the step's memory.
const MAX_CHUNKS: usize = 128;

/// A mask with up to this many elements for each head is better worked out once for all of them.
const MAX_TABULATED: i64 = 1 << 16;

/// The step's inputs ahead of those that its pieces read: the queries, the keys and the values.
const MATRICES: usize = 3;

/// Whether scores of this shape can be large enough for one step to pay off.
pub fn suits(scores: &[Size]) -> bool {
    scores.iter().product::<Size>().known().is_none_or(|count| count as usize >= 2 * BLOCK)
}

/// Whether a mask of this shape can be large, with an element for each query and each key.
pub fn is_quadratic(mask: &[Size]) -> bool {
    let [.., queries, keys] = mask else { return false };
    *queries != 1
        && *keys != 1
        && (queries * keys).known().is_none_or(|pairs| pairs > MAX_TABULATED)
}

/// The queries whose weights are zeros, in place of the NaNs that their softmax gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Zeroed {
    /// None.
    None,
    /// Those whose every score is minus infinity.
    Hidden,
    /// All that would get NaNs.
    Undefined,
}

/// `softmax(pieces(queries × keys)) × values`, in `f32`.
pub struct AttentionStep<'a> {
    /// `[…, queries, K]`, `[…, K, keys]` and `[…, keys, width]`.
    pub matrices: [&'a View; 3],
    pub pieces: &'a [Piece<Formula>],
    /// What the pieces read, each with an element for every score. Their shapes may differ.
    pub inputs: &'a [View],
    pub zeroed: Zeroed,
}

struct Kernel {
    isa: Isa,
    /// The two GEMMs of one head: queries × keys, and weights × values.
    gemms: [Gemm; 2],
    /// Where each matrix starts among the queries and the keys, and among the values.
    factors: Walk<2>,
    values: Walk<1>,
    scoring: Scoring,
    zeroed: Zeroed,
    block_rows: usize,
    /// The length of a row of scores in scratch space, or 0 if they are on the stack.
    spilled: usize,
}

struct Input(Geometry);

impl Strided for Input {
    fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    fn strides(&self) -> &[isize] {
        &self.0.strides
    }
}

impl AttentionStep<'_> {
    /// Adds the step. Its result has `shape`, which has a row for each row of scores.
    pub fn add(self, lowering: &mut Lowering<'_>, shape: &[Size]) -> Result<View> {
        let Self { matrices: [queries, keys, values], zeroed, .. } = self;
        let (mut queries, last) = (queries.clone(), queries.rank() - 1);
        if !queries.open_strides()[last - 1].is_at_least(&Size::ZERO)
            || queries.open_strides()[last] != 1
        {
            queries = lowering.dense(&queries)?;
        }
        let batch = common_batch(&queries.dims()[..last - 1], &keys.dims()[..keys.rank() - 2]);
        let (keys, values) =
            (Weights::of_view(lowering, keys)?, Weights::of_view(lowering, values)?);
        let for_batch = |view: &View, batch: &[Size]| {
            let [height, width] = view.dims().last_chunk().expect("a matrix has two axes");
            view.broadcast(&with_matrix(batch, height, width))
        };
        let mut read = vec![for_batch(&queries, &batch), for_batch(&keys.view, &batch)];
        read.push(for_batch(&values.view, &shape[..shape.len() - 2]));
        read.extend_from_slice(self.inputs);
        let pieces = Vec::from_iter(self.pieces.iter().map(|piece| {
            piece.with_formula(|formula, operands| {
                let (formula, operands) = self.with_constants(lowering, formula, operands);
                (formula.narrowed(), operands)
            })
        }));
        let types = Vec::from_iter(self.inputs.iter().map(View::dtype));
        let (isa, layouts) = (lowering.isa(), [keys.layout, values.layout]);
        let resize = move |shapes: &Shapes<'_>, earlier: Option<Kernel>| {
            let [queries, keys, values] = [0, 1, 2].map(|position| shapes.input(position));
            let (result, count) = (shapes.output(0), shapes.size(0) as usize);
            let ([height, k], [result_height, width]) = (queries.last(), result.last());
            let rows = result.elements() / width;
            let mut scoring =
                earlier.map_or_else(|| Scoring::new(&pieces, &types), |it| it.scoring);
            let scratch = scoring.resize(rows * count, |at| Input(shapes.input(MATRICES + at)));
            // Half blocks fit the L1 cache, but too few rows wouldn't repay loading the keys.
            let fitting = BLOCK / count.max(1);
            let block_rows = fitting.min((fitting / 2).max(24)).max(MIN_ROWS);
            let blocks = rows.div_ceil(block_rows);
            let partition =
                Partition::of_bands([rows, width], block_rows * blocks.div_ceil(MAX_CHUNKS))
                    .among(blocks.min(MAX_CHUNKS));
            let spilled = if fitting < MIN_ROWS { count.next_multiple_of(16) } else { 0 };
            let a_stride = queries.strides[queries.strides.len() - 2].unsigned_abs();
            let gemms = [
                Gemm { a_stride, ..Weights::gemm_at(layouts[0], &keys, [height, k, count]) },
                Weights::gemm_at(layouts[1], &values, [result_height, count, width]),
            ];
            let (factors, values) = (emit::matrices([&queries, &keys]), emit::matrices([&values]));
            let kernel =
                Kernel { isa, gemms, factors, values, scoring, zeroed, block_rows, spilled };
            let work = Work::Products((rows * count).saturating_mul(k + width));
            let scratch = (MIN_ROWS + 1) * spilled + scratch;
            Ok((kernel, Needs::divided(work, partition).with_scratch::<f32>(scratch)))
        };
        let (result, scratch) = (lowering.buffer(DType::F32, shape)?, lowering.scratch());
        let rows = shape[..shape.len() - 1].iter().product::<Size>();
        let label = format!("attention {rows}×{}×{}", keys.k, keys.columns);
        let outputs = [&result, &scratch];
        lowering.open_step(label, &read, outputs, &[keys.columns], resize, |kernel, io| {
            kernel.run(io);
            Ok(())
        });
        Ok(result)
    }

    /// Turns the operands that are one constant into constants of the formula.
    fn with_constants(
        &self,
        lowering: &Lowering<'_>,
        formula: &Formula,
        operands: &[Operand],
    ) -> (Formula, Vec<Operand>) {
        let mut kept = Vec::new();
        let formula = formula.substitute(|position| match operands[position] {
            Operand::Input(input) if let Some(value) = lowering.scalar(&self.inputs[input]) => {
                value.into()
            }
            operand => {
                kept.push(operand);
                Formula::input(kept.len() - 1)
            }
        });
        (formula, kept)
    }
}

#[repr(align(64))]
struct Scores([f32; BLOCK]);

impl Kernel {
    fn run(&self, io: &Io<'_>) {
        let (Self { isa, gemms: [products, mixing], block_rows, .. }, block) = (self, io.block());
        let (keys, width, start) = (products.columns, mixing.columns, block.rows().start);
        if keys == 0 {
            return block.into_slice().fill(0.0);
        }
        let mut local = [Scores([0.0; BLOCK]), Scores([0.0; BLOCK])];
        let (spill, scratch) = io.output(1).split_at_mut((MIN_ROWS + 1) * self.spilled);
        let [weights, scores] = match self.spilled {
            0 => local.each_mut().map(|scores| &mut scores.0[..]),
            len => spill.split_at_mut(MIN_ROWS * len).into(),
        };
        // If K is 0, the queries and the keys are empty.
        let from = |position: usize, start: usize| io.input(position).get(start..).unwrap_or(&[]);
        let blocks = block.into_slice().chunks_mut(block_rows * width);
        for (first, results) in (start..).step_by(*block_rows).zip(blocks) {
            let rows = first..first + results.len() / width;
            let weights = &mut weights[..rows.len() * keys];
            for_each_matrix(&self.factors, products.rows, &rows, |[a, b], row, part| {
                let target = &mut weights[part.start * keys..part.end * keys];
                let gemm = Gemm { rows: part.len(), ..*products };
                gemm.run(*isa, from(0, a + row * products.a_stride), from(1, b), None, target);
            });
            // The products become weights in place, by way of as many rows of scores as fit.
            let step = scores.len() / keys * keys;
            for (first, weights) in (first * keys..).step_by(step).zip(weights.chunks_mut(step)) {
                let (scores, input) = (&mut scores[..weights.len()], |at| io.input(MATRICES + at));
                self.scoring.run(*isa, &input, first, weights, scores, scratch);
                softmax(*isa, keys, scores, weights);
                self.zero_rows(scores, weights);
            }
            for_each_matrix(&self.values, mixing.rows, &rows, |[values], _, part| {
                let target = &mut results[part.start * width..part.end * width];
                let gemm = Gemm { rows: part.len(), ..*mixing };
                gemm.run(*isa, &weights[part.start * keys..], from(2, values), None, target);
            });
        }
    }

    fn zero_rows(&self, scores: &[f32], weights: &mut [f32]) {
        if self.zeroed == Zeroed::None {
            return;
        }
        let keys = self.gemms[0].columns;
        // If one of a row's weights is NaN, so is the sum that divides them all.
        for (scores, weights) in scores.chunks(keys).zip(weights.chunks_mut(keys)) {
            let is_hidden = || scores.iter().all(|&score| score == f32::NEG_INFINITY);
            if weights[0].is_nan() && (self.zeroed == Zeroed::Undefined || is_hidden()) {
                weights.fill(0.0);
            }
        }
    }
}

/// Visits each matrix of `height` rows that holds some of `rows`. `visit` gets the offsets of its
/// operands, the index in the matrix of the first such row, and the range of those within `rows`.
fn for_each_matrix<const N: usize>(
    matrices: &Walk<N>,
    height: usize,
    rows: &Range<usize>,
    mut visit: impl FnMut([usize; N], usize, Range<usize>),
) {
    let wanted = rows.start / height..rows.end.div_ceil(height);
    for (number, starts) in wanted.clone().zip(matrices.offsets_from(wanted.start)) {
        let shared = rows.start.max(number * height)..rows.end.min((number + 1) * height);
        let part = shared.start - rows.start..shared.end - rows.start;
        visit(starts, shared.start - number * height, part);
    }
}
