//! Gated linear units.

use bevy_ecs::prelude::*;
use nervure_graph::{Lowering, Node, Operator, RowAxis, TensorType, Types};
use nervure_tensor::Result;

use crate::{Activation, Formula, FormulaRule, HasFormula, emit, rules};

/// The activation of its first input, times its second, which has the same shape.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(HasFormula = HasFormula::of::<Self>())]
pub struct Gated(pub Activation);

impl Gated {
    fn of_inputs(self) -> Formula {
        self.0.of(&Formula::input(0)) * Formula::input(1)
    }
}

impl Operator for Gated {
    fn name(&self) -> &str {
        if self.0.name() == "Gelu" { "GeGLU" } else { "SwiGLU" }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let dtype = rules::same_float(node.inputs())?;
        Ok(TensorType { dtype, dims: rules::fit_all(node, 1, &node.input(0)?.dims)? }.into())
    }

    fn row_axis(&self, _: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        Some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        emit::formula_of_inputs(lowering, &self.of_inputs())
    }
}

impl FormulaRule for Gated {
    fn formula(&self, node: &Node<'_>) -> Option<Formula> {
        rules::all_f32(node).then(|| self.of_inputs())
    }
}
