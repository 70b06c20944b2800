//! Functions of one element.

use crate::{FormulaRule, HasFormula};
use crate::{HasShapeValues, ShapeValueRule};
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use crate::Formula;
use bevy_ecs::prelude::*;
use nervure_graph::{Attributes, Int, Lowering, Node, Operator, RowAxis, Types};
use nervure_kernels::pointwise::{Binary, Unary};
use nervure_tensor::{Result, bail};

use crate::{emit, rules};

/// A function applied to each element.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(HasShapeValues = HasShapeValues::of::<Self>(), HasFormula = HasFormula::of::<Self>())]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Activation {
    /// One that has a kernel. The others are composed from those.
    Function(Unary),
    Affine {
        alpha: f32,
        beta: f32,
    },
    Celu {
        alpha: f32,
    },
    GeluByTanh,
    HardSigmoid {
        alpha: f32,
        beta: f32,
    },
    HardSwish,
    Mish,
    ParametricSoftplus {
        alpha: f32,
        beta: f32,
    },
    Scale {
        factor: f32,
    },
    ScaledTanh {
        alpha: f32,
        beta: f32,
    },
    Selu {
        alpha: f32,
        gamma: f32,
    },
    Softsign,
    Swish {
        alpha: f32,
    },
}

impl Activation {
    pub(crate) fn affine(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self::Affine {
            alpha: attributes.take_or("alpha", 1.0)?,
            beta: attributes.take_or("beta", 0.0)?,
        })
    }

    pub(crate) fn parametric_softplus(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self::ParametricSoftplus {
            alpha: attributes.require("alpha")?,
            beta: attributes.require("beta")?,
        })
    }

    pub(crate) fn scale(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self::Scale { factor: attributes.take_or("scale", 1.0)? })
    }

    pub(crate) fn scaled_tanh(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self::ScaledTanh {
            alpha: attributes.require("alpha")?,
            beta: attributes.require("beta")?,
        })
    }

    pub(crate) fn celu(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self::Celu { alpha: attributes.take_or("alpha", 1.0)? })
    }

    pub(crate) fn elu(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self::Function(Unary::Elu { alpha: attributes.take_or("alpha", 1.0)? }))
    }

    pub(crate) fn gelu(attributes: &mut Attributes) -> Result<Self> {
        match attributes.take::<String>("approximate")?.as_deref() {
            None | Some("none") => Ok(Self::Function(Unary::Gelu)),
            Some("tanh") => Ok(Self::GeluByTanh),
            Some(other) => bail!(Unsupported, "with `approximate` = {other:?}"),
        }
    }

    pub(crate) fn hard_sigmoid(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self::HardSigmoid {
            alpha: attributes.take_or("alpha", 0.2)?,
            beta: attributes.take_or("beta", 0.5)?,
        })
    }

    pub(crate) fn leaky_relu(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self::Function(Unary::LeakyRelu { alpha: attributes.take_or("alpha", 0.01)? }))
    }

    pub(crate) fn selu(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self::Selu {
            alpha: attributes.take_or("alpha", 1.673_263_2)?,
            gamma: attributes.take_or("gamma", 1.050_701)?,
        })
    }

    pub(crate) fn shrink(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self::Function(Unary::Shrink {
            limit: attributes.take_or("lambd", 0.5)?,
            bias: attributes.take_or("bias", 0.0)?,
        }))
    }

    pub(crate) fn thresholded_relu(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self::Function(Unary::ThresholdedRelu { alpha: attributes.take_or("alpha", 1.0)? }))
    }

    pub(crate) fn swish(attributes: &mut Attributes) -> Result<Self> {
        let alpha = attributes.take_or("alpha", 1.0)?;
        Ok(if alpha == 1.0 { Self::Function(Unary::Silu) } else { Self::Swish { alpha } })
    }

    pub(crate) fn of(self, x: &Formula) -> Formula {
        let unit = |x: Formula| x.zip(Binary::Min, 1.0).zip(Binary::Max, 0.0);
        match self {
            Self::Function(function) => x.map(function),
            Self::Affine { alpha, beta } => x * alpha + beta,
            Self::Celu { alpha } => {
                // Both are exp(x) - 1 here, but only the first has a vector kernel.
                let curve = if alpha > 0.0 { Unary::Elu { alpha: 1.0 } } else { Unary::Expm1 };
                let negative = (x.zip(Binary::Min, 0.0) / alpha).map(curve);
                x.map(Unary::Relu) + negative * alpha
            }
            Self::GeluByTanh => {
                let cubic = (x * x * 0.044_715 + 1.0) * x * (FRAC_2_SQRT_PI * FRAC_1_SQRT_2);
                // (tanh(c) + 1) / 2, in a form that doesn't cancel when c is negative.
                x * (cubic * 2.0).map(Unary::Sigmoid)
            }
            Self::HardSigmoid { alpha, beta } => unit(x * alpha + beta),
            Self::HardSwish => x * unit(x * (1.0 / 6.0) + 0.5),
            Self::Mish => x * x.map(Unary::Softplus).map(Unary::Tanh),
            Self::ParametricSoftplus { alpha, beta } => (x * beta).map(Unary::Softplus) * alpha,
            Self::Scale { factor } => x * factor,
            Self::ScaledTanh { alpha, beta } => (x * beta).map(Unary::Tanh) * alpha,
            Self::Selu { alpha, gamma } => x.map(Unary::Elu { alpha }) * gamma,
            Self::Softsign => x / (x.map(Unary::Abs) + 1.0),
            Self::Swish { alpha } => x * (x * alpha).map(Unary::Sigmoid),
        }
    }
}

