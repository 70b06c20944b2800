//! Sums of products in Einstein's notation, as a series of matrix products.

use bevy_ecs::prelude::*;
use nervure_graph::{
    Attributes, Dim, Extents, Lowering, Margin, Node, Operator, RowAxis, Sizes, TensorType, Types,
    View,
};
use nervure_kernels::reduce::Reduction;
use nervure_tensor::Shape;
use nervure_tensor::{Result, ensure};

use super::equation::Equation;
use super::equation::Label;
use crate::{emit, rules};

/// Past this many operands, planning would take quadratic time.
const MOST_INPUTS: usize = 64;

/// Contracts its inputs from left to right, as an equation such as `bij,bjk->bik` says.
#[derive(Component, Clone, Debug, PartialEq)]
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

/// The axes among some that have a margin, in any of the operator's inputs.
fn extents(lowering: &Lowering<'_>, equation: &Equation, labels: &[Label]) -> Extents {
    let length = |label: &Label| {
        let mut inputs = equation.inputs.iter().enumerate();
        inputs.find_map(|(position, own)| {
            lowering.extents(position).of(own.iter().position(|it| it == label)?)
        })
    };
    Extents(
        labels.iter().enumerate().filter_map(|(axis, own)| Some((axis, length(own)?))).collect(),
    )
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
            let (label, side) = (labels[second], view.shape()[second]);
            if equation.sizes[&label] != Dim::Known(side) {
                view = view.indexed(second, 0);
                labels.remove(second);
            } else if let Some(first) = labels[..second].iter().position(|&own| own == label) {
                let mut order: Sizes = (0..labels.len()).filter(|&axis| axis != second).collect();
                order.insert(first + 1, second);
                let mut shape = Sizes::from(view.shape());
                shape.remove(second);
                shape[first] = side * side;
                view = lowering.reshape(&view.permuted(&order), &shape)?.sliced(
                    first,
                    0,
                    side,
                    side as isize + 1,
                );
                labels.remove(second);
            }
        }
        Ok(Self { view, labels })
    }

    /// The view with its axes in the order of some labels, which are all of its own.
    fn arranged(&self, labels: &[Label]) -> View {
        let axis = |label| self.labels.iter().position(|own| own == label);
        self.view.permuted(&labels.iter().filter_map(axis).collect::<Sizes>())
    }

    /// Sums over the axes that aren't needed.
    fn summed(
        mut self,
        lowering: &mut Lowering<'_>,
        is_needed: impl Fn(&Label) -> bool,
        equation: &Equation,
    ) -> Result<Self> {
        let axes: Vec<_> =
            (0..self.labels.len()).filter(|&axis| !is_needed(&self.labels[axis])).collect();
        if !axes.is_empty() {
            let terms = (&self.view, &extents(lowering, equation, &self.labels));
            let sums = emit::reduction_within(lowering, Reduction::Sum, terms, &axes)?;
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
        let a = self.summed(
            lowering,
            |label| is_needed(label) || other.labels.contains(label),
            equation,
        )?;
        let b = other.summed(
            lowering,
            |label| is_needed(label) || a.labels.contains(label),
            equation,
        )?;
        let (shared, rows): (Vec<Label>, Vec<_>) =
            a.labels.iter().partition(|label| b.labels.contains(label));
        let columns: Vec<_> =
            b.labels.iter().copied().filter(|label| !shared.contains(label)).collect();
        let (batch, depth): (Vec<Label>, Vec<_>) =
            shared.iter().partition(|label| is_needed(label));

        let sizes = |labels: &[Label]| {
            labels.iter().map(|label| equation.sizes[label].least()).collect::<Sizes>()
        };
        let mut matrices = |term: &Self, groups: [&[Label]; 3]| {
            let labels = groups.concat();
            let summed =
                Vec::from_iter((0..labels.len()).filter(|&axis| depth.contains(&labels[axis])));
            let view = (&term.arranged(&labels), &extents(lowering, equation, &labels));
            let view = emit::closed_up(lowering, view, &summed, 0.0)?;
            lowering.reshape(&view, &groups.map(|group| sizes(group).iter().product()))
        };
        let (a, b) =
            (matrices(&a, [&batch, &rows, &depth])?, matrices(&b, [&batch, &depth, &columns])?);
        let labels = [batch, rows, columns].concat();
        let (shape, product) = (Shape::new(&sizes(&labels))?, emit::matmul(lowering, &a, &b)?);
        Ok(Self { view: lowering.reshape(&product, &shape)?, labels })
    }
}

impl Operator for Einsum {
    fn name(&self) -> &str {
        "Einsum"
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let count = node.input_count();
        ensure!(
            count <= MOST_INPUTS,
            Limit,
            "it has {count} inputs, and the limit is {MOST_INPUTS}"
        );
        let Equation { output, sizes, .. } = Equation::new(&self.equation, node)?;
        Ok(TensorType::new(
            rules::same_dtype(node.inputs())?,
            output.iter().map(|label| sizes[label].clone()),
        )
        .into())
    }

    fn row_axis(
        &self,
        node: &Node<'_>,
        position: usize,
        rows: RowAxis,
        _: usize,
    ) -> Option<RowAxis> {
        let equation = Equation::new(&self.equation, node).ok()?;
        let label = equation.inputs[position][rows.axis];
        Some(rows.at(equation.output.iter().position(|&own| own == label)?))
    }

    fn margin(&self, node: &Node<'_>, position: usize, axis: usize, _: usize) -> Option<Margin> {
        let Equation { inputs, output, .. } = Equation::new(&self.equation, node).ok()?;
        (!output.contains(&inputs[position][axis])).then(|| Margin::unfilled(None))
    }

    fn computes_in_f32(&self) -> bool {
        true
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
        let result = result.summed(lowering, |label| equation.output.contains(label), &equation)?;
        lowering.set_output(0, result.arranged(&equation.output))
    }
}
