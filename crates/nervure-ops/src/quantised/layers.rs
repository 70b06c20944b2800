//! ONNX Runtime's quantised forms of whole layers. Each is its float layer on dequantised operands.

use std::any::Any;

use Operand::{Gates, Plain, Quantised};
use bevy_ecs::prelude::*;
use nervure_graph::{
    AnyOperator, Attributes, FusedOperatorFactory, Graph, Lowering, Node, OpId, Operator, Origin,
    TensorId, Types,
};
use nervure_kernels::pointwise::Binary;
use nervure_tensor::{DType, Result, bail, error};

use crate::attention::SelfAttention;
use crate::normalisation::EmbedLayerNormalization;
use crate::recurrent::Lstm;
use crate::{Arithmetic, Cast, Transpose};

/// A layer with quantised operands. [`Self::expand`] rewrites it as the float layer, and constant
/// folding then dequantises its weights once.
#[derive(Component, Clone, Debug, PartialEq)]
#[require(FusedOperatorFactory = FusedOperatorFactory(fused_operator))]
pub enum QuantisedLayer {
    /// Its states stay in `f32`, so rows stay independent.
    Lstm(Lstm),
    /// Its input is quantised too.
    Attention(SelfAttention),
    /// Its tables, its scale and its bias are quantised.
    Embedding(EmbedLayerNormalization),
}

/// Where an input of the float layer comes from.
#[derive(Clone, Copy)]
enum Operand {
    Plain(usize),
    /// The positions of the quantised values, the scale and the zero point.
    Quantised([usize; 3]),
    /// The same for weights of `[directions, K, columns]`, with a scale for each direction or
    /// column.
    Gates([usize; 3]),
}

impl QuantisedLayer {
    pub(super) fn lstm(attributes: &mut Attributes) -> Result<Self> {
        Lstm::new(attributes).map(Self::Lstm)
    }

    pub(super) fn attention(attributes: &mut Attributes) -> Result<Self> {
        SelfAttention::new(attributes).map(Self::Attention)
    }

    pub(super) fn embedding(attributes: &mut Attributes) -> Result<Self> {
        EmbedLayerNormalization::new(attributes).map(Self::Embedding)
    }

    /// Rewrites `op`, which is this layer, as the float one.
    pub fn expand(self, graph: &mut Graph, op: OpId) -> Result<()> {
        #[rustfmt::skip]
        let (layer, operands): (AnyOperator, &[Operand]) = match self {
            Self::Lstm(layer) => (graph.fused_operator(op, layer), &[
                Plain(0), Gates([1, 8, 9]), Gates([2, 10, 11]),
                Plain(3), Plain(4), Plain(5), Plain(6), Plain(7),
            ]),
            Self::Attention(layer) => (graph.fused_operator(op, layer), &[
                Quantised([0, 3, 6]), Quantised([1, 4, 7]), Plain(2), Plain(5), Plain(8),
            ]),
            Self::Embedding(layer) => (graph.fused_operator(op, layer), &[
                Plain(0), Plain(1), Quantised([2, 8, 13]), Quantised([3, 9, 14]), Quantised([4, 10, 15]),
                Quantised([5, 11, 16]), Quantised([6, 12, 17]), Plain(7),
            ]),
        };
        let mut expansion = Expansion { graph, op };
        let inputs = operands.iter().map(|&operand| expansion.operand(operand));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        graph.rewrite(op, layer, &inputs, &[]);
        Ok(())
    }
}

struct Expansion<'a> {
    graph: &'a mut Graph,
    op: OpId,
}

impl Expansion<'_> {
    fn operand(&mut self, operand: Operand) -> Result<Option<TensorId>> {
        let given = |position: usize| *self.graph.inputs(self.op).get(position)?;
        let positions = match operand {
            Plain(position) => return Ok(given(position)),
            Quantised(positions) | Gates(positions) => positions,
        };
        let [Some(mut quantised), scale, mut zero] = positions.map(given) else { return Ok(None) };
        let mut scale =
            scale.ok_or_else(|| error!(InvalidModel, "input {} is missing", positions[1]))?;
        let (is_transposed, reverse) = (matches!(operand, Gates(_)), Transpose { order: None });
        if is_transposed {
            // With the directions last, either form of scale broadcasts.
            quantised = self.add(Transpose { order: Some(vec![1, 2, 0]) }, &[quantised])?;
            scale = self.add(reverse.clone(), &[scale])?;
            zero = zero.map(|zero| self.add(reverse.clone(), &[zero])).transpose()?;
        }
        let mut centred = self.add(Cast { to: Some(DType::F32) }, &[quantised])?;
        if let Some(zero) = zero {
            let zero = self.add(Cast { to: Some(DType::F32) }, &[zero])?;
            centred = self.add(Arithmetic(Binary::Sub), &[centred, zero])?;
        }
        let real = self.add(Arithmetic(Binary::Mul), &[centred, scale])?;
        Ok(Some(if is_transposed { self.add(reverse, &[real])? } else { real }))
    }

    fn add(&mut self, operator: impl Into<AnyOperator>, inputs: &[TensorId]) -> Result<TensorId> {
        let (graph, inputs) = (&mut *self.graph, Vec::from_iter(inputs.iter().copied().map(Some)));
        let (subgraph, origin) = (graph.owner(self.op), graph.get::<Origin>(self.op).cloned());
        let output = graph.add_tensor(subgraph, None);
        let added = graph.add_operator(subgraph, operator, &inputs, &[Some(output)])?;
        graph.set(added, origin.unwrap_or_default());
        Ok(output)
    }
}

impl Operator for QuantisedLayer {
    fn name(&self) -> &str {
        match self {
            Self::Lstm(_) => "DynamicQuantizeLSTM",
            Self::Attention(_) => "QAttention",
            Self::Embedding(_) => "QEmbedLayerNormalization",
        }
    }

    fn infer(&self, _: &Node<'_>) -> Result<Types> {
        Ok(Types::default())
    }

    fn lower(&self, _: &mut Lowering<'_>) -> Result<()> {
        bail!(Unsupported, "it wasn't expanded")
    }
}

fn fused_operator(layer: &dyn Any) -> Option<AnyOperator> {
    AnyOperator::if_a::<Lstm>(layer)
        .or_else(|| AnyOperator::if_a::<SelfAttention>(layer))
        .or_else(|| AnyOperator::if_a::<EmbedLayerNormalization>(layer))
}
