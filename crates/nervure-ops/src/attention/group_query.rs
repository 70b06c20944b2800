//! `GroupQueryAttention` of `com.microsoft`, which onnxruntime-genai's exports are made of.

use bevy_ecs::prelude::*;
use nervure_exec::Size;
use nervure_graph::{
    Attributes, ComputesInF32, Dim, Lowering, Node, Operator, Role, RowAxis, TensorType, Types,
    View,
};
use nervure_kernels::pointwise::Unary;
use nervure_tensor::{Result, ensure};

use super::cache::Placement;
use super::fused::{Window, Zeroed};
use super::heads;
use super::rotary::Angles;
use super::terms::{Scores, Term};
use crate::rules::fit;
use crate::{emit, rules};

const PAST_KEYS: usize = 3;
const PAST_VALUES: usize = 4;
/// For each row of the batch, its number of old and new tokens, less one.
const LAST_POSITIONS: usize = 5;
/// The largest such number of tokens.
const TOTAL: usize = 6;
const COSINES: usize = 7;
const SINES: usize = 8;
const POSITIONS: usize = 9;
const BIAS: usize = 10;

/// The inputs after the bias, none of which is supported.
const REFUSED: [&str; 6] =
    ["head_sink", "k_scale", "v_scale", "q_norm_weight", "k_norm_weight", "query_seqlens"];

/// Causal attention with a cache, in which neighbouring heads may share keys and values. Its first input
/// is the queries, or those with the keys and the values. Its further outputs are the cache.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(ComputesInF32)]
pub struct GroupQueryAttention {
    heads: usize,
    groups: usize,
    scale: Option<f32>,
    softcap: f32,
    /// The most keys that a query sees, counting its own.
    window: Option<usize>,
    rotates: bool,
    is_interleaved: bool,
}

impl GroupQueryAttention {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        attributes.only("causal", true)?;
        attributes.only("qk_output", 0i64)?;
        ensure!(
            !attributes.take_or("sliding_window_cache", false)?,
            Unsupported,
            "with a cache that drops old tokens, so export it with `windowed_kv_cache=false`"
        );
        ensure!(
            attributes.take("smooth_softmax")? != Some(1i64),
            Unsupported,
            "with `smooth_softmax`"
        );
        // These matter only beside inputs that are refused.
        for name in [
            "k_quant_type",
            "v_quant_type",
            "kv_cache_bit_width",
            "qk_norm_epsilon",
            "q_norm_epsilon",
            "k_norm_epsilon",
        ] {
            attributes.remove(name);
        }
        let mut count = |name| rules::bounded_size(name, attributes.require(name)?, 1);
        let (heads, groups) = (count("num_heads")?, count("kv_num_heads")?);
        ensure!(heads.is_multiple_of(groups), InvalidModel, "{heads} heads can't share {groups}");
        let window = match attributes.take_or("local_window_size", -1)? {
            -1 => None,
            size => Some(rules::bounded_size("local_window_size", size, 1)?),
        };
        Ok(Self {
            heads,
            groups,
            scale: attributes.take("scale")?.filter(|&scale| scale != 0.0),
            softcap: attributes.take_or("softcap", 0.0)?,
            window,
            rotates: attributes.take_or("do_rotary", false)?,
            is_interleaved: attributes.take_or("rotary_interleaved", false)?,
        })
    }

    /// The heads in the first input.
    fn first_heads(self, node: &Node<'_>) -> usize {
        self.heads + if node.has_input(1) { 0 } else { 2 * self.groups }
    }

    /// The queries, the keys and the values, as `[batch, heads, steps, width]`.
    fn parts(self, lowering: &mut Lowering<'_>, angles: Option<Angles>) -> Result<[View; 3]> {
        let (Self { heads, groups, .. }, node) = (self, lowering.node());
        let part = |lowering: &mut Lowering<'_>, position, heads| {
            lowering.input(position).and_then(|view| heads::split(lowering, &view, Some(heads)))
        };
        let rotated = |lowering: &mut Lowering<'_>, view: View| match &angles {
            Some(angles) => angles.rotate(lowering, &view),
            None => Ok(view),
        };
        let first = part(lowering, 0, self.first_heads(&node))?;
        if node.has_input(1) {
            let keys = part(lowering, 1, groups)?;
            return Ok([
                rotated(lowering, first)?,
                rotated(lowering, keys)?,
                part(lowering, 2, groups)?,
            ]);
        }
        let both = rotated(lowering, first.sliced(1, 0, heads + groups, 1))?;
        Ok([
            both.sliced(1, 0, heads, 1),
            both.sliced(1, heads, groups, 1),
            first.sliced(1, heads + groups, groups, 1),
        ])
    }
}

