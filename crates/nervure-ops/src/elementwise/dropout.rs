//! Dropout, which does nothing in inference.

use bevy_ecs::prelude::*;
use nervure_graph::{Attributes, Lowering, Node, Operator, Role, RowAxis, TensorType, Types};
use nervure_tensor::{DType, Result, ensure};

use crate::{emit, rules};

const RATIO: usize = 1;
const TRAINING: usize = 2;

/// Passes its input on, with an optional mask that keeps everything. Training is refused, unless
/// the ratio is 0.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct Dropout {
    /// Whether the mask has the input's type, as it does before opset 10.
    has_typed_mask: bool,
}

impl Dropout {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        // Nothing is ever drawn.
        attributes.take::<i64>("seed")?;
        Ok(Self { has_typed_mask: attributes.take_or("legacy_typed_mask", false)? })
    }

    fn mask_type(self, input: DType) -> DType {
        if self.has_typed_mask { input } else { DType::Bool }
    }

    fn keeps_all(node: &Node<'_>) -> bool {
        let is_zero = |position| rules::number(node, position).is_ok_and(|x| x == Some(0.0));
        !node.has_input(TRAINING) || is_zero(TRAINING) || is_zero(RATIO)
    }
}

impl Operator for Dropout {
    fn role(&self, position: usize) -> Role {
        if position > 0 { Role::Shape } else { Role::Data }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let input = node.input(0)?;
        Ok(Types::from_iter([
            input.clone(),
            TensorType { dtype: self.mask_type(input.dtype), ..input.clone() },
        ]))
    }

    fn row_axis(&self, _: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        Some(rows)
    }

    fn is_identity(&self, node: &Node<'_>) -> bool {
        Self::keeps_all(node)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        ensure!(
            Self::keeps_all(&lowering.node()),
            Unsupported,
            "its training mode isn't supported"
        );
        let input = lowering.input(0)?;
        let mask = emit::filled(lowering, self.mask_type(input.dtype()), 1.0, input.dims())?;
        lowering.set_output(0, input)?;
        lowering.set_output(1, mask)
    }
}
