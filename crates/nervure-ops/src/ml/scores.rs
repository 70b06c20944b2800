//! What all models share: rows of features in, and scores and labels out.

use std::f64::consts::{PI, SQRT_2};

use nervure_graph::{Attributes, Dim, Lowering, Node, RowAxis, TensorType, Types, View};
use nervure_kernels::pointwise::Unary;
use nervure_kernels::reduce::Reduction;
use nervure_tensor::{DType, Result, Tensor, bail, ensure};

use crate::indexing::look_up;
use crate::reduction::ArgExtreme;
use crate::reduction::softmax::probabilities;
use crate::{Formula, emit, rules};

/// The type that a model computes in, given the type of its input.
pub fn precision(input: DType) -> DType {
    if input == DType::F64 { input } else { DType::F32 }
}

/// How many rows the input has, each of which must have `features`. A vector is one row.
pub fn rows(node: &Node<'_>, features: Dim) -> Result<Dim> {
    let input = node.input(0)?;
    ensure!(
        input.dtype.is_float() || input.dtype.is_integer(),
        InvalidModel,
        "features can't be {}",
        input.dtype
    );
    if input.rank() == 1 {
        return rules::fit(node, 0, [features]).map(|_| Dim::Known(1));
    }
    rules::fit(node, 0, [Dim::Unknown, features]).map(|[rows, _]| rows)
}

pub fn row_axis(node: &Node<'_>, rows: RowAxis) -> Option<RowAxis> {
    (rows.axis == 0 && node.optional(0)?.rank() == 2).then_some(rows)
}

/// The input as a dense matrix.
pub fn features(lowering: &mut Lowering<'_>, dtype: DType) -> Result<View> {
    let input = emit::input_as(lowering, 0, dtype)?;
    Ok(if input.rank() == 1 { emit::unsqueezed(&input, 0) } else { input })
}

/// The outputs of a classifier: a label for each row, and some scores.
pub fn classifier_types(rows: Dim, labels: &Tensor, columns: usize) -> Types {
    let labels = TensorType::new(labels.dtype(), [rows.clone()]);
    Types::from_iter([labels, TensorType::new(DType::F32, [rows, columns.into()])])
}

/// Sets those outputs, from a column of class numbers and a matrix of scores.
pub fn set_classes(
    lowering: &mut Lowering<'_>,
    labels: &Tensor,
    classes: &View,
    scores: &View,
) -> Result<()> {
    let table = lowering.constant(labels.clone())?;
    let table = lowering.reshape(&table, &[table.elements()])?;
    let labels = look_up(lowering, &table, &classes.indexed(1, 0))?;
    let scores = emit::cast(lowering, scores, DType::F32)?;
    emit::set_outputs(lowering, &[labels, scores])
}

/// A column with the first best class of each row.
pub fn best_classes(lowering: &mut Lowering<'_>, scores: &View) -> Result<View> {
    ArgExtreme::FIRST_LARGEST.emit(lowering, scores, &[1])
}

/// A column with class 1 where a single score is above a threshold, and class 0 elsewhere.
pub fn classes_above(lowering: &mut Lowering<'_>, score: &View, threshold: f32) -> Result<View> {
    emit::map(lowering, &Formula::input(0).map(Unary::Above { threshold }), score)
}

/// The `post_transform` that is applied to each row of scores.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transform {
    None,
    Softmax,
    Logistic,
    /// A softmax in which zeros stay zero.
    SoftmaxZero,
    Probit,
}

/// How the score of the first of two classes follows from that of the second.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Opposite {
    Complement,
    Negation,
}

impl Transform {
    pub fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(match attributes.take::<String>("post_transform")?.as_deref() {
            None | Some("NONE") => Self::None,
            Some("SOFTMAX") => Self::Softmax,
            Some("LOGISTIC") => Self::Logistic,
            Some("SOFTMAX_ZERO") => Self::SoftmaxZero,
            Some("PROBIT") => Self::Probit,
            Some(other) => bail!(InvalidModel, "`post_transform` can't be {other:?}"),
        })
    }

    /// Transforms a matrix. As in ONNX Runtime, only the probit applies to a single column.
    pub fn apply(self, lowering: &mut Lowering<'_>, scores: &View) -> Result<View> {
        let (x, shape) = (Formula::input, scores.dims());
        match self {
            Self::Probit => emit::map(lowering, &probit(x(0)), scores),
            Self::None => Ok(scores.clone()),
            _ if shape[1] == 1 => Ok(scores.clone()),
            Self::Logistic => emit::map(lowering, &x(0).map(Unary::Sigmoid), scores),
            Self::Softmax => probabilities(lowering, scores, &[1]),
            Self::SoftmaxZero => {
                let largest = emit::reduction(lowering, Reduction::Max, scores, &[1])?;
                let counts = x(0).map(Unary::Abs).map(Unary::Above { threshold: 1e-7 });
                let weight = (x(0) - x(1)).map(Unary::Exp) * counts;
                let weights = emit::formula(lowering, &weight, &[scores.clone(), largest], shape)?;
                let total = emit::reduction(lowering, Reduction::Sum, &weights, &[1])?;
                emit::formula(lowering, &(x(0) / x(1)), &[weights, total], shape)
            }
        }
    }

    /// The scores of two classes, from a column for the second.
    pub fn of_two_classes(
        self,
        lowering: &mut Lowering<'_>,
        score: &View,
        opposite: Opposite,
    ) -> Result<View> {
        ensure!(
            self != Self::Probit,
            Unsupported,
            "the probit of one score for two classes isn't supported"
        );
        let (x, is_logistic) = (Formula::input(0), self == Self::Logistic);
        let first = if is_logistic || opposite == Opposite::Negation {
            x.map(Unary::Neg)
        } else {
            Formula::from(1.0) - x
        };
        let first = emit::map(lowering, &first, score)?;
        let both = emit::concat(lowering, &[first, score.clone()], 1)?;
        if is_logistic { self.apply(lowering, &both) } else { Ok(both) }
    }
}

/// The probit function, by Winitzki's approximation of the inverse of erf, as ONNX Runtime has it.
fn probit(probability: Formula) -> Formula {
    const A: f64 = 0.147;
    let x = probability * 2.0 - 1.0;
    let logarithm = ((Formula::from(1.0) - &x) * (&x + 1.0)).map(Unary::Log);
    let middle = &logarithm * 0.5 + 2.0 / (PI * A);
    let square = (&middle * &middle - logarithm / A).map(Unary::Sqrt) - middle;
    square.map(Unary::Relu).map(Unary::Sqrt) * x.map(Unary::Sign) * SQRT_2
}