impl Operator for GroupQueryAttention {
    fn role(&self, position: usize) -> Role {
        if position == TOTAL { Role::Shape } else { Role::Data }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        for (position, name) in (BIAS + 1..).zip(REFUSED) {
            ensure!(!node.has_input(position), Unsupported, "with `{name}`");
        }
        ensure!(!node.has_output(3), Unsupported, "with an output of scores");
        for (first, what) in [(1, "keys and values"), (PAST_KEYS, "past keys and past values")] {
            ensure!(
                node.has_input(first) == node.has_input(first + 1),
                InvalidModel,
                "it needs both {what}"
            );
        }
        let dtype =
            rules::same_float_at(node, &[0, 1, 2, PAST_KEYS, PAST_VALUES, COSINES, SINES, BIAS])?;
        let [mut batch, mut steps, packed] = fit(node, 0, std::array::repeat(Dim::Unknown))?;
        let width = heads::width(&packed, self.first_heads(node))?;
        let (groups, all) =
            (Dim::Known(self.groups), |heads: usize| Dim::product([&width, &heads.into()]));
        for position in [1, 2] {
            [batch, steps, _] = fit(node, position, [batch, steps, all(self.groups)])?;
        }
        let cache = [batch, groups.clone(), Dim::Unknown, width.clone()];
        let [batch, _, cached, head_width] = fit(node, PAST_VALUES, fit(node, PAST_KEYS, cache)?)?;
        let batch = heads::agreed(
            "batch",
            &batch,
            &Dim::product(&rules::indices(node, LAST_POSITIONS)?.dims),
        )?;
        let total = rules::length(node, TOTAL)?;
        ensure!(
            rules::at_most(&steps, &total),
            InvalidModel,
            "it has {steps} new tokens, but {total} in all"
        );
        if self.rotates {
            node.input(COSINES).and(node.input(SINES))?;
            let [_, pairs] = fit(node, SINES, fit(node, COSINES, [Dim::Unknown, Dim::Unknown])?)?;
            ensure!(
                rules::at_most(&pairs.plus(&pairs), &head_width),
                InvalidModel,
                "{pairs} pairs don't fit a head of {head_width}"
            );
            if node.has_input(POSITIONS) {
                rules::broadcast_into(
                    &[batch.clone(), steps.clone()],
                    rules::indices(node, POSITIONS)?,
                )?;
            }
        }
        if let Some(bias) = node.optional(BIAS) {
            rules::broadcast_into(
                &[batch.clone(), self.heads.into(), steps.clone(), total.clone()],
                bias,
            )?;
        }
        // A cache may be longer than the tokens so far, and is then written over.
        let len = match node.has_input(PAST_KEYS) {
            true => cached
                .size()
                .map_or(Dim::Unknown, |cached| total.map(|total| total.at_least(cached))),
            false => heads::agreed("length", &steps, &total)?,
        };
        let cache = TensorType::new(dtype, [batch.clone(), groups, len, head_width]);
        Ok(Types::from_iter([
            TensorType::new(dtype, [batch, steps, all(self.heads)]),
            cache.clone(),
            cache,
        ]))
    }

    fn row_axis(&self, node: &Node<'_>, input: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        let has_batch = match input {
            POSITIONS => node.optional(input)?.rank() == 2,
            BIAS => node.optional(input)?.rank() == 4,
            _ => input <= LAST_POSITIONS,
        };
        (has_batch && rows.axis == 0).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (node, dims) = (lowering.node(), lowering.output_dims(0)?);
        rules::require_f32(node.input(0)?.dtype)?;
        let past = [lowering.optional(PAST_KEYS)?, lowering.optional(PAST_VALUES)?];
        let cached = past[0].as_ref().map_or(Size::ZERO, |past| past.dims()[2].clone());
        let total = rules::known(rules::length(&node, TOTAL)?.size())?;
        let last = lowering.input(LAST_POSITIONS)?;
        let placement =
            Placement::new(lowering, &last, [&dims[0], &dims[1]], cached, total.clone())?;
        let mut angles = None;
        if self.rotates {
            let tables = [lowering.input(COSINES)?, lowering.input(SINES)?];
            let positions = lowering.optional(POSITIONS)?.unwrap_or(placement.positions.clone());
            angles = Some(Angles { tables, positions, is_interleaved: self.is_interleaved });
        }
        let [queries, keys, values] = self.parts(lowering, angles)?;
        let keys = placement.cache(lowering, past[0].as_ref(), &keys)?;
        let values = placement.cache(lowering, past[1].as_ref(), &values)?;

        let mut formula = heads::scaling(self.scale, &queries);
        if self.softcap > 0.0 {
            formula = (formula / self.softcap).map(Unary::Tanh) * self.softcap;
        }
        let scores =
            Scores { formula, terms: Vec::from_iter(lowering.optional(BIAS)?.map(Term::Values)) };
        let window =
            Window { positions: &placement.positions, len: self.window.unwrap_or(usize::MAX) };
        let [used_keys, used_values] = [&keys, &values].map(|cache| cache.cut(2, 0, &total, 1));
        let result = scores.in_one_step(
            lowering,
            [&queries, &used_keys, &used_values],
            Zeroed::None,
            Some(window),
        )?;
        let result = heads::merge(lowering, &result)?;
        emit::set_outputs(lowering, &[result, keys, values])
    }
}
