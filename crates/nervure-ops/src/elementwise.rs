//! Operators that compute each element of the result from the same element of their inputs.
//!
//! Those that have a [`Formula`](crate::Formula) are fused with their neighbours into one step.

mod activation;
mod arithmetic;
mod bitwise;
mod cast;
mod classify;
mod clip;
mod compare;
mod dropout;
mod expression;
mod gated;
mod gelu;
mod mean;
mod modulo;
mod select;

pub use activation::Activation;
pub(crate) use activation::ActivationKind;
pub use arithmetic::Arithmetic;
pub use cast::Cast;
pub use classify::Classify;
pub use clip::Clip;
pub use compare::{Compare, Not};
pub use expression::Elementwise;
pub use select::Where;

use nervure_graph::{Arity, Attributes};
use nervure_kernels::pointwise::{Binary, Unary};
use nervure_tensor::Result;

use self::bitwise::{Bitwise, BitwiseNot};
use self::dropout::Dropout;
use self::gated::Gated;
use self::gelu::BiasedGelu;
use self::mean::Mean;
use self::modulo::Mod;
use crate::catalogue::{ONE, THREE, TWO, catalogue, plain};

catalogue! {
    "Abs": ONE, function(Unary::Abs);
    "Acos": ONE, function(Unary::Acos);
    "Acosh": ONE, function(Unary::Acosh);
    "Add": TWO, plain(Arithmetic(Binary::Add));
    "Affine": ONE, Activation::affine;
    "And": TWO, plain(Compare::And);
    "Asin": ONE, function(Unary::Asin);
    "Asinh": ONE, function(Unary::Asinh);
    "Atan": ONE, function(Unary::Atan);
    "Atanh": ONE, function(Unary::Atanh);
    "BitShift": TWO, Bitwise::shift;
    "BitwiseAnd": TWO, plain(Bitwise::And);
    "BitwiseNot": ONE, plain(BitwiseNot);
    "BitwiseOr": TWO, plain(Bitwise::Or);
    "BitwiseXor": TWO, plain(Bitwise::Xor);
    "Cast": ONE, Cast::new;
    "CastLike": TWO, Cast::like;
    "Ceil": ONE, function(Unary::Ceil);
    "Celu": ONE, Activation::celu;
    "Clip": ONE.optional(2), plain(Clip);
    "Cos": ONE, function(Unary::Cos);
    "Cosh": ONE, function(Unary::Cosh);
    "Div": TWO, plain(Arithmetic(Binary::Div));
    "Dropout": ONE.optional(2).outputs(2), Dropout::new;
    "Elu": ONE, Activation::elu;
    "Equal": TWO, plain(Compare::Equal);
    "Erf": ONE, function(Unary::Erf);
    "Exp": ONE, function(Unary::Exp);
    "Expm1": ONE, function(Unary::Expm1);
    "Floor": ONE, function(Unary::Floor);
    "GeGLU": TWO, |attributes| Activation::gelu(attributes).map(Gated);
    "Gelu": ONE, Activation::gelu;
    "Greater": TWO, plain(Compare::Greater);
    "GreaterOrEqual": TWO, plain(Compare::GreaterOrEqual);
    "HardSigmoid": ONE, Activation::hard_sigmoid;
    "HardSwish": ONE, plain(Activation(ActivationKind::HardSwish));
    "IsInf": ONE, Classify::infinite;
    "IsNaN": ONE, plain(Classify::Nan);
    "LeakyRelu": ONE, Activation::leaky_relu;
    "Less": TWO, plain(Compare::Less);
    "LessOrEqual": TWO, plain(Compare::LessOrEqual);
    "Log": ONE, function(Unary::Log);
    "Log1p": ONE, function(Unary::Log1p);
    "Max": Arity::VARIADIC, plain(Arithmetic(Binary::Max));
    "Mean": Arity::VARIADIC, plain(Mean);
    "Min": Arity::VARIADIC, plain(Arithmetic(Binary::Min));
    "Mish": ONE, plain(Activation(ActivationKind::Mish));
    "Mod": TWO, Mod::new;
    "Mul": TWO, plain(Arithmetic(Binary::Mul));
    "Neg": ONE, function(Unary::Neg);
    "Not": ONE, plain(Not);
    "Or": TWO, plain(Compare::Or);
    "PRelu": TWO, plain(Arithmetic(Binary::PRelu));
    "ParametricSoftplus": ONE, Activation::parametric_softplus;
    "Pow": TWO, plain(Arithmetic(Binary::Pow));
    "Reciprocal": ONE, function(Unary::Reciprocal);
    "Relu": ONE, function(Unary::Relu);
    "Round": ONE, function(Unary::Round);
    "Scale": ONE, Activation::scale;
    "ScaledTanh": ONE, Activation::scaled_tanh;
    "Selu": ONE, Activation::selu;
    "Shrink": ONE, Activation::shrink;
    "Sigmoid": ONE, function(Unary::Sigmoid);
    "Sign": ONE, function(Unary::Sign);
    "Sin": ONE, function(Unary::Sin);
    "Sinh": ONE, function(Unary::Sinh);
    "Softplus": ONE, function(Unary::Softplus);
    "Softsign": ONE, plain(Activation(ActivationKind::Softsign));
    "Sqrt": ONE, function(Unary::Sqrt);
    "Sub": TWO, plain(Arithmetic(Binary::Sub));
    "Sum": Arity::VARIADIC, plain(Arithmetic(Binary::Add));
    "SwiGLU": TWO, |attributes| Activation::swish(attributes).map(Gated);
    "Swish": ONE, Activation::swish;
    "Tan": ONE, function(Unary::Tan);
    "Tanh": ONE, function(Unary::Tanh);
    "ThresholdedRelu": ONE, Activation::thresholded_relu;
    "Where": THREE, plain(Where);
    "Xor": TWO, plain(Compare::Xor);
    "com.microsoft.BiasGelu": TWO, plain(BiasedGelu { by_tanh: false });
    "com.microsoft.FastGelu": ONE.optional(1), plain(BiasedGelu { by_tanh: true });
    "com.microsoft.Gelu": ONE, plain(Activation::from_unary(Unary::Gelu));
    "com.microsoft.QuickGelu": ONE, Activation::quick_gelu;
}

fn function(function: Unary) -> impl Fn(&mut Attributes) -> Result<Activation> {
    plain(Activation::from_unary(function))
}
