//! Scaled dot-product attention.

use bevy_ecs::prelude::*;
use nervure_exec::{Size, sizes};
use nervure_graph::{
    Attributes, ComputesInF32, Dim, Lowering, Node, Operator, RowAxis, TensorType, Types, View,
};
use nervure_kernels::pointwise::{Binary, Unary};
use nervure_kernels::reduce::Reduction;
use nervure_tensor::{DType, Result, ensure};

use super::fused::{Zeroed, is_quadratic};
use super::heads::{self, Shapes};
use super::terms::{self, Scores, Term};
use crate::elementwise::Compare;
use crate::emit::padding;
use crate::reduction::softmax::probabilities;
use crate::{emit, rules};

const MASK: usize = 3;
const PAST_KEYS: usize = 4;
const PAST_VALUES: usize = 5;
const LENGTHS: usize = 6;

/// The position of the scores among the outputs.
const SCORES: usize = 3;

/// Attends from queries to keys and values, which neighbouring heads may share. Its further
/// outputs are the keys and the values with their cache, and the scores at a chosen stage.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[component(immutable)]
#[require(ComputesInF32)]
pub struct Attention {
    query_heads: Option<usize>,
    key_heads: Option<usize>,
    scale: Option<f32>,
    softcap: f32,
    softmax_type: Option<DType>,
    /// How far behind and ahead of itself a query sees, as signed distances.
    reach: [i64; 2],
    /// Which scores are output: scaled, capped, masked, or as probabilities.
    output_stage: usize,
}

const UNBOUNDED: [i64; 2] = [i64::MIN, i64::MAX];

impl Attention {
    /// The number of query heads, if the model states it. It need not if the inputs have an axis
    /// for the heads.
    pub fn num_heads(&self) -> Option<usize> {
        self.query_heads
    }

    /// The number of key and value heads, if the model states it.
    pub fn kv_num_heads(&self) -> Option<usize> {
        self.key_heads
    }

    /// Whether a query sees no key that comes after it.
    pub fn is_causal(&self) -> bool {
        self.reach[1] == 0
    }

    /// The factor for the scores, if it is stated. The default is `1 / sqrt(head size)`.
    pub fn scale(&self) -> Option<f32> {
        self.scale
    }

    /// The bound that a tanh puts on the scores, if there is one.
    pub fn softcap(&self) -> Option<f32> {
        (self.softcap > 0.0).then_some(self.softcap)
    }

    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        let mut window = |name| match attributes.take_or(name, -1i64)? {
            -1 => Ok(None),
            size => rules::size(name, size).map(|_| Some(size)),
        };
        let (behind, ahead) = (window("left_window_size")?, window("right_window_size")?);
        let ahead = if attributes.take_or("is_causal", false)? { Some(0) } else { ahead };
        let output_stage = attributes.take_or("qk_matmul_output_mode", 0i64)?;
        ensure!(
            (0..4).contains(&output_stage),
            InvalidModel,
            "`qk_matmul_output_mode` can't be {output_stage}"
        );
        let softmax_type = attributes.take::<DType>("softmax_precision")?;
        ensure!(
            softmax_type.is_none_or(DType::is_float),
            InvalidModel,
            "`softmax_precision` must be a float type"
        );
        Ok(Self {
            query_heads: heads::count(attributes, "q_num_heads")?,
            key_heads: heads::count(attributes, "kv_num_heads")?,
            scale: attributes.take("scale")?,
            softcap: attributes.take_or("softcap", 0.0)?,
            softmax_type,
            reach: [behind.map_or(i64::MIN, |size| -size), ahead.unwrap_or(i64::MAX)],
            output_stage: output_stage as usize,
        })
    }

    /// What the mask, the window and the padding add to scores of `shape`.
    fn bias_terms(
        self,
        lowering: &mut Lowering<'_>,
        dtype: DType,
        (shape, cached): (&[Size], &Size),
    ) -> Result<Vec<Term>> {
        let (queries, keys, mut terms) = (&shape[2], &shape[3], Vec::new());
        if let Some(mask) = lowering.optional(MASK)? {
            terms.push(if mask.dtype() == DType::Bool {
                Term::Penalty(over_all_keys(lowering, mask, keys, 0.0)?, f64::NEG_INFINITY)
            } else {
                let values = emit::cast(lowering, &mask, dtype)?;
                Term::Values(over_all_keys(lowering, values, keys, f64::NEG_INFINITY)?)
            });
        }
        let mut offsets = emit::number_of(lowering, cached, DType::I64)?;
        if let Some(lengths) = lowering.optional(LENGTHS)? {
            let lengths = emit::cast(lowering, &lengths, DType::I64)?;
            let lengths = lowering.reshape(&lengths, &sizes![&shape[0], 1, 1])?;
            let count = emit::number_of(lowering, queries, DType::I64)?;
            offsets = emit::binary(lowering, &lengths, Binary::Sub, &count)?;
            let (key, lengths) = (emit::counting(lowering, keys)?, emit::unsqueezed(&lengths, 3));
            let seen =
                Compare::Less.emit(lowering, [&key, &lengths], &sizes![&shape[0], 1, 1, keys])?;
            terms.push(Term::Penalty(seen, f64::NEG_INFINITY));
        }
        if self.reach != UNBOUNDED {
            let band = terms::band(lowering, dtype, [queries, keys], self.reach, &offsets)?;
            terms.push(Term::Values(band));
        }
        Ok(terms)
    }

    /// The softmax in its stated precision. With a mask, a query that sees no key gets zeros.
    fn weights(self, lowering: &mut Lowering<'_>, scores: &View, is_masked: bool) -> Result<View> {
        let (dtype, stated) = (scores.dtype(), self.softmax_type.unwrap_or(scores.dtype()));
        let rounded = emit::cast(lowering, scores, stated)?;
        let wide =
            emit::cast(lowering, &rounded, if stated == DType::F64 { stated } else { DType::F32 })?;
        let weights = probabilities(lowering, &wide, &[3])?;
        let rounded = emit::cast(lowering, &weights, stated)?;
        let weights = emit::cast(lowering, &rounded, dtype)?;
        if !is_masked {
            return Ok(weights);
        }
        let largest = emit::reduction(lowering, Reduction::Max, scores, &[3])?;
        let neg_infinity = emit::filled(lowering, dtype, f64::NEG_INFINITY, &[])?;
        let sees_nothing =
            Compare::Equal.emit(lowering, [&largest, &neg_infinity], largest.dims())?;
        let zero = emit::filled(lowering, dtype, 0.0, &[])?;
        emit::select(lowering, [&sees_nothing, &zero, &weights], weights.dims())
    }
}

