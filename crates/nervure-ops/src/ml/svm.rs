//! Support vector machines. They compute in `f32`, the type of their weights and their results.

use std::ops::Range;

use bevy_ecs::prelude::*;
use nervure_exec::sizes;
use nervure_graph::{Attributes, Lowering, Node, Operator, RowAxis, TensorType, Types, View, Work};
use nervure_kernels::pointwise::{Binary, Unary};
use nervure_tensor::{DType, Result, Tensor, bail, ensure};

use super::coefficients::Coefficients;
use super::lists::{self, Shared};
use super::probabilities::{couple, pairs};
use super::scores::{self, Opposite, Transform};
use crate::{Formula, emit, rules};

/// How alike a row and a support vector are.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Likeness {
    Linear,
    Polynomial { gamma: f32, offset: f32, degree: f32 },
    Radial { gamma: f32 },
    Sigmoid { gamma: f32, offset: f32 },
}

impl Likeness {
    fn new(attributes: &mut Attributes) -> Result<Self> {
        let [gamma, offset, degree] = match attributes.take_or("kernel_params", Vec::new())?[..] {
            [] => [0f32; 3],
            [gamma, offset, degree] => [gamma, offset, degree],
            _ => bail!(InvalidModel, "`kernel_params` needs 3 entries"),
        };
        Ok(match attributes.take::<String>("kernel_type")?.as_deref() {
            None | Some("LINEAR") => Self::Linear,
            Some("POLY") => Self::Polynomial { gamma, offset, degree },
            Some("RBF") => Self::Radial { gamma },
            Some("SIGMOID") => Self::Sigmoid { gamma, offset },
            Some(other) => bail!(InvalidModel, "`kernel_type` can't be {other:?}"),
        })
    }

    /// The likeness of each row of the input to each vector.
    fn of_input(self, lowering: &mut Lowering<'_>, vectors: &Coefficients) -> Result<View> {
        let (rows, x) = (scores::features(lowering, DType::F32)?, Formula::input(0));
        let formula = match self {
            Self::Linear => x,
            Self::Polynomial { gamma, offset, degree } => {
                (x * gamma + offset).zip(Binary::Pow, degree)
            }
            Self::Radial { gamma } => (x * -gamma).map(Unary::Exp),
            Self::Sigmoid { gamma, offset } => (x * gamma + offset).map(Unary::Tanh),
        };
        let measures = match self {
            Self::Radial { .. } => squared_distances(lowering, &rows, vectors)?,
            _ => vectors.multiply(lowering, &rows)?,
        };
        emit::formula(lowering, &formula, std::slice::from_ref(&measures), measures.dims())
    }
}

/// By differences, since expanding the square would cancel for a row near a vector.
fn squared_distances(
    lowering: &mut Lowering<'_>,
    rows: &View,
    vectors: &Coefficients,
) -> Result<View> {
    let (features, count) = (vectors.features, vectors.results);
    let (vectors, result) = (
        lowering.constant(vectors.plain.clone())?,
        lowering.buffer(DType::F32, &[rows.shape()[0], count])?,
    );
    lowering.step(
        "squared distances",
        result.elements().saturating_mul(8 * features),
        [rows, &vectors],
        [&result],
        move |io| {
            for (row, distances) in
                io.input::<f32>(0).chunks(features).zip(io.output::<f32>(0).chunks_mut(count))
            {
                for (distance, vector) in
                    distances.iter_mut().zip(io.input::<f32>(1).chunks(features))
                {
                    *distance = row.iter().zip(vector).map(|(a, b)| (a - b) * (a - b)).sum();
                }
            }
            Ok(())
        },
    );
    Ok(result)
}

/// A weighted sum of a row's likeness to each support vector, or of its features if there are none.
#[derive(Component, Clone, Debug, PartialEq)]
pub struct SvmRegressor {
    support: Option<(Likeness, Coefficients)>,
    weights: Coefficients,
    intercept: Tensor,
    /// Whether it gives only the sign, as 1 for an inlier and -1 for an outlier.
    one_class: bool,
}

