//! Matrix multiplication over broadcast batches.

use bevy_ecs::prelude::*;
use nervure_exec::sizes;
use nervure_graph::{
    ComputesInF32, Dims, Lowering, Node, Operator, RowAxis, TensorType, Types, View,
};
use nervure_kernels::pointwise::Unary;
use nervure_tensor::{DType, Result, ensure};

use crate::emit::Weights;
use crate::{Formula, HasWeights, Packing, PackingRule, emit, rules};

/// NumPy's `matmul`. Fusion may give it a third input, a bias for each column, and an activation.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[component(immutable)]
#[require(ComputesInF32, HasWeights = HasWeights::of::<Self>())]
pub struct MatMul {
    /// How the second input's last two axes are read.
    #[doc(hidden)]
    pub weights: Packing,
    #[doc(hidden)]
    pub activation: Option<Unary>,
}

impl MatMul {
    /// A matmul with nothing fused into it.
    #[doc(hidden)]
    pub const PLAIN: Self = Self { weights: Packing::Plain, activation: None };

    /// Whether the second input's last two axes are exchanged first, as when it was made from a
    /// `Gemm`.
    pub fn transposes_b(&self) -> bool {
        self.weights == Packing::Transposed
    }

    /// The activation that has been fused into it, if any. It is applied last.
    pub fn activation(&self) -> Option<Unary> {
        self.activation
    }

    /// The shape of `a × b`.
    pub(crate) fn dims(self, a: &TensorType, b: &TensorType) -> Result<Dims> {
        ensure!(a.rank() > 0 && b.rank() > 0, InvalidModel, "it can't multiply {a} by {b}");
        let (a_batch, a_matrix) = a.dims.split_at(a.rank().saturating_sub(2));
        let (b_batch, b_matrix) = b.dims.split_at(b.rank().saturating_sub(2));
        let (a_k, rows) = a_matrix.split_last().expect("it has an axis");
        let (b_k, columns) = match self.weights {
            Packing::Transposed => b_matrix.split_last(),
            _ => b_matrix.split_first(),
        }
        .expect("it has an axis");
        ensure!(
            a_k.merge(b_k).is_some(),
            InvalidModel,
            "it can't multiply {a} by {b}: {a_k} isn't {b_k}"
        );
        let mut dims = rules::broadcast([a_batch, b_batch])?;
        dims.extend(rows.iter().chain(columns).cloned());
        Ok(dims)
    }

    /// The product of `a` with the second input, in the shape of the output.
    pub(crate) fn multiply(
        self,
        lowering: &mut Lowering<'_>,
        a: &View,
        bias: Option<&View>,
    ) -> Result<View> {
        if a.dtype() != DType::F32 {
            return self.multiply_plainly(lowering, a);
        }
        let weights = if lowering.node().input(1)?.rank() == 1 {
            let vector = lowering.input(1)?;
            let column = lowering.reshape(&vector, &sizes![vector.count(), 1])?;
            Weights::of_view(lowering, &column)?
        } else {
            Weights::of_input(lowering, 1, self.weights)?
        };
        let a = if a.rank() == 1 { emit::unsqueezed(a, 0) } else { a.clone() };
        let product = emit::gemm(lowering, &a, &weights, bias, self.activation)?;
        lowering.reshape(&product, &lowering.output_dims(0)?)
    }

    /// The same for a type that has no vector kernel, and so never a fused bias.
    fn multiply_plainly(self, lowering: &mut Lowering<'_>, a: &View) -> Result<View> {
        let b = match lowering.input(1)? {
            b if b.rank() == 1 => emit::unsqueezed(&b, 1),
            b if self.weights == Packing::Transposed => b.swapped(b.rank() - 2, b.rank() - 1),
            b => b,
        };
        let a = if a.rank() == 1 { emit::unsqueezed(a, 0) } else { a.clone() };
        let (product, shape) = (emit::matmul(lowering, &a, &b)?, lowering.output_dims(0)?);
        let (product, x) = (lowering.reshape(&product, &shape)?, Formula::input(0));
        let activation = self.activation.map_or(x.clone(), |function| x.map(function));
        emit::map(lowering, &activation, &product)
    }
}

impl Operator for MatMul {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let dims = self.dims(node.input(0)?, node.input(1)?)?;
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
        let other = node.optional(1usize.checked_sub(position)?)?.rank();
        // Rows may lie on any axis of the first input but K, or on a batch axis of the second.
        (rows.axis + 1 + position < rank).then_some(())?;
        if other == 1 { Some(rows) } else { rules::broadcast_rows(node, position, rows) }
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (a, bias) = (lowering.input(0)?, lowering.optional(2)?);
        let result = self.multiply(lowering, &a, bias.as_ref())?;
        lowering.set_output(0, result)
    }
}

impl PackingRule for MatMul {
    fn packing(&self, position: usize) -> Option<Packing> {
        (position == 1).then_some(self.weights)
    }
}
