//! General matrix multiplication.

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
            weights: Packing::of_matrix(attributes.take_or("transB", false)?),
        })
    }

    /// The matmul of `A` and `B` alone.
    #[doc(hidden)]
    pub fn matmul(self) -> MatMul {
        MatMul { weights: self.weights, activation: None }
    }

    /// Lowers it, and applies an activation in the same step as the scaling.
    pub(crate) fn lower_with(
        self,
        lowering: &mut Lowering<'_>,
        activation: impl FnOnce(Formula) -> Formula,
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
        let result = emit::formula(lowering, &activation(formula), &inputs, inputs[0].dims())?;
        lowering.set_output(0, result)
    }

    /// The type of `A` after any transposition.
    fn operand(self, a: &TensorType) -> TensorType {
        let ((first, second), mut a) = (self.swap(a.rank()), a.clone());
        a.dims.swap(first, second);
        a
    }

    /// The position of an axis of `A`, which has `rank`, after any transposition.
    fn transposed_axis(self, rank: usize, axis: usize) -> usize {
        let (first, second) = self.swap(rank);
        if axis == first || axis == second { first + second - axis } else { axis }
    }

    /// The two axes of `A` that are exchanged. They are equal if `A` isn't transposed.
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

    fn row_axis(&self, node: &Node<'_>, input: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        let rank = node.optional(input)?.rank();
        let axis = self.transposed_axis(rank, rows.axis);
        match input {
            0 => (axis + 1 < rank).then_some(rows.at(axis)),
            1 => None,
            _ => rules::broadcast_rows(node, input, rows),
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
