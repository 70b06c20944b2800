//! Attention that has been recognised from its pieces.

use bevy_ecs::prelude::*;
use nervure_exec::{Size, SizeList};
use nervure_graph::{Lowering, Node, Operator, TensorType, Types, View};
use nervure_kernels::scores::Piece;
use nervure_tensor::{DType, Result};

use super::fused::{AttentionStep, Zeroed};
use super::terms;
use crate::{Formula, emit};

/// `softmax(pieces(queries × keys)) × values`, whose first three inputs are those `f32` matrices.
#[derive(Component, Clone, Debug, PartialEq)]
pub struct FusedAttention {
    /// Set if the keys and the values are given as they were before some steps that would copy them.
    pub source: Option<KeySource>,
    /// What turns the products into scores.
    pub pieces: Vec<Piece<Formula>>,
    /// What the pieces read.
    pub leaves: Vec<Leaf>,
    /// The queries that get no weights.
    pub zeroed: Zeroed,
    /// The shape of the result.
    pub shape: SizeList,
}

/// How the keys follow from a [`FusedAttention`]'s second input. That and the values have one matrix for each
/// matrix of the queries, in the same order, but their batch axes may have any shape.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct KeySource {
    /// Whether the last two axes are to be exchanged.
    pub is_transposed: bool,
    /// What the elements are to be multiplied by.
    pub factor: Option<f32>,
}

/// Drops the batch axis along which grouped heads repeat their matrices, if there is one. It also gives the
/// batch axes and the height of an operand that has `height` rows for each of the given matrices.
fn ungrouped(matrices: &View, height: &Size) -> (View, SizeList) {
    let (view, height) = match matrices.rank().checked_sub(3) {
        Some(axis) if matrices.open_strides()[axis] == 0 => {
            (matrices.indexed(axis, 0), height * &matrices.dims()[axis])
        }
        _ => (matrices.clone(), height.clone()),
    };
    let leading = view.dims()[..view.rank() - 2].iter().cloned().chain([height]).collect();
    (view, leading)
}

/// An input of the pieces.
#[derive(Clone, Debug, PartialEq)]
pub struct Leaf {
    /// Its elements.
    pub source: LeafSource,
    /// The shape that the scores have where it is read, which it broadcasts to.
    pub frame: SizeList,
}

/// Where a [`Leaf`]'s elements come from.
#[derive(Clone, Debug, PartialEq)]
pub enum LeafSource {
    /// The operator's input at this position.
    Input(usize),
    /// For each element of a matrix of this size, its column less its row, as an `i64`.
    Diagonals([Size; 2]),
    /// The `i64` 0.
    Zero,
}

impl Operator for FusedAttention {
    fn infer(&self, _: &Node<'_>) -> Result<Types> {
        Ok(TensorType::new(DType::F32, self.shape.clone()).into())
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (given, mut inputs) = (lowering.inputs()?, Vec::new());
        for Leaf { source, frame } in &self.leaves {
            let view = match source {
                LeafSource::Input(position) => given[*position].clone(),
                LeafSource::Diagonals([height, width]) => {
                    let list = terms::diagonals(lowering, [height, width])?;
                    terms::along_diagonals(&list, [height, width])
                }
                LeafSource::Zero => emit::filled(lowering, DType::I64, 0.0, &[])?,
            };
            inputs.push(view.broadcast(frame));
        }
        let [mut queries, mut keys, mut values] = [0, 1, 2].map(|position| given[position].clone());
        let mut shape = self.shape.clone();
        if let Some(KeySource { is_transposed, .. }) = self.source {
            if is_transposed {
                keys = keys.swapped(keys.rank() - 2, keys.rank() - 1);
            }
            let [height, k] = queries.dims().last_chunk().expect("it is a matrix").clone();
            let mut stacked;
            (keys, stacked) = ungrouped(&keys, &height);
            stacked.push(k);
            queries = lowering.reshape(&queries, &stacked)?;
            let [height, width] = self.shape.last_chunk().expect("it is a matrix");
            (values, shape) = ungrouped(&values, height);
            shape.push(width.clone());
        }
        let step = AttentionStep {
            matrices: [&queries, &keys, &values],
            key_factor: self.source.and_then(|source| source.factor),
            pieces: &self.pieces,
            inputs: &inputs,
            window: None,
            zeroed: self.zeroed,
        };
        let result = step.add(lowering, &shape)?;
        let result = lowering.reshape(&result, &self.shape)?;
        lowering.set_output(0, result)
    }
}
