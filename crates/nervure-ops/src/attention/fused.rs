//! Attention as one step, which works on a few queries at a time. So its scores stay in cache, and
//! its memory grows only with the length. It gives the bits that separate steps would.

use std::ops::Range;

use nervure_exec::{Geometry, Io, Needs, Partition, Shapes, Size};
use nervure_graph::{Lowering, View, Work};
use nervure_kernels::gemm::{Gemm, Layout};
use nervure_kernels::pack::PANEL;
use nervure_kernels::scores::{Operand, Piece, Scoring, Strided};
use nervure_kernels::softmax::softmax;
use nervure_kernels::walk::Walk;
use nervure_kernels::{Isa, prefetch_all};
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

/// From this many keys on, it pays for a single query to read them in place.
const LONG_CACHE: usize = 128;

/// The most elements of keys, or of values, that are fetched at once. Both together fit an L2 cache.
const MAX_FETCHED: usize = 96 << 10;

/// This many queries repay packing their keys.
const MANY_QUERIES: i64 = 32;

/// The step's inputs ahead of those that its pieces read: the queries, the keys and the values.
const MATRICES: usize = 3;

/// Whether scores of this shape can be large enough for one step to pay off.
pub fn suits(scores: &[Size]) -> bool {
    let reads_a_cache = matches!(scores, [.., queries, keys] if *queries == 1 && keys.is_at_least(&LONG_CACHE.into()));
    reads_a_cache
        || scores.iter().product::<Size>().known().is_none_or(|count| count as usize >= 2 * BLOCK)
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
    /// What the keys are multiplied by first.
    pub key_factor: Option<f32>,
    pub pieces: &'a [Piece<Formula>],
    /// What the pieces read, each with an element for every score. Their shapes may differ.
    pub inputs: &'a [View],
    pub window: Option<Window<'a>>,
    pub zeroed: Zeroed,
}

/// The keys that each query sees: the one at its own position, and some before it.
#[derive(Clone, Copy)]
pub struct Window<'a> {
    /// The queries' positions among the keys, as dense `i64`s of `[batch, steps]`.
    pub positions: &'a View,
    /// The most keys.
    pub len: usize,
}

/// A [`Window`] at the sizes of a run.
#[derive(Clone, Copy)]
struct SizedWindow {
    /// The position of the positions among the step's inputs.
    input: usize,
    len: usize,
    steps: usize,
    /// The rows of scores for each row of the batch.
    rows: usize,
    /// Whether keys that no query of a block sees can be left out.
    skips: bool,
}

impl SizedWindow {
    fn keys(self, io: &Io<'_>, row: usize) -> Range<usize> {
        let end = io.input::<i64>(self.input)[row / self.rows * self.steps + row % self.steps]
            as usize
            + 1;
        end.saturating_sub(self.len)..end
    }
}

struct Kernel {
    isa: Isa,
    /// The two GEMMs of one head: queries × keys, and weights × values.
    gemms: [Gemm; 2],
    /// Where each matrix starts among the queries and the keys, and among the values.
    factors: Walk<2>,
    values: Walk<1>,
    scoring: Scoring,
    window: Option<SizedWindow>,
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
        let keys = self.keys(lowering, keys, &queries.dims()[last - 1])?;
        let values = Weights::of_view(lowering, values)?;
        let for_batch = |view: &View, batch: &[Size]| {
            let [height, width] = view.dims().last_chunk().expect("a matrix has two axes");
            view.broadcast(&with_matrix(batch, height, width))
        };
        let mut read = vec![for_batch(&queries, &batch), for_batch(&keys.view, &batch)];
        read.push(for_batch(&values.view, &shape[..shape.len() - 2]));
        read.extend_from_slice(self.inputs);
        let window = self.window.map(|window| (read.len(), window.len));
        read.extend(self.window.map(|window| window.positions.clone()));
        // Pieces that read inputs need whole rows of scores, and packed values need all keys.
        let skips = self.inputs.is_empty()
            && matches!(values.layout, Layout::Rows(_))
            && !matches!(keys.layout, Layout::Rows(_));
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
            let window = window.map(|(input, len)| {
                let [batch, steps] = shapes.input(input).last();
                SizedWindow { input, len, steps, rows: rows / batch, skips }
            });
            let kernel = Kernel {
                isa,
                gemms,
                factors,
                values,
                scoring,
                window,
                zeroed,
                block_rows,
                spilled,
            };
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