/// A mask with `hidden` for any keys that it is too short for.
fn over_all_keys(
    lowering: &mut Lowering<'_>,
    mask: View,
    keys: &Size,
    hidden: f64,
) -> Result<View> {
    let Some(masked) = mask.dims().last() else { return Ok(mask) };
    // A large mask is worth a plan that needn't copy it.
    if is_quadratic(mask.dims()) && masked.equals(keys).decide() == Some(true) {
        return Ok(mask);
    }
    let mut amounts = vec![[Size::ZERO; 2]; mask.rank()];
    amounts[mask.rank() - 1][1] = keys - masked;
    let hidden = emit::filled(lowering, mask.dtype(), hidden, &[])?;
    padding::pad_with(lowering, &mask, &amounts, &hidden)
}

impl Operator for Attention {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let float = |positions: &[usize]| rules::same_float_at(node, positions);
        let (dtype, value_type) = (float(&[0, 1, PAST_KEYS])?, float(&[2, PAST_VALUES])?);
        let [q, k, v] = [(0, self.query_heads), (1, self.key_heads), (2, self.key_heads)]
            .map(|(position, count)| heads::dims(node.input(position)?, count));
        let mut q = q?;
        if node.has_input(LENGTHS) {
            rules::indices(node, LENGTHS)?;
            ensure!(
                !node.has_input(PAST_KEYS),
                InvalidModel,
                "it can't have both a cache and `nonpad_kv_seqlen`"
            );
            [q[0]] = rules::fit(node, LENGTHS, [q[0].clone()])?;
        }
        if let Some(mut mask) = node.optional(MASK).cloned() {
            // Its last axis is checked below, since it may be short.
            mask.dims.last_mut().into_iter().for_each(|keys| *keys = Dim::Known(1));
            let refined = rules::broadcast_into(&q, &mask)?;
            q.clone_from_slice(&refined);
        }
        let Shapes { result, keys, values, scores } = Shapes::new(node, [q, k?, v?], PAST_KEYS)?;
        let masked = node.optional(MASK).and_then(|mask| mask.dims.last());
        let fits = masked.is_none_or(|masked| rules::at_most(masked, &scores[3]));
        ensure!(fits, InvalidModel, "its mask is longer than its {} keys", scores[3]);
        let dims =
            if node.input(0)?.rank() == 3 { heads::merged_dims(&result) } else { result.into() };
        let (keys, values) = (TensorType::new(dtype, keys), TensorType::new(value_type, values));
        Ok(Types::from_iter([
            TensorType { dtype, dims },
            keys,
            values,
            TensorType::new(dtype, scores),
        ]))
    }

    fn row_axis(&self, node: &Node<'_>, input: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (rows.axis == 0 && (input != MASK || node.optional(MASK)?.rank() == 4)).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (queries, keys, values) = (lowering.input(0)?, lowering.input(1)?, lowering.input(2)?);
        let is_merged = queries.rank() == 3;
        let queries = heads::split(lowering, &queries, self.query_heads)?;
        let keys = heads::split(lowering, &keys, self.key_heads)?;
        let values = heads::split(lowering, &values, self.key_heads)?;
        let ([keys, values], cached) = heads::after_past(lowering, PAST_KEYS, [keys, values])?;
        let (shape, dtype) = (heads::scores_shape(&queries, &keys), queries.dtype());
        let scaled = heads::scaling(self.scale, &queries);
        let capped = if self.softcap > 0.0 {
            (&scaled / self.softcap).map(Unary::Tanh) * self.softcap
        } else {
            scaled.clone()
        };
        let terms = self.bias_terms(lowering, dtype, (&shape, &cached))?;
        let (is_masked, scoring) = (!terms.is_empty(), Scores { formula: capped.clone(), terms });
        let alike = emit::cast(lowering, &values, dtype)?;
        let mut fused = None;
        if !lowering.node().has_output(SCORES) && self.softmax_type.is_none_or(|it| it == dtype) {
            let zeroed = if is_masked { Zeroed::Hidden } else { Zeroed::None };
            fused = scoring.attend(lowering, [&queries, &keys, &alike], zeroed)?;
        }
        let result = match fused {
            Some(result) => result,
            None => {
                let products = heads::matmul(lowering, &queries, &keys.swapped(2, 3))?;
                let scores = scoring.of(lowering, &products)?;
                let weights = self.weights(lowering, &scores, is_masked)?;
                let shown = match self.output_stage {
                    0 => emit::map(lowering, &scaled, &products)?,
                    1 => emit::map(lowering, &capped, &products)?,
                    2 => scores,
                    _ => weights.clone(),
                };
                lowering.set_output(SCORES, shown)?;
                heads::matmul(lowering, &weights, &alike)?
            }
        };
        let result = if is_merged { heads::merge(lowering, &result)? } else { result };
        emit::set_outputs(lowering, &[result, keys, values])
    }
}
