//! Matrix products with their neighbours folded in.

use bevy_ecs::prelude::*;
use nervure_graph::{
    Attributes, ComputesInF32, Lowering, Node, Operator, RowAxis, Sizes, TensorType, Types,
};
use nervure_kernels::pointwise::Unary;
use nervure_tensor::{Result, bail, ensure};

use crate::elementwise::ActivationKind;
use crate::{Activation, Formula, Gemm, HasWeights, MatMul, Packing, PackingRule, emit, rules};

/// A [`Gemm`], then an activation.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(ComputesInF32, HasWeights = HasWeights::of::<Self>())]
pub struct FusedGemm {
    gemm: Gemm,
    activation: Activation,
}

impl FusedGemm {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        let name = attributes.require::<String>("activation")?;
        // The activation's own attributes, under a prefix.
        let mut own = Attributes::new();
        for parameter in ["alpha", "beta", "gamma"] {
            if let Some(value) = attributes.take::<f32>(&format!("activation_{parameter}"))? {
                own.insert(parameter, value);
            }
        }
        let activation = match name.as_str() {
            "Elu" => Activation::elu(&mut own)?,
            "HardSigmoid" => Activation::hard_sigmoid(&mut own)?,
            "LeakyRelu" => Activation::leaky_relu(&mut own)?,
            "ParametricSoftplus" => Activation::parametric_softplus(&mut own)?,
            "Relu" => Activation::from_unary(Unary::Relu),
            "ScaledTanh" => Activation::scaled_tanh(&mut own)?,
            "Selu" => Activation::selu(&mut own)?,
            "Sigmoid" => Activation::from_unary(Unary::Sigmoid),
            "Softplus" => Activation::from_unary(Unary::Softplus),
            "Softsign" => Activation(ActivationKind::Softsign),
            "Tanh" => Activation::from_unary(Unary::Tanh),
            "ThresholdedRelu" => Activation::thresholded_relu(&mut own)?,
            _ => bail!(Unsupported, "with `activation` = {name:?}"),
        };
        own.finish()?;
        Ok(Self { gemm: Gemm::new(attributes)?, activation })
    }
}

impl Operator for FusedGemm {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        rules::same_float(node.inputs())?;
        self.gemm.infer(node)
    }

    fn row_axis(
        &self,
        node: &Node<'_>,
        position: usize,
        rows: RowAxis,
        output: usize,
    ) -> Option<RowAxis> {
        self.gemm.row_axis(node, position, rows, output)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        self.gemm.lower_with(lowering, |sum| self.activation.of(&sum))
    }
}

impl PackingRule for FusedGemm {
    fn packing(&self, position: usize) -> Option<Packing> {
        self.gemm.packing(position)
    }
}

/// A scaled [`MatMul`] of operands whose axes are reordered first.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(ComputesInF32, HasWeights = HasWeights::of::<Self>())]
pub struct FusedMatMul {
    alpha: f32,
    /// For each operand, whether its last two axes are exchanged.
    transposed: [bool; 2],
    /// For each operand, whether its first axis moves to before its last, ahead of that.
    batch_transposed: [bool; 2],
}

impl FusedMatMul {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self {
            alpha: attributes.take_or("alpha", 1.0)?,
            transposed: [
                attributes.take_or("transA", false)?,
                attributes.take_or("transB", false)?,
            ],
            batch_transposed: [
                attributes.take_or("transBatchA", false)?,
                attributes.take_or("transBatchB", false)?,
            ],
        })
    }

    /// An operand's axis for each of those that the product sees.
    fn order(self, position: usize, rank: usize) -> Sizes {
        let mut order: Sizes = (0..rank).collect();
        if rank >= 2 {
            order[..rank - 1].rotate_left(self.batch_transposed[position].into());
            order[rank - 2..].rotate_left(self.transposed[position].into());
        }
        order
    }

    /// Where the product sees an axis of an operand.
    fn seen(self, node: &Node<'_>, position: usize, axis: usize) -> Option<usize> {
        self.order(position, node.optional(position)?.rank()).iter().position(|&own| own == axis)
    }

    fn operand(self, node: &Node<'_>, position: usize) -> Result<TensorType> {
        let ty = node.input(position)?;
        Ok(TensorType::new(
            ty.dtype,
            self.order(position, ty.rank()).iter().map(|&axis| ty.dims[axis].clone()),
        ))
    }
}

impl Operator for FusedMatMul {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let dims = MatMul::PLAIN.dims(&self.operand(node, 0)?, &self.operand(node, 1)?)?;
        Ok(TensorType { dtype: rules::same_float(node.inputs())?, dims }.into())
    }

    fn row_axis(
        &self,
        node: &Node<'_>,
        position: usize,
        rows: RowAxis,
        output: usize,
    ) -> Option<RowAxis> {
        let axis = self.seen(node, position, rows.axis)?;
        MatMul::PLAIN.row_axis(node, position, rows.at(axis), output)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (a, shape) = (lowering.input(0)?, lowering.output_dims(0)?);
        let a = a.permuted(&self.order(0, a.rank()));
        let product = match self.packing(1) {
            Some(weights) => MatMul { weights, activation: None }.multiply(lowering, &a, None)?,
            None => {
                let b = lowering.input(1)?;
                ensure!(
                    a.rank() > 2 && b.rank() > 2,
                    InvalidModel,
                    "`transBatchB` needs batches of matrices"
                );
                emit::matmul(lowering, &a, &b.permuted(&self.order(1, b.rank())))?
            }
        };
        let result = if self.alpha == 1.0 {
            product
        } else {
            emit::formula(lowering, &(Formula::input(0) * self.alpha), &[product], &shape)?
        };
        lowering.set_output(0, result)
    }
}

impl PackingRule for FusedMatMul {
    fn packing(&self, position: usize) -> Option<Packing> {
        let packing = if self.transposed[1] { Packing::Transposed } else { Packing::Plain };
        (position == 1 && !self.batch_transposed[1]).then_some(packing)
    }
}
