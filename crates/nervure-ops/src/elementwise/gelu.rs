//! GELU with the bias of the layer before it.

use bevy_ecs::prelude::*;
use nervure_graph::{Lowering, Node, Operator, RowAxis, Types};
use nervure_kernels::pointwise::Unary;
use nervure_tensor::Result;

use crate::{Formula, FormulaRule, HasFormula, emit, rules};

/// The GELU of its first input plus its optional second.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(HasFormula = HasFormula::of::<Self>())]
pub struct BiasedGelu {
    /// Whether it uses the approximation by tanh.
    pub by_tanh: bool,
}

impl BiasedGelu {
    fn of_inputs(self, node: &Node<'_>) -> Formula {
        let x = Formula::input;
        let sum = if node.has_input(1) { x(0) + x(1) } else { x(0) };
        sum.map(if self.by_tanh { Unary::GeluByTanh } else { Unary::Gelu })
    }
}

impl Operator for BiasedGelu {
    fn name(&self) -> &str {
        if self.by_tanh { "FastGelu" } else { "BiasGelu" }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        Ok(rules::broadcast_inputs(node, rules::same_float(node.inputs())?)?.into())
    }

    fn row_axis(&self, node: &Node<'_>, input: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        rules::broadcast_rows(node, input, rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        emit::formula_of_inputs(lowering, &self.of_inputs(&lowering.node()))
    }
}

impl FormulaRule for BiasedGelu {
    fn formula(&self, node: &Node<'_>) -> Option<Formula> {
        rules::all_f32(node).then(|| self.of_inputs(node))
    }
}
