//! An element-wise operator that is given as a formula.

use std::collections::BTreeSet;

use bevy_ecs::prelude::*;
use nervure_graph::{Lowering, Node, Operator, RowAxis, Types};
use nervure_tensor::{Result, bail};

use crate::{Formula, FormulaRule, HasFormula, emit, rules};

/// An operator that evaluates a [`Formula`] of its inputs, which broadcast and have one float type.
///
/// The compiler fuses chains of element-wise operators into these. It is also the simplest way to
/// define an operator: it is vectorised, fused with its neighbours and split over threads, and it
/// takes open sizes. `f16` and `bf16` are computed in `f32`, and `f64` by plain loops.
///
/// To define one, register an `OperatorType` whose function reads the attributes and returns
/// `Ok(Elementwise(formula))`. A formula that reads an input which the node lacks is refused.
#[derive(Component, Clone, Debug, PartialEq)]
#[component(immutable)]
#[require(HasFormula = HasFormula::of::<Self>())]
pub struct Elementwise(pub Formula);

impl Operator for Elementwise {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        if let Some(position) = self.0.inputs().find(|&position| !node.has_input(position)) {
            bail!(InvalidModel, "its formula reads input {position}, which is missing");
        }
        Ok(rules::broadcast_inputs(node, rules::same_float(node.inputs())?)?.into())
    }

    fn row_axis(&self, node: &Node<'_>, input: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        rules::broadcast_rows(node, input, rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        emit::formula_of_inputs(lowering, &self.0)
    }
}

impl FormulaRule for Elementwise {
    fn formula(&self, node: &Node<'_>) -> Option<Formula> {
        // Fusion drops an input that isn't read, though the shape of the result may depend on it.
        let given = (0..node.input_count()).filter(|&position| node.has_input(position));
        let reads_all = BTreeSet::from_iter(self.0.inputs()).into_iter().eq(given);
        (reads_all && rules::all_f32(node)).then(|| self.0.clone())
    }
}