impl SvmRegressor {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        attributes.only("post_transform", "NONE".to_owned())?;
        let (likeness, weights) =
            (Likeness::new(attributes)?, Coefficients::new(attributes, "coefficients", 1)?);
        let support = match rules::size("n_supports", attributes.take_or("n_supports", 0)?)? {
            0 => attributes.only("support_vectors", Vec::<f32>::new()).map(|()| None)?,
            count => {
                lists::ensure_len("coefficients", weights.features, count)?;
                Some((likeness, Coefficients::new(attributes, "support_vectors", count)?))
            }
        };
        let intercept = lists::required(attributes, &["rho"])?;
        lists::ensure_len("rho", lists::len(&intercept), 1)?;
        Ok(Self { support, weights, intercept, one_class: attributes.take_or("one_class", false)? })
    }
}

impl Operator for SvmRegressor {
    fn name(&self) -> &str {
        "SVMRegressor"
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let first = self.support.as_ref().map_or(&self.weights, |(_, vectors)| vectors);
        Ok(TensorType::new(DType::F32, [scores::rows(node, first.features.into())?, 1.into()])
            .into())
    }

    fn row_axis(&self, node: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        scores::row_axis(node, rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let terms = match &self.support {
            Some((likeness, vectors)) => likeness.of_input(lowering, vectors)?,
            None => scores::features(lowering, DType::F32)?,
        };
        let mut result = self.weights.apply(lowering, &terms, &self.intercept)?;
        if self.one_class {
            let sign = Formula::input(0).map(Unary::Above { threshold: 0.0 }) * 2.0 - 1.0;
            result = emit::formula(lowering, &sign, std::slice::from_ref(&result), result.dims())?;
        }
        lowering.set_output(0, result)
    }
}

/// Holds a contest for each pair of classes, and gives the label that wins most. Its scores are
/// those of the contests, or class probabilities if it was calibrated.
#[derive(Component, Clone, Debug, PartialEq)]
pub struct SvmClassifier {
    likeness: Likeness,
    vectors: Coefficients,
    contests: Shared<Contests>,
    transform: Transform,
    labels: Tensor,
}

#[derive(PartialEq)]
struct Contests {
    /// The support vectors of each class.
    members: Vec<Range<usize>>,
    /// For each vector, its weight against each other class: `[classes - 1, vectors]`.
    weights: Vec<f32>,
    intercepts: Vec<f32>,
    /// The slope and the offset of Platt's scaling for each contest, or nothing.
    calibration: Vec<(f32, f32)>,
}

impl Contests {
    fn decide(&self, likenesses: &[f32], margins: &mut [f32], votes: &mut [i64]) {
        let side = |class: usize, against: usize| {
            let members = self.members[class].clone();
            let weights = &self.weights[against * likenesses.len()..][members.clone()];
            weights
                .iter()
                .zip(&likenesses[members])
                .map(|(&a, &b)| f64::from(a) * f64::from(b))
                .sum::<f64>()
        };
        votes.fill(0);
        for (((i, j), margin), &intercept) in pairs(votes.len()).zip(margins).zip(&self.intercepts)
        {
            *margin = (side(i, j - 1) + side(j, i) + f64::from(intercept)) as f32;
            votes[if *margin > 0.0 { i } else { j }] += 1;
        }
    }
}

impl SvmClassifier {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        let labels = lists::required(attributes, &["classlabels_ints", "classlabels_strings"])?;
        let classes = lists::len(&labels);
        ensure!(classes >= 2, InvalidModel, "it needs two classes or more");
        ensure!(
            attributes.get("vectors_per_class").is_some(),
            Unsupported,
            "without support vectors"
        );
        let (mut members, mut count) = (Vec::new(), 0usize);
        for own in lists::sizes(attributes, "vectors_per_class", classes)? {
            members.push(count..count.saturating_add(own));
            count = count.saturating_add(own);
        }
        let vectors = Coefficients::new(attributes, "support_vectors", count)?;
        let [weights, intercepts, slopes, offsets] = ["coefficients", "rho", "prob_a", "prob_b"]
            .map(|name| attributes.take_or(name, Vec::<f32>::new()));
        let (weights, intercepts, slopes, offsets) = (weights?, intercepts?, slopes?, offsets?);
        lists::ensure_len("coefficients", weights.len(), count.saturating_mul(classes - 1))?;
        lists::ensure_len("rho", intercepts.len(), classes.saturating_mul(classes - 1) / 2)?;
        lists::ensure_len("prob_b", offsets.len(), slopes.len())?;
        if !slopes.is_empty() {
            lists::ensure_len("prob_a", slopes.len(), intercepts.len())?;
        }
        let contests = Shared::new(Contests {
            members,
            weights,
            intercepts,
            calibration: slopes.into_iter().zip(offsets).collect(),
        });
        Ok(Self {
            likeness: Likeness::new(attributes)?,
            vectors,
            contests,
            transform: Transform::new(attributes)?,
            labels,
        })
    }

