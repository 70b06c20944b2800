//! `Einsum`, lowered to a series of matmuls.

use bevy_ecs::prelude::*;
use nervure_exec::SizeList;
use nervure_graph::{
    Attributes, ComputesInF32, Lowering, Node, Operator, RowAxis, Sizes, TensorType, Types, View,
};
use nervure_kernels::reduce::Reduction;
use nervure_tensor::{Result, ensure};

use super::equation::{Equation, Label};
use crate::{emit, rules};

/// Past this many operands, planning would take quadratic time.
const MAX_INPUTS: usize = 64;

/// Contracts its inputs from left to right, as an equation such as `bij,bjk->bik` says.
#[derive(Component, Clone, Debug, PartialEq)]
#[require(ComputesInF32)]
pub struct Einsum {
    /// The equation.
    pub equation: String,
}

impl Einsum {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self { equation: attributes.require("equation")? })
    }
}

/// A view whose axes have different labels.
struct Term {
    view: View,
    labels: Vec<Label>,
}

impl Term {
    /// Takes the diagonal wherever a label repeats, and drops each axis that only broadcasts.
    fn new(
        lowering: &mut Lowering<'_>,
        mut view: View,
        mut labels: Vec<Label>,
        equation: &Equation,
    ) -> Result<Self> {
        for second in (0..labels.len()).rev() {
            let (label, side) = (labels[second], view.dims()[second].clone());
            let size = rules::known(equation.sizes[&label].size())?;
            if (side == 1 && size != 1) || side.equals(&size).decide() == Some(false) {
                view = view.indexed(second, 0);
                labels.remove(second);
            } else if let Some(first) = labels[..second].iter().position(|&other| other == label) {
                let mut order: Sizes = (0..labels.len()).filter(|&axis| axis != second).collect();
                order.insert(first + 1, second);
                let (mut shape, side) = (SizeList::from(view.dims()), side.pin());
                shape.remove(second);
                shape[first] = (side * side).into();
                let flattened = lowering.reshape(&view.permuted(&order), &shape)?;
                view = flattened.sliced(first, 0, side, side as isize + 1);
                labels.remove(second);
            } else {
                let mut shape = SizeList::from(view.dims());
                shape[second] = size;
                view = view.broadcast(&shape);
            }
        }
        Ok(Self { view, labels })
    }

    /// The view with its axes in the order of `labels`, which must include all of its labels.
    fn arranged(&self, labels: &[Label]) -> View {
        let axis = |label| self.labels.iter().position(|other| other == label);
        self.view.permuted(&labels.iter().filter_map(axis).collect::<Sizes>())
    }

    /// Sums over the axes that aren't needed.
    fn summed(
        mut self,
        lowering: &mut Lowering<'_>,
        is_needed: impl Fn(&Label) -> bool,
    ) -> Result<Self> {
        let axes: Vec<_> =
            (0..self.labels.len()).filter(|&axis| !is_needed(&self.labels[axis])).collect();
        if !axes.is_empty() {
            let sums = emit::reduction(lowering, Reduction::Sum, &self.view, &axes)?;
            self.view = axes.iter().rev().fold(sums, |view, &axis| view.indexed(axis, 0));
            self.labels.retain(is_needed);
        }
        Ok(self)
    }

    /// Multiplies two terms, and sums over the axes that aren't needed.
    fn contract(
        self,
        lowering: &mut Lowering<'_>,
        other: Self,
        is_needed: impl Fn(&Label) -> bool,
        equation: &Equation,
    ) -> Result<Self> {
        let a = self.summed(lowering, |label| is_needed(label) || other.labels.contains(label))?;
        let b = other.summed(lowering, |label| is_needed(label) || a.labels.contains(label))?;
        let (shared, rows): (Vec<Label>, Vec<_>) =
            a.labels.iter().partition(|label| b.labels.contains(label));
        let columns: Vec<_> =
            b.labels.iter().copied().filter(|label| !shared.contains(label)).collect();
        let (batch, contracted): (Vec<Label>, Vec<_>) =
            shared.iter().partition(|label| is_needed(label));

        let sizes = |labels: &[Label]| {
            labels.iter().filter_map(|label| equation.sizes[label].size()).collect::<SizeList>()
        };
        let mut matrices = |term: &Self, groups: [&[Label]; 3]| {
            let shape = SizeList::from_iter(groups.map(|group| sizes(group).iter().product()));
            lowering.reshape(&term.arranged(&groups.concat()), &shape)
        };
        let a = matrices(&a, [&batch, &rows, &contracted])?;
        let b = matrices(&b, [&batch, &contracted, &columns])?;
        let labels = [batch, rows, columns].concat();
        let (shape, product) = (sizes(&labels), emit::matmul(lowering, &a, &b)?);
        TensorType::new(product.dtype(), shape.clone()).check_limits()?;
        Ok(Self { view: lowering.reshape(&product, &shape)?, labels })
    }
}

impl Operator for Einsum {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let count = node.input_count();
        ensure!(count <= MAX_INPUTS, Limit, "it has {count} inputs, and the limit is {MAX_INPUTS}");
        let Equation { output, sizes, .. } = Equation::new(&self.equation, node)?;
        let dims = output.iter().map(|label| sizes[label].clone());
        Ok(TensorType::new(rules::same_dtype(node.inputs())?, dims).into())
    }

    fn row_axis(&self, node: &Node<'_>, input: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        let equation = Equation::new(&self.equation, node).ok()?;
        let label = equation.inputs[input][rows.axis];
        Some(rows.at(equation.output.iter().position(|&other| other == label)?))
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let equation = Equation::new(&self.equation, &lowering.node())?;
        let term = |lowering: &mut Lowering<'_>, position| {
            let view = lowering.input(position)?;
            Term::new(lowering, view, equation.inputs[position].clone(), &equation)
        };
        let mut result = term(lowering, 0)?;
        for position in 1..equation.inputs.len() {
            let later = &equation.inputs[position + 1..];
            let is_needed = |label: &Label| {
                later.iter().chain([&equation.output]).any(|labels| labels.contains(label))
            };
            let next = term(lowering, position)?;
            result = result.contract(lowering, next, is_needed, &equation)?;
        }
        let result = result.summed(lowering, |label| equation.output.contains(label))?;
        lowering.set_output(0, result.arranged(&equation.output))
    }
}
