//! Labelled scores.

use bevy_ecs::prelude::*;
use nervure_graph::{Attributes, Lowering, Node, Operator, RowAxis, Types};
use nervure_tensor::{Result, Tensor};

use super::{lists, scores};

/// Passes a matrix of scores on, where ONNX would make a map for each row. The labels stay here.
#[derive(Component, Clone, Debug, PartialEq)]
pub struct ZipMap {
    /// The label of each column, as `i64` or text.
    pub labels: Tensor,
}

impl ZipMap {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self {
            labels: lists::required(attributes, &["classlabels_int64s", "classlabels_strings"])?,
        })
    }
}

impl Operator for ZipMap {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        scores::rows(node, lists::len(&self.labels).into())?;
        Ok(node.input(0)?.clone().into())
    }

    fn row_axis(&self, node: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        scores::row_axis(node, rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let input = lowering.input(0)?;
        lowering.set_output(0, input)
    }
}
