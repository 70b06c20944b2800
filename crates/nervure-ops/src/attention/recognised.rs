//! Attention that has been recognised from its pieces.

use bevy_ecs::prelude::*;
use nervure_exec::{Size, SizeList};
use nervure_graph::{Lowering, Node, Operator, TensorType, Types};
use nervure_kernels::scores::Piece;
use nervure_tensor::{DType, Result};

use super::fused::{AttentionStep, Zeroed};
use super::terms;
use crate::{Formula, emit};

/// `softmax(pieces(queries × keys)) × values`, whose first three inputs are those `f32` matrices.
#[derive(Component, Clone, Debug, PartialEq)]
pub struct FusedAttention {
    /// What turns the products into scores.
    pub pieces: Vec<Piece<Formula>>,
    /// What the pieces read.
    pub leaves: Vec<Leaf>,
    /// The queries that get no weights.
    pub zeroed: Zeroed,
    /// The shape of the result.
    pub shape: SizeList,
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
        let (matrices, inputs) = ([&given[0], &given[1], &given[2]], &inputs);
        let step = AttentionStep { matrices, pieces: &self.pieces, inputs, zeroed: self.zeroed };
        let result = step.add(lowering, &self.shape)?;
        lowering.set_output(0, result)
    }
}
