//! Element-wise operators fused into one.

use crate::Formula;
use crate::{FormulaRule, HasFormula};
use bevy_ecs::prelude::*;
use nervure_graph::{Lowering, Node, Operator, RowAxis, Types};
use nervure_tensor::{DType, Result};

use crate::{emit, rules};

/// A formula of its broadcast `f32` inputs, evaluated in one pass. Fusion makes it.
#[derive(Component, Clone, Debug, PartialEq)]
#[require(HasFormula = HasFormula::of::<Self>())]
pub struct Elementwise(pub Formula);

impl Operator for Elementwise {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        Ok(rules::broadcast_inputs(node, DType::F32)?.into())
    }

    fn row_axis(
        &self,
        node: &Node<'_>,
        position: usize,
        rows: RowAxis,
        _: usize,
    ) -> Option<RowAxis> {
        rules::broadcast_rows(node, position, rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        emit::formula_of_inputs(lowering, &self.0)
    }
}

impl FormulaRule for Elementwise {
    fn formula(&self, _: &Node<'_>) -> Option<Formula> {
        Some(self.0.clone())
    }
}