    fn probabilities(&self, lowering: &mut Lowering<'_>, margins: &View) -> Result<View> {
        let (contests, classes) = (self.contests.clone(), self.contests.members.len());
        let result = lowering.buffer(DType::F32, &sizes![&margins.dims()[0], classes])?;
        let scratch = lowering.buffer(DType::F32, &[classes + 1, classes])?;
        lowering.step(
            "couple",
            Work::PerElement(512 * classes),
            [margins],
            [&result, &scratch],
            move |io| {
                let (margins, scratch) =
                    (io.input::<f32>(0).chunks(contests.intercepts.len()), io.output(1));
                for (margins, shares) in margins.zip(io.output(0).chunks_mut(classes)) {
                    let win = |(margin, (slope, offset)): (&f32, &(f32, f32))| {
                        1.0 / (1.0 + libm::expf(margin * slope + offset))
                    };
                    couple(margins.iter().zip(&contests.calibration).map(win), scratch, shares);
                }
                Ok(())
            },
        );
        Ok(result)
    }
}

impl Operator for SvmClassifier {
    fn name(&self) -> &str {
        "SVMClassifier"
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let Contests { members, intercepts, calibration, .. } = &*self.contests;
        let columns = if calibration.is_empty() { intercepts.len().max(2) } else { members.len() };
        Ok(scores::classifier_types(
            scores::rows(node, self.vectors.features.into())?,
            &self.labels,
            columns,
        ))
    }

    fn row_axis(&self, node: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        scores::row_axis(node, rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let likenesses = self.likeness.of_input(lowering, &self.vectors)?;
        let (likenesses, contests) = (lowering.dense(&likenesses)?, self.contests.clone());
        let (rows, vectors, classes, count) = (
            &likenesses.dims()[0],
            self.vectors.results,
            contests.members.len(),
            contests.intercepts.len(),
        );
        let (margins, votes) = (
            lowering.buffer(DType::F32, &sizes![rows, count])?,
            lowering.buffer(DType::I64, &sizes![rows, classes])?,
        );
        lowering.step(
            "contests",
            Work::PerElement(vectors.saturating_mul(8 * classes) / count),
            [&likenesses],
            [&margins, &votes],
            move |io| {
                let results = io.output(0).chunks_mut(count).zip(io.output(1).chunks_mut(classes));
                for (likenesses, (margins, votes)) in io.input(0).chunks(vectors).zip(results) {
                    contests.decide(likenesses, margins, votes);
                }
                Ok(())
            },
        );
        let result = if !self.contests.calibration.is_empty() {
            let shares = self.probabilities(lowering, &margins)?;
            self.transform.apply(lowering, &shares)?
        } else if classes == 2 {
            let opposite = if self.transform == Transform::None {
                Opposite::Negation
            } else {
                Opposite::Complement
            };
            self.transform.of_two_classes(lowering, &margins, opposite)?
        } else {
            self.transform.apply(lowering, &margins)?
        };
        let winners = scores::best_classes(lowering, &votes)?;
        scores::set_classes(lowering, &self.labels, &winners, &result)
    }
}