impl Operator for Activation {
    fn name(&self) -> &str {
        match self {
            Self::Function(function) => function_name(*function),
            Self::Affine { .. } => "Affine",
            Self::Celu { .. } => "Celu",
            Self::GeluByTanh => "Gelu",
            Self::HardSigmoid { .. } => "HardSigmoid",
            Self::HardSwish => "HardSwish",
            Self::Mish => "Mish",
            Self::ParametricSoftplus { .. } => "ParametricSoftplus",
            Self::Scale { .. } => "Scale",
            Self::ScaledTanh { .. } => "ScaledTanh",
            Self::Selu { .. } => "Selu",
            Self::Softsign => "Softsign",
            Self::Swish { .. } => "Swish",
        }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        use Unary::{Above, Abs, Erf, Neg, Relu, Shrink, Sign};
        let input = node.input(0)?;
        let takes_integers = matches!(
            self,
            Self::Function(Abs | Neg | Sign | Relu | Erf | Shrink { .. } | Above { .. })
        );
        if !(takes_integers && input.dtype.is_integer()) {
            rules::same_float([input])?;
        }
        Ok(input.clone().into())
    }

    fn row_axis(&self, _: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        Some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        emit::formula_of_inputs(lowering, &self.of(&Formula::input(0)))
    }
}

impl ShapeValueRule for Activation {
    fn shape_values(&self, node: &Node<'_>) -> Option<Vec<Int>> {
        let &Self::Function(function) = self else { return None };
        let of = |[x]: [&Int; 1]| {
            let x = x.exact().filter(|x| x.known() != Some(i64::MIN))?;
            rules::followed(node, if function == Unary::Neg { -x } else { x.at_least(&x * -1) })
        };
        match function {
            Unary::Floor | Unary::Ceil => rules::rounded(node, function == Unary::Ceil),
            Unary::Neg | Unary::Abs => rules::follow_each(node, of),
            _ => None,
        }
    }
}

impl FormulaRule for Activation {
    fn formula(&self, node: &Node<'_>) -> Option<Formula> {
        rules::all_f32(node).then(|| self.of(&Formula::input(0)))
    }
}

fn function_name(function: Unary) -> &'static str {
    match function {
        Unary::Abs => "Abs",
        Unary::Ceil => "Ceil",
        Unary::Cos => "Cos",
        Unary::Elu { .. } => "Elu",
        Unary::Erf => "Erf",
        Unary::Exp => "Exp",
        Unary::Floor => "Floor",
        Unary::Gelu => "Gelu",
        Unary::LeakyRelu { .. } => "LeakyRelu",
        Unary::Log => "Log",
        Unary::Neg => "Neg",
        Unary::Reciprocal => "Reciprocal",
        Unary::Relu => "Relu",
        Unary::Round => "Round",
        Unary::Sigmoid => "Sigmoid",
        Unary::Sign => "Sign",
        Unary::Silu => "Swish",
        Unary::Sin => "Sin",
        Unary::Softplus => "Softplus",
        Unary::Sqrt => "Sqrt",
        Unary::Tanh => "Tanh",
        Unary::ThresholdedRelu { .. } => "ThresholdedRelu",
        Unary::Shrink { .. } => "Shrink",
        Unary::Above { .. } => "Binarizer",
        Unary::Expm1 => "Expm1",
        Unary::Log1p => "Log1p",
        Unary::Tan => "Tan",
        Unary::Asin => "Asin",
        Unary::Acos => "Acos",
        Unary::Atan => "Atan",
        Unary::Sinh => "Sinh",
        Unary::Cosh => "Cosh",
        Unary::Asinh => "Asinh",
        Unary::Acosh => "Acosh",
        Unary::Atanh => "Atanh",
    }
}
