//! `Attention` and `MultiHeadAttention` of ONNX Runtime's `com.microsoft` domain.

use bevy_ecs::prelude::*;
use nervure_exec::Size;
use nervure_graph::{
    Attributes, ComputesInF32, Dim, Lowering, Node, Operator, RowAxis, TensorType, Types, View,
};
use nervure_kernels::pointwise::Binary;
use nervure_tensor::{DType, Result, bail, ensure};

use super::fused::Zeroed;
use super::heads::{self, Shapes};
use super::mask::Mask;
use super::terms::{self, Scores, Term};
use crate::emit::Weights;
use crate::reduction::softmax::probabilities;
use crate::rules::fit;
use crate::{HasWeights, Packing, PackingRule, emit, rules};

/// The attributes that the two operators share.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Params {
    heads: usize,
    scale: Option<f32>,
    is_causal: bool,
    /// What is added to the score of a masked key.
    penalty: f32,
    /// The positions of the optional mask and attention bias among the inputs.
    mask: usize,
    bias: usize,
}

impl Params {
    fn new(attributes: &mut Attributes, mask: usize, bias: usize) -> Result<Self> {
        Ok(Self {
            heads: heads::required_count(attributes, "num_heads")?,
            scale: attributes.take("scale")?.filter(|&scale| scale != 0.0),
            is_causal: attributes.take_or("unidirectional", false)?,
            penalty: attributes.take_or("mask_filter_value", -10_000.0)?,
            mask,
            bias,
        })
    }

    /// Checks the mask and the bias against the scores, and gives the size of the batch.
    fn check(self, node: &Node<'_>, scores: &[Dim; 4]) -> Result<Dim> {
        let batch = match Mask::of(node, self.mask) {
            Some(mask) => mask.check(node, self.mask, scores)?,
            None => scores[0].clone(),
        };
        let Some(bias) = node.optional(self.bias) else { return Ok(batch) };
        heads::agreed("batch", &batch, &rules::broadcast_into(scores, bias)?[0])
    }

    fn has_rows(self, node: &Node<'_>, position: usize, rows: RowAxis) -> bool {
        rows.axis == 0
            && Mask::of(node, self.mask).is_none_or(|mask| mask.keeps_rows_apart(node, self.mask))
            && (position != self.bias
                || node.optional(position).is_some_and(|bias| bias.rank() == 4))
    }

    /// The result, with its heads side by side. The keys and the values start with `cached` old ones.
    fn attend(
        self,
        lowering: &mut Lowering<'_>,
        [queries, keys, values]: [View; 3],
        cached: &Size,
    ) -> Result<View> {
        let (shape, dtype) = (heads::scores_shape(&queries, &keys), queries.dtype());
        let mut terms = Vec::from_iter(lowering.optional(self.bias)?.map(Term::Values));
        if let Some(form) = Mask::of(&lowering.node(), self.mask) {
            let mask = lowering.input(self.mask)?;
            let seen = form.seen(lowering, &mask, &shape)?;
            terms.extend(seen.map(|seen| Term::Penalty(seen, self.penalty.into())));
        }
        if self.is_causal {
            terms.push(causal(lowering, dtype, [&shape[2], &shape[3]], cached)?);
        }
        let scores = Scores { formula: heads::scaling(self.scale, &queries), terms };
        if let Some(result) = scores.attend(lowering, [&queries, &keys, &values], Zeroed::None)? {
            return heads::merge(lowering, &result);
        }
        let products = heads::matmul(lowering, &queries, &keys.swapped(2, 3))?;
        let scores = scores.of(lowering, &products)?;
        let weights = probabilities(lowering, &scores, &[3])?;
        let result = heads::matmul(lowering, &weights, &values)?;
        heads::merge(lowering, &result)
    }
}

