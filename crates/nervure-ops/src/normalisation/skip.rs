//! Layer normalisation with the sum before it.

use bevy_ecs::prelude::*;
use nervure_graph::{
    Attributes, ComputesInF32, Dim, Dims, Lowering, Node, Operator, RowAxis, TensorType, Types,
    View,
};
use nervure_kernels::reduce::Reduction;
use nervure_tensor::{DType, Result, ensure};

use super::statistics::{centred, rescaled};
use crate::indexing::look_up;
use crate::reduction::reduce::reduced_dims;
use crate::rules::fit;
use crate::{Formula, emit, rules};

fn sum(lowering: &mut Lowering<'_>, terms: &[View]) -> Result<View> {
    let formula =
        (1..terms.len()).fold(Formula::input(0), |sum, position| sum + Formula::input(position));
    emit::formula(lowering, &formula, terms, terms[0].dims())
}

/// Normalises the sum of its first two inputs and an optional bias over the last axis. Its further
/// outputs are the mean, the inverse of the standard deviation, and the sum.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(ComputesInF32)]
pub struct SkipLayerNormalization {
    /// Whether it subtracts the mean and takes a shift, unlike the simplified form.
    centres: bool,
    epsilon: f32,
}

impl SkipLayerNormalization {
    pub(crate) fn new(centres: bool, attributes: &mut Attributes) -> Result<Self> {
        Ok(Self { centres, epsilon: attributes.take_or("epsilon", 1e-12)? })
    }
}

impl Operator for SkipLayerNormalization {
    fn name(&self) -> &str {
        if self.centres { "SkipLayerNormalization" } else { "SkipSimplifiedLayerNormalization" }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let dims = rules::broadcast_to_first(node)?;
        let result = TensorType { dtype: rules::same_float(node.inputs())?, dims };
        let axes = [rules::axis(-1, result.rank())?];
        let statistic = TensorType::new(DType::F32, reduced_dims(&result, &axes, true));
        Ok(Types::from_iter([result.clone(), statistic.clone(), statistic, result]))
    }

    fn row_axis(&self, node: &Node<'_>, input: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        let rank = node.optional(0)?.rank();
        let axis = rows.axis + rank - node.optional(input)?.rank();
        (axis + 1 < rank).then_some(rows.at(axis))
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let mut terms = vec![lowering.input(0)?, lowering.input(1)?];
        terms.extend(lowering.optional(if self.centres { 4 } else { 3 })?);
        let (total, scale) = (sum(lowering, &terms)?, lowering.input(2)?);
        let axes = [total.rank() - 1];
        let ([deviations, mean], shift) = match self.centres {
            true => (centred(lowering, &total, &axes)?, lowering.optional(3)?),
            false => ([total.clone(), emit::filled(lowering, DType::F32, 0.0, &[])?], None),
        };
        let [result, inverse] =
            rescaled(lowering, &deviations, &axes, self.epsilon, Some(scale), shift)?;
        for (position, statistic) in [(1, mean.broadcast(inverse.dims())), (2, inverse)] {
            let statistic = emit::cast(lowering, &statistic, DType::F32)?;
            lowering.set_output(position, statistic)?;
        }
        lowering.set_output(0, result)?;
        lowering.set_output(3, total)
    }
}
const WORD_IDS: usize = 0;
const SEGMENT_IDS: usize = 1;
const WORDS: usize = 2;
const POSITIONS: usize = 3;
const SEGMENTS: usize = 4;
const SCALE: usize = 5;
const SHIFT: usize = 6;
const MASK: usize = 7;
const POSITION_IDS: usize = 8;

/// Normalises the sum of each token's word, position and segment embeddings. Its further outputs
/// are the number of unmasked tokens in each row, and the sum.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(ComputesInF32)]
pub struct EmbedLayerNormalization {
    epsilon: f32,
}

impl EmbedLayerNormalization {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        // It says only whether the second output is wanted.
        attributes.take::<i64>("mask_index_type")?;
        Ok(Self { epsilon: attributes.take_or("epsilon", 1e-12)? })
    }
}

impl Operator for EmbedLayerNormalization {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        [WORDS, POSITIONS, SCALE, SHIFT]
            .into_iter()
            .try_for_each(|position| node.input(position).map(drop))?;
        ensure!(
            node.has_input(SEGMENT_IDS) == node.has_input(SEGMENTS),
            InvalidModel,
            "it needs both segment ids and their embeddings"
        );
        let dtype = rules::same_float_at(node, &[WORDS, POSITIONS, SEGMENTS, SCALE, SHIFT])?;
        let (mut tokens, mut width) = ([Dim::Unknown, Dim::Unknown], Dim::Unknown);
        for position in
            [WORD_IDS, SEGMENT_IDS, MASK].into_iter().filter(|&position| node.has_input(position))
        {
            rules::indices(node, position)?;
            tokens = fit(node, position, tokens)?;
        }
        let mut dims = Dims::from(&tokens[..]);
        if node.has_input(POSITION_IDS) {
            dims = rules::broadcast_into(&dims, rules::indices(node, POSITION_IDS)?)?;
        }
        for position in [WORDS, POSITIONS, SEGMENTS] {
            [_, width] = fit(node, position, [Dim::Unknown, width])?;
        }
        dims.extend(fit(node, SHIFT, fit(node, SCALE, [width])?)?);
        let lengths = TensorType::new(DType::I32, [dims[0].clone()]);
        Ok(Types::from_iter([
            TensorType { dtype, dims: dims.clone() },
            lengths,
            TensorType { dtype, dims },
        ]))
    }

    fn row_axis(&self, node: &Node<'_>, input: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        let is_per_token = matches!(input, WORD_IDS | SEGMENT_IDS | MASK | POSITION_IDS);
        (is_per_token && rows.axis == 0 && node.optional(input)?.rank() == 2).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (words, mut terms) = (lowering.input(WORD_IDS)?, Vec::new());
        let positions = match lowering.optional(POSITION_IDS)? {
            Some(positions) => positions,
            None => emit::counting(lowering, &words.dims()[1])?,
        };
        let lengths = match lowering.optional(MASK)? {
            Some(mask) => {
                let mask = emit::cast(lowering, &mask, DType::I32)?;
                emit::reduction(lowering, Reduction::Sum, &mask, &[1])?.indexed(1, 0)
            }
            None => emit::filled(lowering, DType::I32, 0.0, &words.dims()[..1])?,
        };
        let segments = lowering.optional(SEGMENT_IDS)?.map(|ids| (SEGMENTS, ids));
        for (position, ids) in [(WORDS, words), (POSITIONS, positions)].into_iter().chain(segments)
        {
            let table = lowering.input(position)?;
            terms.push(look_up(lowering, &table, &ids)?);
        }
        let (total, scale, shift) =
            (sum(lowering, &terms)?, lowering.input(SCALE)?, lowering.optional(SHIFT)?);
        let [deviations, _] = centred(lowering, &total, &[2])?;
        let [result, _] = rescaled(lowering, &deviations, &[2], self.epsilon, Some(scale), shift)?;
        emit::set_outputs(lowering, &[result, lengths, total])
    }
}
