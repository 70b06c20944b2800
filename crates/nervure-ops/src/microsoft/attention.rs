//! ONNX Runtime's own forms of attention.

mod mask;

use bevy_ecs::prelude::*;
use nervure_exec::Io;
use nervure_graph::{
    Attributes, Dim, Extents, Formula, Lowering, Margin, Node, Operator, Packing, RowAxis,
    TensorType, Types, View,
};
use nervure_tensor::{DType, Result, bail, ensure};

use self::mask::Mask;
use crate::attention::heads::{self, Shapes};
use crate::attention::steps::Stepped;
use crate::emit::Weights;
use crate::indexing::look_up;
use crate::rules::fit;
use crate::softmax::probabilities;
use crate::{emit, rules};

/// What the two operators share.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Core {
    heads: usize,
    scale: Option<f32>,
    is_causal: bool,
    /// What is added to the score of a masked key.
    penalty: f32,
    /// The positions of the inputs that give the keys and the values.
    pair: [usize; 2],
    /// The positions of two optional inputs.
    mask: usize,
    bias: usize,
}

impl Core {
    fn new(
        attributes: &mut Attributes,
        pair: [usize; 2],
        mask: usize,
        bias: usize,
    ) -> Result<Self> {
        Ok(Self {
            heads: heads::required_count(attributes, "num_heads")?,
            scale: attributes.take("scale")?.filter(|&scale| scale != 0.0),
            is_causal: attributes.take_or("unidirectional", false)?,
            penalty: attributes.take_or("mask_filter_value", -10_000.0)?,
            pair,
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

    /// How it works along an axis. `past` is the position of a cache's keys.
    fn margin(
        self,
        node: &Node<'_>,
        input: (usize, usize),
        output: usize,
        past: Option<usize>,
    ) -> Option<Margin> {
        // A mask starts with the batch, however few axes it has.
        (input != (self.mask, 0) && Mask::of(node, self.mask) != Some(Mask::Square))
            .then_some(())?;
        Stepped { pair: self.pair, terms: &[self.bias, self.mask], past }.margin(
            node,
            input,
            output,
            [Some(self.heads); 2],
        )
    }

    /// The result, with its heads side by side. The keys and the values start with `cached` old ones.
    /// `width` is as for [`heads::scores`].
    fn attend(
        self,
        lowering: &mut Lowering<'_>,
        [queries, keys, values]: [View; 3],
        (stepped, cached): (&Stepped<'_>, &View),
        width: Option<impl Fn(&Io<'_>) -> usize + Copy + Send + Sync + 'static>,
    ) -> Result<View> {
        let (products, scaled) =
            heads::scores(lowering, [queries.clone(), keys.clone()], self.scale, width)?;
        let dtype = products.dtype();
        let mut terms: Vec<_> = lowering.optional(self.bias)?.into_iter().collect();
        if let Some(form) = Mask::of(&lowering.node(), self.mask) {
            let mask = lowering.input(self.mask)?;
            if let Some(seen) = form.seen(lowering, &mask, products.shape())? {
                terms.push(heads::penalties(lowering, &seen, dtype, self.penalty.into())?);
            }
        }
        if self.is_causal {
            let seen = causal(lowering, [queries.shape()[2], keys.shape()[2]], cached)?;
            terms.push(heads::penalties(lowering, &seen, dtype, f64::NEG_INFINITY)?);
        }
        let scores = heads::biased(lowering, &products, &scaled, &terms)?;
        let softmax =
            |lowering: &mut Lowering<'_>, scores: &View| probabilities(lowering, scores, &[3]);
        let [_, result] = stepped.keys(lowering)?.weigh(lowering, [scores, values], softmax)?;
        heads::merge(lowering, &result)
    }
}

/// Which keys each query sees: the cached ones, and the new ones up to its own position. As in ONNX
/// Runtime, the last query sees them all, even if there are more keys than queries.
fn causal(lowering: &mut Lowering<'_>, [queries, keys]: [usize; 2], cached: &View) -> Result<View> {
    let (input, extents) = (lowering.input(0)?, lowering.extents(0));
    let count = emit::count(lowering, (&input, &extents), &[1], 1, DType::I64)?;
    let query = emit::unsqueezed(&emit::counting(lowering, queries)?, 1);
    let key = emit::counting(lowering, keys)?;
    emit::zip(
        lowering,
        "visibility".into(),
        [&query, &key, cached, &count],
        (DType::Bool, &[queries, keys]),
        |[query, key, cached, count]: [i64; 4]| {
            Ok(u8::from(key <= query + cached || query + 1 == count))
        },
    )
}

/// Projects its input to queries, keys and values with one matrix and an optional bias, and attends.
/// Its optional cache, and its second output, are the keys and the values stacked on a first axis.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct SelfAttention {
    core: Core,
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
        Ok(Self { core: Core::new(attributes, [0, 0], 3, 5)?, widths })
    }
}

impl Operator for SelfAttention {
    fn name(&self) -> &str {
        "Attention"
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        ensure!(!node.has_input(Self::PAST_LENGTH), Unsupported, "a shared cache isn't supported");
        let dtype = rules::same_float(
            [0, 1, 2, Self::PAST, self.core.bias]
                .into_iter()
                .filter_map(|position| node.optional(position)),
        )?;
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
        widths.iter().try_for_each(|width| heads::width(width, self.core.heads).map(drop))?;
        let (count, width) =
            (Dim::Known(self.core.heads), heads::width(&widths[1], self.core.heads)?);
        let fits = !Self::has_cache(node) || widths[1] == widths[2];
        ensure!(fits, InvalidModel, "a cache needs keys and values of one width");
        let [pair, batch, count, cached, width] =
            fit(node, Self::PAST, [2.into(), batch, count, Dim::Unknown, width])?;
        let keys = if node.has_input(Self::PAST) { cached.plus(&steps) } else { steps.clone() };
        let batch = self.core.check(node, &[batch, count.clone(), steps.clone(), keys.clone()])?;
        let result = TensorType::new(dtype, [batch.clone(), steps, widths[2].clone()]);
        Ok([result, TensorType::new(dtype, [pair, batch, count, keys, width])]
            .into_iter()
            .collect())
    }

    fn row_axis(
        &self,
        node: &Node<'_>,
        position: usize,
        rows: RowAxis,
        output: usize,
    ) -> Option<RowAxis> {
        // A cache has its batch second.
        let rows = rows.at(rows.axis.checked_sub(usize::from(position == Self::PAST))?);
        (!matches!(position, 1 | 2) && self.core.has_rows(node, position, rows))
            .then_some(rows.at(output))
    }

    fn margin(
        &self,
        node: &Node<'_>,
        position: usize,
        axis: usize,
        output: usize,
    ) -> Option<Margin> {
        match (position, axis) {
            _ if Self::has_cache(node) => None,
            (0, 2) | (1, 0) => Some(Margin::filled(0.0, None)),
            (1, _) | (2, _) => {
                Some(Margin::unfilled(2).in_parts(3 * self.core.heads, self.core.heads))
            }
            _ => self.core.margin(node, (position, axis), output, None),
        }
    }

    fn packing(&self, position: usize) -> Option<Packing> {
        (position == 1).then_some(Packing::Plain)
    }

    fn computes_in_f32(&self) -> bool {
        true
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (input, weights, bias) = (
            lowering.input(0)?,
            Weights::of_input(lowering, 1, Packing::Plain)?,
            lowering.optional(2)?,
        );
        let projected = emit::product(lowering, &input, &weights, bias.as_ref(), None)?;
        let [q, k, v] = self.widths.unwrap_or([weights.columns / 3; 3]);
        let mut part = |start, width| {
            heads::split(lowering, &projected.sliced(2, start, width, 1), Some(self.core.heads))
        };
        let (mut parts, mut cached) = ([part(0, q)?, part(q, k)?, part(q + k, v)?], 0);
        if let Some(past) = lowering.optional(Self::PAST)? {
            cached = past.shape()[3];
            for (side, new) in parts[1..].iter_mut().enumerate() {
                *new = emit::concat(lowering, &[past.indexed(0, side), new.clone()], 2)?;
            }
        }
        if lowering.node().has_output(1) {
            let pair = [&parts[1], &parts[2]].map(|side| emit::unsqueezed(side, 0));
            let present = emit::concat(lowering, &pair, 0)?;
            lowering.set_output(1, present)?;
        }
        let width = lowering.extents(1).part(1, 3 * self.core.heads);
        let stepped = Stepped { pair: self.core.pair, terms: &[], past: None };
        let cached = emit::filled(lowering, DType::I64, cached as f64, &[])?;
        let result = self.core.attend(lowering, parts, (&stepped, &cached), width)?;
        lowering.set_output(0, result)
    }
}

/// Attends from projected queries to projected keys and values, after adding an optional bias to
/// each. Its further outputs are the keys and the values with their cache.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct MultiHeadAttention(Core);

impl MultiHeadAttention {
    const PROJECTION_BIAS: usize = 3;
    const PAST_KEYS: usize = 6;

    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        Core::new(attributes, [1, 2], 4, 5).map(Self)
    }

    fn past(node: &Node<'_>) -> Option<usize> {
        node.has_input(Self::PAST_KEYS).then_some(Self::PAST_KEYS)
    }

    /// The part of the bias for the input at `position`, laid out as its heads are.
    fn bias_of(self, lowering: &mut Lowering<'_>, bias: &View, position: usize) -> Result<View> {
        let [queries, values, own] =
            [lowering.input(0)?, lowering.input(2)?, lowering.input(position)?];
        let ([of_queries, of_values, of_bias], room) =
            ([0, 2, Self::PROJECTION_BIAS].map(|at| lowering.extents(at)), own.shape()[2]);
        let Some(length) = of_bias.of(0) else {
            return Ok(bias.sliced(0, position * queries.shape()[2], room, 1));
        };
        let (heads, last, entries) =
            (self.0.heads, values.rank() - 1, lowering.buffer(DType::I64, &[room])?);
        lowering.step("place bias", room, [], [&entries], move |io| {
            let of_keys = of_queries.size(io, 2, queries.shape()[2]);
            let of_values =
                of_values.size(io, last, values.shape()[last]) * if last == 3 { heads } else { 1 };
            ensure!(
                io.length(length) == 2 * of_keys + of_values,
                InvalidInput,
                "its bias doesn't fit its heads"
            );
            let (width, each) =
                (if position < 2 { of_keys } else { of_values } / heads, room / heads);
            for (at, entry) in io.output::<i64>(0).iter_mut().enumerate() {
                let is_real = at % each < width;
                *entry =
                    if is_real { position * of_keys + at / each * width + at % each } else { 0 }
                        as i64;
            }
            Ok(())
        });
        look_up(lowering, (bias, &Extents::default()), (&entries, None))
    }
}

impl Operator for MultiHeadAttention {
    fn name(&self) -> &str {
        "MultiHeadAttention"
    }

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
        let dtype = rules::same_float(
            (0..8)
                .filter(|&position| position != self.0.mask)
                .filter_map(|position| node.optional(position)),
        )?;
        fit(node, 0, [Dim::Unknown, Dim::Unknown, Dim::Unknown])?;
        let [q, k, v] =
            [0, 1, 2].map(|position| heads::dims(node.input(position)?, Some(self.0.heads)));
        let Shapes { mut result, mut keys, mut values, scores } =
            Shapes::new(node, [q?, k?, v?], Self::PAST_KEYS)?;
        let widths = keys[3].plus(&keys[3]).plus(&values[3]);
        // One with a margin is checked in each run.
        let has_margin = node.extents(Self::PROJECTION_BIAS).of(0).is_some();
        let widths = if has_margin { Dim::Unknown } else { widths };
        fit(node, Self::PROJECTION_BIAS, [Dim::product([&widths, &self.0.heads.into()])])?;
        [result[0], keys[0], values[0]] = std::array::repeat(self.0.check(node, &scores)?);
        Ok([
            TensorType { dtype, dims: heads::merged_dims(&result) },
            TensorType::new(dtype, keys),
            TensorType::new(dtype, values),
        ]
        .into_iter()
        .collect())
    }

    fn row_axis(
        &self,
        node: &Node<'_>,
        position: usize,
        rows: RowAxis,
        _: usize,
    ) -> Option<RowAxis> {
        (position != Self::PROJECTION_BIAS && self.0.has_rows(node, position, rows)).then_some(rows)
    }

    fn margin(
        &self,
        node: &Node<'_>,
        position: usize,
        axis: usize,
        output: usize,
    ) -> Option<Margin> {
        if position == Self::PROJECTION_BIAS {
            return Some(Margin::unfilled(None));
        }
        self.0.margin(node, (position, axis), output, Self::past(node))
    }

    fn computes_in_f32(&self) -> bool {
        true
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let bias = lowering.optional(Self::PROJECTION_BIAS)?;
        let mut part = |position| {
            let mut view = lowering.input(position)?;
            // Keys and values that have an axis for their heads have had their bias.
            if let (Some(bias), 3) = (&bias, view.rank()) {
                let own = self.bias_of(lowering, bias, position)?;
                view = heads::biased(lowering, &view, &Formula::input(0), &[own])?;
            }
            heads::split(lowering, &view, Some(self.0.heads))
        };
        let [queries, keys, values] = [part(0)?, part(1)?, part(2)?];
        let width = lowering.extents(0).part(2, self.0.heads);
        let stepped = Stepped { pair: self.0.pair, terms: &[], past: Self::past(&lowering.node()) };
        let [keys, values] = stepped.after_past(lowering, [keys, values])?;
        let (parts, cached) = ([queries, keys.clone(), values.clone()], stepped.cached(lowering)?);
        [self.0.attend(lowering, parts, (&stepped, &cached), width)?, keys, values]
            .into_iter()
            .enumerate()
            .try_for_each(|(position, view)| lowering.set_output(position, view))
    }
}
