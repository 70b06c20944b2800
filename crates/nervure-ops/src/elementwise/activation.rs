//! Functions of one element.

use bevy_ecs::prelude::*;
use nervure_graph::{Attributes, Int, Lowering, Node, Operator, RowAxis, Types};
use nervure_kernels::pointwise::{Binary, Unary};
use nervure_tensor::Result;

use crate::{Formula, FormulaRule, HasFormula, HasShapeValues, ShapeValueRule, emit, rules};

/// A function that is applied to each element of one input, such as `Relu`, `Tanh`, `Gelu` or `Sqrt`.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[component(immutable)]
#[require(HasShapeValues = HasShapeValues::of::<Self>(), HasFormula = HasFormula::of::<Self>())]
pub struct Activation(pub(crate) ActivationKind);

/// A `Function` has a kernel. The others are composed from those that do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ActivationKind {
    Function(Unary),
    Affine { alpha: f32, beta: f32 },
    Celu { alpha: f32 },
    HardSigmoid { alpha: f32, beta: f32 },
    HardSwish,
    Mish,
    ParametricSoftplus { alpha: f32, beta: f32 },
    Scale { factor: f32 },
    ScaledTanh { alpha: f32, beta: f32 },
    Selu { alpha: f32, gamma: f32 },
    Softsign,
    Swish { alpha: f32 },
}

use ActivationKind as Kind;