    /// The keys with their factor. They are read in place if there may be few queries for each, as with a cache.
    fn keys(&self, lowering: &mut Lowering<'_>, keys: &View, queries: &Size) -> Result<Weights> {
        let has_many = match queries.known() {
            Some(queries) => queries >= MANY_QUERIES,
            None => queries.exactly_over(&keys.dims()[keys.rank() - 1]).is_some(),
        };
        if !has_many
            && let Some(in_place) =
                Weights::of_columns(lowering, keys, self.key_factor.unwrap_or(1.0))
        {
            return Ok(in_place);
        }
        let scaled =
            self.key_factor.map(|factor| emit::map(lowering, &(Formula::input(0) * factor), keys));
        Weights::of_view(lowering, scaled.transpose()?.as_ref().unwrap_or(keys))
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
        // Heads lie side by side in a cache, and memory gives them much faster in that order than one by one.
        if start == 0 && matches!(products.b_layout, Layout::Columns { .. }) {
            [1, 2]
                .map(|position| io.input(position))
                .into_iter()
                .filter(|span| span.len() <= MAX_FETCHED)
                .for_each(prefetch_all);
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
            let seen = self.keys_for(io, &rows);
            let (len, weights) = (seen.len(), &mut weights[..rows.len() * seen.len()]);
            let skipped = seen.start / PANEL * products.b_layout.strides(products.k)[0];
            for_each_matrix(&self.factors, products.rows, &rows, |[a, b], row, part| {
                let target = &mut weights[part.start * len..part.end * len];
                let gemm = Gemm { rows: part.len(), columns: len, ..*products };
                gemm.run(
                    *isa,
                    from(0, a + row * products.a_stride),
                    from(1, b + skipped),
                    None,
                    target,
                );
            });
            // The products become weights in place, by way of as many rows of scores as fit.
            let height = scores.len() / len;
            for (first, weights) in (first..).step_by(height).zip(weights.chunks_mut(height * len))
            {
                let (scores, input) = (&mut scores[..weights.len()], |at| io.input(MATRICES + at));
                self.scoring.run(*isa, &input, first * keys, weights, scores, scratch);
                if let Some(window) = self.window {
                    for (row, scores) in (first..).zip(scores.chunks_mut(len)) {
                        let visible = window.keys(io, row);
                        scores[..visible.start - seen.start].fill(f32::NEG_INFINITY);
                        scores[visible.end - seen.start..].fill(f32::NEG_INFINITY);
                    }
                }
                softmax(*isa, len, scores, weights);
                self.zero_rows(scores, weights);
            }
            let skipped = seen.start * mixing.b_layout.strides(keys)[1];
            for_each_matrix(&self.values, mixing.rows, &rows, |[values], _, part| {
                let target = &mut results[part.start * width..part.end * width];
                let gemm = Gemm { rows: part.len(), k: len, a_stride: len, ..*mixing };
                gemm.run(
                    *isa,
                    &weights[part.start * len..],
                    from(2, values + skipped),
                    None,
                    target,
                );
            });
        }
    }

    /// The keys that some rows need. They start on a whole vector, so that the softmax sums in its usual order.
    fn keys_for(&self, io: &Io<'_>, rows: &Range<usize>) -> Range<usize> {
        let Some(window) = self.window.filter(|window| window.skips) else {
            return 0..self.gemms[0].columns;
        };
        let seen = rows.clone().map(|row| window.keys(io, row));
        let all =
            seen.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).expect("a block has rows");
        all.start / PANEL * PANEL..all.end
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