/// Lets each query see the cached keys, and the new ones up to its own position. As in ONNX Runtime,
/// the last query sees them all, even if there are more keys than queries.
fn causal(
    lowering: &mut Lowering<'_>,
    dtype: DType,
    size @ [queries, keys]: [&Size; 2],
    cached: &Size,
) -> Result<Term> {
    let offset = emit::number_of(lowering, cached, DType::I64)?;
    let band = terms::band(lowering, dtype, size, [i64::MIN, 0], &offset)?;
    if (queries + cached).is_at_least(keys) {
        return Ok(Term::Values(band));
    }
    let count = emit::number_of(lowering, queries, DType::I64)?;
    let query = emit::unsqueezed(&emit::counting(lowering, queries)?, 1);
    let is_last = |[query, count]: [i64; 2]| Ok(u8::from(query + 1 == count));
    let result = (DType::Bool, query.dims());
    let is_last = emit::zip(lowering, "last query".into(), [&query, &count], result, is_last)?;
    let last = terms::tabulated(lowering, &is_last, Some(f64::NEG_INFINITY), dtype)?;
    Ok(Term::Larger(Box::new([band, last])))
}

/// Projects its input to queries, keys and values with one matrix and an optional bias, and attends.
/// Its optional cache, and its second output, are the keys and the values stacked on a first axis.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(ComputesInF32, HasWeights = HasWeights::of::<Self>())]
pub struct SelfAttention {
    params: Params,
    /// The widths of the three projections, unless they are equal.
    widths: Option<[usize; 3]>,
}

impl SelfAttention {
    const PAST: usize = 4;
    const PAST_LENGTH: usize = 6;

    fn has_cache(node: &Node<'_>) -> bool {
        node.has_input(Self::PAST) || node.has_output(1)
    }

    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        attributes.only("do_rotary", false)?;
        attributes.only("past_present_share_buffer", false)?;
        // It has no effect without `do_rotary`.
        attributes.take::<i64>("rotary_embedding_dim")?;
        let width = |width| rules::size("qkv_hidden_sizes", width);
        let widths = match attributes.take_or("qkv_hidden_sizes", Vec::new())?[..] {
            [] => None,
            [q, k, v] if q == k => Some([width(q)?, width(k)?, width(v)?]),
            _ => bail!(
                InvalidModel,
                "`qkv_hidden_sizes` must list three widths, the first two equal"
            ),
        };
        Ok(Self { params: Params::new(attributes, 3, 5)?, widths })
    }
}

impl Operator for SelfAttention {
    fn name(&self) -> &str {
        "Attention"
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        ensure!(!node.has_input(Self::PAST_LENGTH), Unsupported, "a shared cache isn't supported");
        let dtype = rules::same_float_at(node, &[0, 1, 2, Self::PAST, self.params.bias])?;
        let [batch, steps, features] = fit(node, 0, [Dim::Unknown, Dim::Unknown, Dim::Unknown])?;
        let total = self.widths.map_or(Dim::Unknown, |widths| {
            widths.into_iter().fold(0, usize::saturating_add).into()
        });
        let [_, total] = fit(node, 1, [features, total])?;
        let [total] = fit(node, 2, [total])?;
        let widths = match self.widths {
            Some(widths) => widths.map(Dim::Known),
            None => std::array::repeat(heads::width(&total, 3)?),
        };
        widths.iter().try_for_each(|width| heads::width(width, self.params.heads).map(drop))?;
        let count = Dim::Known(self.params.heads);
        let width = heads::width(&widths[1], self.params.heads)?;
        let fits = !Self::has_cache(node) || widths[1] == widths[2];
        ensure!(fits, InvalidModel, "a cache needs keys and values of one width");
        let [pair, batch, count, cached, width] =
            fit(node, Self::PAST, [2.into(), batch, count, Dim::Unknown, width])?;
        let keys = if node.has_input(Self::PAST) { cached.plus(&steps) } else { steps.clone() };
        let batch =
            self.params.check(node, &[batch, count.clone(), steps.clone(), keys.clone()])?;
        let result = TensorType::new(dtype, [batch.clone(), steps, widths[2].clone()]);
        Ok(Types::from_iter([result, TensorType::new(dtype, [pair, batch, count, keys, width])]))
    }

