//! ONNX Runtime's forms of `Gemm` and `MatMul` that have their neighbours fused in.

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
        // The activation's attributes are given with the prefix `activation_`.
        let mut parameters = Attributes::new();
        for parameter in ["alpha", "beta", "gamma"] {
            if let Some(value) = attributes.take::<f32>(&format!("activation_{parameter}"))? {
                parameters.insert(parameter, value);
            }
        }
        let activation = match name.as_str() {
            "Elu" => Activation::elu(&mut parameters)?,
            "HardSigmoid" => Activation::hard_sigmoid(&mut parameters)?,
            "LeakyRelu" => Activation::leaky_relu(&mut parameters)?,
            "ParametricSoftplus" => Activation::parametric_softplus(&mut parameters)?,
            "Relu" => Activation::from_unary(Unary::Relu),
            "ScaledTanh" => Activation::scaled_tanh(&mut parameters)?,
            "Selu" => Activation::selu(&mut parameters)?,
            "Sigmoid" => Activation::from_unary(Unary::Sigmoid),
            "Softplus" => Activation::from_unary(Unary::Softplus),
            "Softsign" => Activation(ActivationKind::Softsign),
            "Tanh" => Activation::from_unary(Unary::Tanh),
            "ThresholdedRelu" => Activation::thresholded_relu(&mut parameters)?,
            _ => bail!(Unsupported, "with `activation` = {name:?}"),
        };
        parameters.finish()?;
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
    /// For each operand, whether its first axis is moved to just before its last. This is done
    /// first.
    batch_transposed: [bool; 2],
}

impl FusedMatMul {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        let alpha = attributes.take_or("alpha", 1.0)?;
        let mut flag = |name| attributes.take_or(name, false);
        let transposed = [flag("transA")?, flag("transB")?];
        Ok(Self {
            alpha,
            transposed,
            batch_transposed: [flag("transBatchA")?, flag("transBatchB")?],
        })
    }

    /// The permutation that is applied to an operand before the matmul.
    fn order(self, position: usize, rank: usize) -> Sizes {
        let mut order: Sizes = (0..rank).collect();
        if rank >= 2 {
            order[..rank - 1].rotate_left(self.batch_transposed[position].into());
            order[rank - 2..].rotate_left(self.transposed[position].into());
        }
        order
    }

    /// The position of an operand's axis after that permutation.
    fn reordered_axis(self, node: &Node<'_>, position: usize, axis: usize) -> Option<usize> {
        self.order(position, node.optional(position)?.rank())
            .iter()
            .position(|&other| other == axis)
    }

    fn operand(self, node: &Node<'_>, position: usize) -> Result<TensorType> {
        let ty = node.input(position)?;
        let order = self.order(position, ty.rank());
        Ok(TensorType::new(ty.dtype, order.iter().map(|&axis| ty.dims[axis].clone())))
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
        let axis = self.reordered_axis(node, position, rows.axis)?;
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
        let packing = Packing::of_matrix(self.transposed[1]);
        (position == 1 && !self.batch_transposed[1]).then_some(packing)
    }
}
