//! The activations that a recurrent layer can name.

use nervure_graph::Attributes;
use nervure_kernels::Isa;
use nervure_kernels::pointwise::Unary;
use nervure_tensor::{Result, bail};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gate {
    Function(Unary),
    Affine { alpha: f32, beta: f32 },
    HardSigmoid { alpha: f32, beta: f32 },
    ScaledTanh { alpha: f32, beta: f32 },
    Softsign,
}

impl Gate {
    pub const SIGMOID: Self = Self::Function(Unary::Sigmoid);
    pub const TANH: Self = Self::Function(Unary::Tanh);

    /// The listed activations, if any are. Each takes the next of the parameters that it needs.
    pub fn listed(attributes: &mut Attributes) -> Result<Option<Vec<Self>>> {
        let mut alphas = attributes.take_or("activation_alpha", Vec::<f32>::new())?.into_iter();
        let mut betas = attributes.take_or("activation_beta", Vec::<f32>::new())?.into_iter();
        let mut alpha = |default| alphas.next().unwrap_or(default);
        let mut beta = |default| betas.next().unwrap_or(default);
        let gate = |name: &String| {
            Ok(match name.to_ascii_lowercase().as_str() {
                "affine" => Self::Affine { alpha: alpha(1.0), beta: beta(0.0) },
                "elu" => Self::Function(Unary::Elu { alpha: alpha(1.0) }),
                "hardsigmoid" => Self::HardSigmoid { alpha: alpha(0.2), beta: beta(0.5) },
                "leakyrelu" => Self::Function(Unary::LeakyRelu { alpha: alpha(0.01) }),
                "relu" => Self::Function(Unary::Relu),
                "scaledtanh" => Self::ScaledTanh { alpha: alpha(1.0), beta: beta(1.0) },
                "sigmoid" => Self::SIGMOID,
                "softplus" => Self::Function(Unary::Softplus),
                "softsign" => Self::Softsign,
                "tanh" => Self::TANH,
                "thresholdedrelu" => Self::Function(Unary::ThresholdedRelu { alpha: alpha(1.0) }),
                _ => bail!(Unsupported, "with the activation {name:?}"),
            })
        };
        let names = attributes.take::<Vec<String>>("activations")?;
        names
            .filter(|names| !names.is_empty())
            .map(|names| names.iter().map(gate).collect())
            .transpose()
    }

    pub fn apply(self, isa: Isa, values: &mut [f32]) {
        match self {
            Self::Function(function) => function.apply_in_place(isa, values),
            Self::Affine { alpha, beta } => values.iter_mut().for_each(|x| *x = alpha * *x + beta),
            Self::HardSigmoid { alpha, beta } => {
                values.iter_mut().for_each(|x| *x = (alpha * *x + beta).clamp(0.0, 1.0))
            }
            Self::ScaledTanh { alpha, beta } => {
                values.iter_mut().for_each(|x| *x *= beta);
                Unary::Tanh.apply_in_place(isa, values);
                values.iter_mut().for_each(|x| *x *= alpha);
            }
            Self::Softsign => values.iter_mut().for_each(|x| *x /= 1.0 + x.abs()),
        }
    }
}
