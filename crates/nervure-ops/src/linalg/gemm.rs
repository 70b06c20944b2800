//! The general matrix product.

use bevy_ecs::prelude::*;
use nervure_graph::{
    Attributes, ComputesInF32, Lowering, Node, Operator, RowAxis, TensorType, Types,
};
use nervure_tensor::{Result, ensure};

use crate::{Formula, HasWeights, MatMul, Packing, PackingRule, emit, rules};

/// `alpha * A × B + beta * C`, where `B` is a matrix and the optional `C` broadcasts to the product.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[component(immutable)]
#[require(ComputesInF32, HasWeights = HasWeights::of::<Self>())]
pub struct Gemm {
    alpha: f32,
    beta: f32,
    transpose_a: bool,
    /// How `B` is read.
    weights: Packing,
}

impl Gemm {
    /// The factor of `A × B`.
    pub fn alpha(&self) -> f32 {
        self.alpha
    }

    /// The factor of `C`, which isn't read if this is 0.
    pub fn beta(&self) -> f32 {
        self.beta
    }

    /// Whether `A` is transposed first.
    pub fn transposes_a(&self) -> bool {
        self.transpose_a
    }

    /// Whether `B` is transposed first.
    pub fn transposes_b(&self) -> bool {
        self.weights == Packing::Transposed
    }

    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self {
            alpha: attributes.take_or("alpha", 1.0)?,
            beta: attributes.take_or("beta", 1.0)?,
            transpose_a: attributes.take_or("transA", false)?,
            weights: if attributes.take_or("transB", false)? {
                Packing::Transposed
            } else {
                Packing::Plain
            },
        })
    }

    /// The product of `A` and `B` alone.
    #[doc(hidden)]
    pub fn matmul(self) -> MatMul {
        MatMul { weights: self.weights, activation: None }
    }

    /// Lowers it, with a function of the sum in the same step.
    pub(crate) fn lower_with(
        self,
        lowering: &mut Lowering<'_>,
        finish: impl FnOnce(Formula) -> Formula,
    ) -> Result<()> {
        let a = lowering.input(0)?;
        let (first, second) = self.swap(a.rank());
        let mut inputs = vec![self.matmul().multiply(lowering, &a.swapped(first, second), None)?];
        let scaled = |position, by: f32| {
            if by == 1.0 { Formula::input(position) } else { Formula::input(position) * by }
        };
        let mut formula = scaled(0, self.alpha);
        if let Some(c) = lowering.optional(2)?.filter(|_| self.beta != 0.0) {
            inputs.push(c);
            formula = formula + scaled(1, self.beta);
        }
        let result = emit::formula(lowering, &finish(formula), &inputs, inputs[0].dims())?;
        lowering.set_output(0, result)
    }

    /// The type of `A` as the product sees it.
    fn operand(self, a: &TensorType) -> TensorType {
        let ((first, second), mut a) = (self.swap(a.rank()), a.clone());
        a.dims.swap(first, second);
        a
    }

    /// Where the product sees an axis of an `A` of `rank`.
    fn seen(self, rank: usize, axis: usize) -> usize {
        let (first, second) = self.swap(rank);
        if axis == first || axis == second { first + second - axis } else { axis }
    }

    /// The axes of an `A` of `rank` that are exchanged, which may be one and the same.
    fn swap(self, rank: usize) -> (usize, usize) {
        if self.transpose_a && rank >= 2 { (rank - 2, rank - 1) } else { (0, 0) }
    }
}

impl Operator for Gemm {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let (a, b) = (node.input(0)?, node.input(1)?);
        ensure!(a.rank() > 0 && b.rank() == 2, InvalidModel, "it can't multiply {a} by {b}");
        let dims = self.matmul().dims(&self.operand(a), b)?;
        let dims =
            node.optional(2).map_or(Ok(dims.clone()), |c| rules::broadcast_into(&dims, c))?;
        Ok(TensorType { dtype: rules::same_dtype(node.inputs())?, dims }.into())
    }

    fn row_axis(
        &self,
        node: &Node<'_>,
        position: usize,
        rows: RowAxis,
        _: usize,
    ) -> Option<RowAxis> {
        let rank = node.optional(position)?.rank();
        let axis = self.seen(rank, rows.axis);
        match position {
            0 => (axis + 1 < rank).then_some(rows.at(axis)),
            1 => None,
            _ => rules::broadcast_rows(node, position, rows),
        }
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        self.lower_with(lowering, |sum| sum)
    }
}

impl PackingRule for Gemm {
    fn packing(&self, position: usize) -> Option<Packing> {
        self.matmul().packing(position)
    }
}