    fn row_axis(
        &self,
        node: &Node<'_>,
        position: usize,
        rows: RowAxis,
        output: usize,
    ) -> Option<RowAxis> {
        // The cache's batch is on axis 1.
        let rows = rows.at(rows.axis.checked_sub(usize::from(position == Self::PAST))?);
        (!matches!(position, 1 | 2) && self.params.has_rows(node, position, rows))
            .then_some(rows.at(output))
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let input = lowering.input(0)?;
        let weights = Weights::of_input(lowering, 1, Packing::Plain)?;
        let bias = lowering.optional(2)?;
        let projected = emit::gemm(lowering, &input, &weights, bias.as_ref(), None)?;
        let [q, k, v] = self.widths.unwrap_or([weights.columns.pin() / 3; 3]);
        let mut part = |start, width| {
            heads::split(lowering, &projected.sliced(2, start, width, 1), Some(self.params.heads))
        };
        let (mut parts, mut cached) = ([part(0, q)?, part(q, k)?, part(q + k, v)?], Size::ZERO);
        if Self::has_cache(&lowering.node()) {
            let pair = [&parts[1], &parts[2]].map(|side| emit::unsqueezed(side, 0));
            let mut present = emit::concat(lowering, &pair, 0)?;
            if let Some(past) = lowering.optional(Self::PAST)? {
                cached = past.dims()[3].clone();
                present = emit::concat(lowering, &[past, present], 3)?;
            }
            (parts[1], parts[2]) = (present.indexed(0, 0), present.indexed(0, 1));
            lowering.set_output(1, present)?;
        }
        let result = self.params.attend(lowering, parts, &cached)?;
        lowering.set_output(0, result)
    }
}

impl PackingRule for SelfAttention {
    fn packing(&self, position: usize) -> Option<Packing> {
        (position == 1).then_some(Packing::Plain)
    }
}

/// Attends from projected queries to projected keys and values, after adding an optional bias to
/// each. Its further outputs are the keys and the values with their cache.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(ComputesInF32)]
pub struct MultiHeadAttention(Params);

impl MultiHeadAttention {
    const PROJECTION_BIAS: usize = 3;
    const PAST_KEYS: usize = 6;

    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        Params::new(attributes, 4, 5).map(Self)
    }
}

impl Operator for MultiHeadAttention {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        ensure!(
            node.has_input(1) && node.has_input(2),
            Unsupported,
            "packed queries, keys and values aren't supported"
        );
        ensure!(
            !node.has_input(8) && !node.has_input(9) && node.output_count() < 4,
            Unsupported,
            "a shared cache and an output of scores aren't supported"
        );
        // Input 4 is the mask, which holds integers.
        let dtype = rules::same_float_at(node, &[0, 1, 2, 3, 5, 6, 7])?;
        fit(node, 0, [Dim::Unknown, Dim::Unknown, Dim::Unknown])?;
        let [q, k, v] =
            [0, 1, 2].map(|position| heads::dims(node.input(position)?, Some(self.0.heads)));
        let Shapes { mut result, mut keys, mut values, scores } =
            Shapes::new(node, [q?, k?, v?], Self::PAST_KEYS)?;
        let widths = keys[3].plus(&keys[3]).plus(&values[3]);
        fit(node, Self::PROJECTION_BIAS, [Dim::product([&widths, &self.0.heads.into()])])?;
        [result[0], keys[0], values[0]] = std::array::repeat(self.0.check(node, &scores)?);
        let shapes = [heads::merged_dims(&result), keys.into(), values.into()];
        Ok(shapes.into_iter().map(|dims| TensorType { dtype, dims }).collect())
    }

    fn row_axis(&self, node: &Node<'_>, input: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (input != Self::PROJECTION_BIAS && self.0.has_rows(node, input, rows)).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let bias = lowering.optional(Self::PROJECTION_BIAS)?;
        let mut part = |position| {
            let mut view = lowering.input(position)?;
            // Keys and values that have an axis for their heads already include their bias.
            if let (Some(bias), 3) = (&bias, view.rank()) {
                let part =
                    bias.cut(0, &lowering.input(0)?.dims()[2] * position, &view.dims()[2], 1);
                view = emit::binary(lowering, &view, Binary::Add, &part)?;
            }
            heads::split(lowering, &view, Some(self.0.heads))
        };
        let [queries, keys, values] = [part(0)?, part(1)?, part(2)?];
        let ([keys, values], cached) =
            heads::after_past(lowering, Self::PAST_KEYS, [keys, values])?;
        let result = self.0.attend(lowering, [queries, keys.clone(), values.clone()], &cached)?;
        emit::set_outputs(lowering, &[result, keys, values])
    }
}