impl Activation {
    /// The name of the ONNX operator that computes it, such as `LeakyRelu`.
    pub fn name(&self) -> &'static str {
        match self.0 {
            Kind::Function(function) => function_name(function),
            Kind::Affine { .. } => "Affine",
            Kind::Celu { .. } => "Celu",
            Kind::HardSigmoid { .. } => "HardSigmoid",
            Kind::HardSwish => "HardSwish",
            Kind::Mish => "Mish",
            Kind::ParametricSoftplus { .. } => "ParametricSoftplus",
            Kind::Scale { .. } => "Scale",
            Kind::ScaledTanh { .. } => "ScaledTanh",
            Kind::Selu { .. } => "Selu",
            Kind::Softsign => "Softsign",
            Kind::Swish { .. } => "Swish",
        }
    }

    /// The names and values of its numeric attributes, as ONNX names them.
    pub fn parameters(&self) -> Vec<(&'static str, f32)> {
        use Unary::{Above, Elu, LeakyRelu, Shrink, Silu, ThresholdedRelu};
        match self.0 {
            Kind::Function(Elu { alpha } | LeakyRelu { alpha } | ThresholdedRelu { alpha })
            | Kind::Celu { alpha }
            | Kind::Swish { alpha } => vec![("alpha", alpha)],
            Kind::Function(Silu) => vec![("alpha", 1.0)],
            Kind::Function(Shrink { limit, bias }) => vec![("lambd", limit), ("bias", bias)],
            Kind::Function(Above { threshold }) => vec![("threshold", threshold)],
            Kind::Affine { alpha, beta }
            | Kind::HardSigmoid { alpha, beta }
            | Kind::ParametricSoftplus { alpha, beta }
            | Kind::ScaledTanh { alpha, beta } => vec![("alpha", alpha), ("beta", beta)],
            Kind::Scale { factor } => vec![("scale", factor)],
            Kind::Selu { alpha, gamma } => vec![("alpha", alpha), ("gamma", gamma)],
            _ => Vec::new(),
        }
    }

    /// The function, if it is a single [`Unary`]. `Mish` and `Selu`, for example, aren't.
    pub fn as_unary(&self) -> Option<Unary> {
        if let Kind::Function(function) = self.0 { Some(function) } else { None }
    }

    #[doc(hidden)]
    pub fn from_unary(function: Unary) -> Self {
        Self(Kind::Function(function))
    }

    pub(crate) fn affine(attributes: &mut Attributes) -> Result<Self> {
        let alpha = attributes.take_or("alpha", 1.0)?;
        let beta = attributes.take_or("beta", 0.0)?;
        Ok(Self(Kind::Affine { alpha, beta }))
    }

    pub(crate) fn parametric_softplus(attributes: &mut Attributes) -> Result<Self> {
        let alpha = attributes.require("alpha")?;
        let beta = attributes.require("beta")?;
        Ok(Self(Kind::ParametricSoftplus { alpha, beta }))
    }

    pub(crate) fn scale(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self(Kind::Scale { factor: attributes.take_or("scale", 1.0)? }))
    }

    pub(crate) fn scaled_tanh(attributes: &mut Attributes) -> Result<Self> {
        let alpha = attributes.require("alpha")?;
        let beta = attributes.require("beta")?;
        Ok(Self(Kind::ScaledTanh { alpha, beta }))
    }

    pub(crate) fn celu(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self(Kind::Celu { alpha: attributes.take_or("alpha", 1.0)? }))
    }

    pub(crate) fn elu(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self::from_unary(Unary::Elu { alpha: attributes.take_or("alpha", 1.0)? }))
    }

    pub(crate) fn gelu(attributes: &mut Attributes) -> Result<Self> {
        let forms =
            [("none", Kind::Function(Unary::Gelu)), ("tanh", Kind::Function(Unary::GeluByTanh))];
        rules::take_choice(attributes, "approximate", &forms).map(Self)
    }

    pub(crate) fn quick_gelu(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self(Kind::Swish { alpha: attributes.take_or("alpha", 1.702)? }))
    }

    pub(crate) fn hard_sigmoid(attributes: &mut Attributes) -> Result<Self> {
        let alpha = attributes.take_or("alpha", 0.2)?;
        let beta = attributes.take_or("beta", 0.5)?;
        Ok(Self(Kind::HardSigmoid { alpha, beta }))
    }

    pub(crate) fn leaky_relu(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self::from_unary(Unary::LeakyRelu { alpha: attributes.take_or("alpha", 0.01)? }))
    }

    pub(crate) fn selu(attributes: &mut Attributes) -> Result<Self> {
        let alpha = attributes.take_or("alpha", 1.673_263_2)?;
        let gamma = attributes.take_or("gamma", 1.050_701)?;
        Ok(Self(Kind::Selu { alpha, gamma }))
    }

    pub(crate) fn shrink(attributes: &mut Attributes) -> Result<Self> {
        let limit = attributes.take_or("lambd", 0.5)?;
        let bias = attributes.take_or("bias", 0.0)?;
        Ok(Self::from_unary(Unary::Shrink { limit, bias }))
    }

    pub(crate) fn thresholded_relu(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self::from_unary(Unary::ThresholdedRelu { alpha: attributes.take_or("alpha", 1.0)? }))
    }

    pub(crate) fn swish(attributes: &mut Attributes) -> Result<Self> {
        let alpha = attributes.take_or("alpha", 1.0)?;
        Ok(Self(if alpha == 1.0 { Kind::Function(Unary::Silu) } else { Kind::Swish { alpha } }))
    }

    /// The activation of `x`, as a formula.
    pub(crate) fn of(self, x: &Formula) -> Formula {
        let unit = |x: Formula| x.zip(Binary::Min, 1.0).zip(Binary::Max, 0.0);
        match self.0 {
            Kind::Function(function) => x.map(function),
            Kind::Affine { alpha, beta } => x * alpha + beta,
            Kind::Celu { alpha } => {
                // Both are exp(x) - 1 here, but the first is faster.
                let curve = if alpha > 0.0 { Unary::Elu { alpha: 1.0 } } else { Unary::Expm1 };
                let negative = (x.zip(Binary::Min, 0.0) / alpha).map(curve);
                x.map(Unary::Relu) + negative * alpha
            }
            Kind::HardSigmoid { alpha, beta } => unit(x * alpha + beta),
            Kind::HardSwish => x * unit(x * (1.0 / 6.0) + 0.5),
            Kind::Mish => x * x.map(Unary::Softplus).map(Unary::Tanh),
            Kind::ParametricSoftplus { alpha, beta } => (x * beta).map(Unary::Softplus) * alpha,
            Kind::Scale { factor } => x * factor,
            Kind::ScaledTanh { alpha, beta } => (x * beta).map(Unary::Tanh) * alpha,
            Kind::Selu { alpha, gamma } => x.map(Unary::Elu { alpha }) * gamma,
            Kind::Softsign => x / (x.map(Unary::Abs) + 1.0),
            Kind::Swish { alpha } => x * (x * alpha).map(Unary::Sigmoid),
        }
    }
}

impl Operator for Activation {
    fn name(&self) -> &str {
        Self::name(self)
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        use Unary::{Above, Abs, Erf, Neg, Relu, Shrink, Sign};
        let input = node.input(0)?;
        let takes_integers = matches!(
            self.as_unary(),
            Some(Abs | Neg | Sign | Relu | Erf | Shrink { .. } | Above { .. })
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
        let function = self.as_unary()?;
        let of = |[x]: [&Int; 1]| {
            let x = x.exact().filter(|x| x.known() != Some(i64::MIN))?;
            rules::shape_value(node, if function == Unary::Neg { -x } else { x.at_least(&x * -1) })
        };
        match function {
            Unary::Floor | Unary::Ceil => rules::rounded(node, function == Unary::Ceil),
            Unary::Neg | Unary::Abs => rules::map_shape_values(node, of),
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
        Unary::Gelu | Unary::GeluByTanh => "Gelu",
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
