//! The operators that come with Nervure.

use nervure_graph::{Arity, Attributes, OperatorType, Registry};
use nervure_kernels::pointwise::{Binary, Unary};
use nervure_tensor::Result;

use crate::reduce::Reducer;
use crate::*;

pub(crate) const ONE: Arity = Arity::inputs(1);
pub(crate) const TWO: Arity = Arity::inputs(2);
pub(crate) const THREE: Arity = Arity::inputs(3);

/// An operator's key, and the maker of its type.
type BuiltIn = (&'static str, fn() -> OperatorType);

pub(crate) type Catalogue = &'static [BuiltIn];

/// Defines a family's `CATALOGUE`, with a line for each operator.
macro_rules! catalogue {
    ($($key:literal: $arity:expr, $build:expr;)*) => {
        pub(crate) const CATALOGUE: $crate::catalogue::Catalogue =
            &[$(($key, || nervure_graph::OperatorType::new($arity, $build))),*];
    };
}

pub(crate) use catalogue;

const FAMILIES: [Catalogue; 13] = [
    CATALOGUE,
    algebra::CATALOGUE,
    attention::CATALOGUE,
    indexing::CATALOGUE,
    maths::CATALOGUE,
    microsoft::CATALOGUE,
    ml::CATALOGUE,
    signal::CATALOGUE,
    recurrent::CATALOGUE,
    dynamic::CATALOGUE,
    quantised::CATALOGUE,
    spatial::CATALOGUE,
    remap::CATALOGUE,
];

/// A registry of every built-in operator. Each is made when a model first uses it.
pub fn standard_registry() -> Registry {
    registry_of(FAMILIES.into_iter().flatten().copied())
}

/// Makes a registry of the built-in operators with these keys, and links no others.
///
/// A key that isn't built in fails the build. `nervure inspect` lists those that a model uses.
#[macro_export]
macro_rules! registry {
    ($($key:expr),* $(,)?) => {
        $crate::registry_of([$(const { $crate::built_in($key) }),*])
    };
}

#[doc(hidden)]
pub fn registry_of(entries: impl IntoIterator<Item = BuiltIn>) -> Registry {
    let mut registry = Registry::default();
    for (key, maker) in entries {
        // A key that is listed twice is the same operator.
        _ = registry.insert_with(key, maker);
    }
    registry
}

/// Looks an operator up while the program is compiled, so that the tables aren't linked.
#[doc(hidden)]
pub const fn built_in(key: &str) -> BuiltIn {
    let mut families = FAMILIES.as_slice();
    while let [family, later @ ..] = families {
        let mut entries = *family;
        while let [entry, rest @ ..] = entries {
            if is_same(entry.0.as_bytes(), key.as_bytes()) {
                return *entry;
            }
            entries = rest;
        }
        families = later;
    }
    panic!("no built-in operator has this key")
}

const fn is_same(a: &[u8], b: &[u8]) -> bool {
    match (a, b) {
        ([a, a_rest @ ..], [b, b_rest @ ..]) => *a == *b && is_same(a_rest, b_rest),
        _ => a.len() == b.len(),
    }
}

/// Builds an operator that has no attributes.
pub(crate) fn plain<T: Clone>(operator: T) -> impl Fn(&mut Attributes) -> Result<T> {
    move |_| Ok(operator.clone())
}

fn function(function: Unary) -> impl Fn(&mut Attributes) -> Result<Activation> {
    plain(Activation::Function(function))
}

catalogue! {
    "Abs": ONE, function(Unary::Abs);
    "Acos": ONE, function(Unary::Acos);
    "Acosh": ONE, function(Unary::Acosh);
    "Add": TWO, plain(Arithmetic(Binary::Add));
    "Affine": ONE, Activation::affine;
    "And": TWO, plain(Compare::And);
    "ArgMax": ONE, |attributes| ArgExtreme::new(true, attributes);
    "ArgMin": ONE, |attributes| ArgExtreme::new(false, attributes);
    "Asin": ONE, function(Unary::Asin);
    "Asinh": ONE, function(Unary::Asinh);
    "Atan": ONE, function(Unary::Atan);
    "Atanh": ONE, function(Unary::Atanh);
    "BatchNormalization": Arity::inputs(5).outputs(5), BatchNormalization::build;
    "Bernoulli": ONE, Bernoulli::new;
    "Cast": ONE, Cast::new;
    "CastLike": TWO, Cast::like;
    "Ceil": ONE, function(Unary::Ceil);
    "Celu": ONE, Activation::celu;
    "Clip": ONE.optional(2), plain(Clip);
    "Concat": Arity::VARIADIC, Concat::new;
    "ConstantOfShape": ONE, ConstantOfShape::new;
    "Cos": ONE, function(Unary::Cos);
    "Cosh": ONE, function(Unary::Cosh);
    "Div": TWO, plain(Arithmetic(Binary::Div));
    "Elu": ONE, Activation::elu;
    "Equal": TWO, plain(Compare::Equal);
    "Erf": ONE, function(Unary::Erf);
    "Exp": ONE, function(Unary::Exp);
    "Expand": TWO, plain(Expand);
    "Expm1": ONE, function(Unary::Expm1);
    "Flatten": ONE, Flatten::new;
    "Floor": ONE, function(Unary::Floor);
    "Gather": TWO, Gather::new;
    "Gelu": ONE, Activation::gelu;
    "Gemm": TWO.optional(1), Gemm::new;
    "Greater": TWO, plain(Compare::Greater);
    "GreaterOrEqual": TWO, plain(Compare::GreaterOrEqual);
    "HardSigmoid": ONE, Activation::hard_sigmoid;
    "HardSwish": ONE, plain(Activation::HardSwish);
    "Hardmax": ONE, Hardmax::new;
    "Identity": ONE, plain(Identity);
    "LayerNormalization": TWO.optional(1).outputs(3), LayerNormalization::new;
    "LeakyRelu": ONE, Activation::leaky_relu;
    "Less": TWO, plain(Compare::Less);
    "LessOrEqual": TWO, plain(Compare::LessOrEqual);
    "Log": ONE, function(Unary::Log);
    "Log1p": ONE, function(Unary::Log1p);
    "LogSoftmax": ONE, |attributes| Softmax::new(true, attributes);
    "LpNormalization": ONE, LpNormalization::new;
    "MatMul": TWO, plain(MatMul::default());
    "Max": Arity::VARIADIC, plain(Arithmetic(Binary::Max));
    "MeanVarianceNormalization": ONE, MeanVarianceNormalization::new;
    "Min": Arity::VARIADIC, plain(Arithmetic(Binary::Min));
    "Mish": ONE, plain(Activation::Mish);
    "Mul": TWO, plain(Arithmetic(Binary::Mul));
    "Multinomial": ONE, Multinomial::new;
    "Neg": ONE, function(Unary::Neg);
    "NegativeLogLikelihoodLoss": TWO.optional(1), |attributes| Loss::new(false, attributes);
    "Not": ONE, plain(Not);
    "Or": TWO, plain(Compare::Or);
    "PRelu": TWO, plain(Arithmetic(Binary::PRelu));
    "ParametricSoftplus": ONE, Activation::parametric_softplus;
    "Pow": TWO, plain(Arithmetic(Binary::Pow));
    "RMSNormalization": TWO, RmsNormalization::new;
    "RandomNormal": Arity::inputs(0), |attributes| Random::normal(attributes)?.shaped(attributes);
    "RandomNormalLike": ONE, Random::normal;
    "RandomUniform": Arity::inputs(0), |attributes| Random::uniform(attributes)?.shaped(attributes);
    "RandomUniformLike": ONE, Random::uniform;
    "Reciprocal": ONE, function(Unary::Reciprocal);
    "ReduceL1": ONE.optional(1), |attributes| Reduce::new(Reducer::L1, attributes);
    "ReduceL2": ONE.optional(1), |attributes| Reduce::new(Reducer::L2, attributes);
    "ReduceLogSum": ONE.optional(1), |attributes| Reduce::new(Reducer::LogSum, attributes);
    "ReduceLogSumExp": ONE.optional(1), |attributes| Reduce::new(Reducer::LogSumExp, attributes);
    "ReduceMax": ONE.optional(1), |attributes| Reduce::new(Reducer::Max, attributes);
    "ReduceMean": ONE.optional(1), |attributes| Reduce::new(Reducer::Mean, attributes);
    "ReduceMin": ONE.optional(1), |attributes| Reduce::new(Reducer::Min, attributes);
    "ReduceProd": ONE.optional(1), |attributes| Reduce::new(Reducer::Prod, attributes);
    "ReduceSum": ONE.optional(1), |attributes| Reduce::new(Reducer::Sum, attributes);
    "ReduceSumSquare": ONE.optional(1), |attributes| Reduce::new(Reducer::SumSquare, attributes);
    "Relu": ONE, function(Unary::Relu);
    "Reshape": TWO, Reshape::new;
    "Round": ONE, function(Unary::Round);
    "Scale": ONE, Activation::scale;
    "ScaledTanh": ONE, Activation::scaled_tanh;
    "Selu": ONE, Activation::selu;
    "Shape": ONE, Shape::new;
    "Shrink": ONE, Activation::shrink;
    "Sigmoid": ONE, function(Unary::Sigmoid);
    "Sign": ONE, function(Unary::Sign);
    "Sin": ONE, function(Unary::Sin);
    "Sinh": ONE, function(Unary::Sinh);
    "Size": ONE, plain(Size);
    "Slice": THREE.optional(2), plain(Slice);
    "Softmax": ONE, |attributes| Softmax::new(false, attributes);
    "SoftmaxCrossEntropyLoss": TWO.optional(1).outputs(2), |attributes| Loss::new(true, attributes);
    "Softplus": ONE, function(Unary::Softplus);
    "Softsign": ONE, plain(Activation::Softsign);
    "Split": ONE.optional(1).outputs(usize::MAX), Split::new;
    "Sqrt": ONE, function(Unary::Sqrt);
    "Squeeze": ONE.optional(1), plain(Squeeze);
    "Sub": TWO, plain(Arithmetic(Binary::Sub));
    "Sum": Arity::VARIADIC, plain(Arithmetic(Binary::Add));
    "Swish": ONE, Activation::swish;
    "Tan": ONE, function(Unary::Tan);
    "Tanh": ONE, function(Unary::Tanh);
    "ThresholdedRelu": ONE, Activation::thresholded_relu;
    "Transpose": ONE, Transpose::new;
    "Unsqueeze": TWO, plain(Unsqueeze);
    "Where": THREE, plain(Where);
    "Xor": TWO, plain(Compare::Xor);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_keys_differ() {
        assert_eq!(standard_registry().entries().count(), FAMILIES.concat().len());
    }
}
