//! Marking the largest element.

use bevy_ecs::prelude::*;
use nervure_exec::{Size, SizeList};
use nervure_graph::{Attributes, ComputesInF32, Lowering, Node, Operator, RowAxis, Types, View};
use nervure_tensor::Result;

use super::ArgExtreme;
use crate::elementwise::Compare;
use crate::{Softmax, emit};

/// Gives 1 for the first largest element along the axes that a [`Softmax`] would take, and 0 for
/// the others.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(ComputesInF32)]
pub struct Hardmax(Softmax);

impl Hardmax {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        Softmax::new(false, attributes).map(Self)
    }
}

impl Operator for Hardmax {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        self.0.infer(node)
    }

    fn row_axis(
        &self,
        node: &Node<'_>,
        position: usize,
        rows: RowAxis,
        output: usize,
    ) -> Option<RowAxis> {
        self.0.row_axis(node, position, rows, output)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        self.0.lower_as(lowering, marks)
    }
}

fn marks(lowering: &mut Lowering<'_>, input: &View, axes: &[usize]) -> Result<View> {
    let best = ArgExtreme::FIRST_LARGEST.emit(lowering, input, axes)?;
    let spanned: SizeList = (0..input.rank())
        .map(|axis| if axes.contains(&axis) { input.dims()[axis].clone() } else { Size::ONE })
        .collect();
    let positions = emit::counting(lowering, emit::terms(input, axes))?;
    let positions = lowering.reshape(&positions, &spanned)?;
    let marks = Compare::Equal.emit(lowering, [&best, &positions], input.dims())?;
    emit::cast(lowering, &marks, input.dtype())
}
