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

/// The kernel function, which measures how similar a row is to a support vector.
#[derive(Clone, Copy, Debug, PartialEq)]
enum SvmKernel {
    Linear,
    Polynomial { gamma: f32, offset: f32, degree: f32 },
    Radial { gamma: f32 },
    Sigmoid { gamma: f32, offset: f32 },
}

impl SvmKernel {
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

    /// The kernel function of each row of the input and each vector.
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
        emit::map(lowering, &formula, &measures)
    }
}

/// This sums squared differences, since expanding the square would cancel for a row near a vector.
fn squared_distances(
    lowering: &mut Lowering<'_>,
    rows: &View,
    vectors: &Coefficients,
) -> Result<View> {
    let (features, count) = (vectors.features, vectors.results);
    let vectors = lowering.constant(vectors.plain.clone())?;
    let result = lowering.buffer(DType::F32, &[rows.shape()[0], count])?;
    let work = result.elements().saturating_mul(8 * features);
    lowering.step("squared distances", work, [rows, &vectors], [&result], move |io| {
        for (row, distances) in
            io.input::<f32>(0).chunks(features).zip(io.output::<f32>(0).chunks_mut(count))
        {
            for (distance, vector) in distances.iter_mut().zip(io.input::<f32>(1).chunks(features))
            {
                *distance = row.iter().zip(vector).map(|(a, b)| (a - b) * (a - b)).sum();
            }
        }
        Ok(())
    });
    Ok(result)
}

/// A weighted sum of the kernel function of a row and each support vector. With no support vectors,
/// it is a weighted sum of the row's features.
#[derive(Component, Clone, Debug, PartialEq)]
pub struct SvmRegressor {
    kernel: SvmKernel,
    support_vectors: Option<Coefficients>,
    weights: Coefficients,
    intercept: Tensor,
    /// Whether it gives only the sign, as 1 for an inlier and -1 for an outlier.
    one_class: bool,
}

impl SvmRegressor {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        attributes.only("post_transform", "NONE".to_owned())?;
        let kernel = SvmKernel::new(attributes)?;
        let weights = Coefficients::new(attributes, "coefficients", 1)?;
        let support_vectors = match rules::size("n_supports", attributes.take_or("n_supports", 0)?)?
        {
            0 => attributes.only("support_vectors", Vec::<f32>::new()).map(|()| None)?,
            count => {
                lists::ensure_len("coefficients", weights.features, count)?;
                Some(Coefficients::new(attributes, "support_vectors", count)?)
            }
        };
        let intercept = lists::required(attributes, &["rho"])?;
        lists::ensure_len("rho", lists::len(&intercept), 1)?;
        let one_class = attributes.take_or("one_class", false)?;
        Ok(Self { kernel, support_vectors, weights, intercept, one_class })
    }
}

impl Operator for SvmRegressor {
    fn name(&self) -> &str {
        "SVMRegressor"
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let first = self.support_vectors.as_ref().unwrap_or(&self.weights);
        Ok(TensorType::new(DType::F32, [scores::rows(node, first.features.into())?, 1.into()])
            .into())
    }

    fn row_axis(&self, node: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        scores::row_axis(node, rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let terms = match &self.support_vectors {
            Some(vectors) => self.kernel.of_input(lowering, vectors)?,
            None => scores::features(lowering, DType::F32)?,
        };
        let mut result = self.weights.apply(lowering, &terms, &self.intercept)?;
        if self.one_class {
            let sign = Formula::input(0).map(Unary::Above { threshold: 0.0 }) * 2.0 - 1.0;
            result = emit::map(lowering, &sign, &result)?;
        }
        lowering.set_output(0, result)
    }
}

/// Makes a one-vs-one decision for each pair of classes, and gives the label that wins most. Its
/// scores are the margins of those decisions, or class probabilities if it was calibrated.
#[derive(Component, Clone, Debug, PartialEq)]
pub struct SvmClassifier {
    kernel: SvmKernel,
    vectors: Coefficients,
    pairwise: Shared<OneVsOne>,
    transform: Transform,
    labels: Tensor,
}

#[derive(PartialEq)]
struct OneVsOne {
    /// The support vectors of each class.
    members: Vec<Range<usize>>,
    /// For each vector, its weight against each other class: `[classes - 1, vectors]`.
    weights: Vec<f32>,
    intercepts: Vec<f32>,
    /// The slope and the offset of Platt scaling for each pair. It is empty without calibration.
    calibration: Vec<[f32; 2]>,
}

impl OneVsOne {
    fn decide(&self, similarities: &[f32], margins: &mut [f32], votes: &mut [i64]) {
        let side = |class: usize, against: usize| {
            let members = self.members[class].clone();
            let weights = &self.weights[against * similarities.len()..][members.clone()];
            let pairs = weights.iter().zip(&similarities[members]);
            pairs.map(|(&a, &b)| f64::from(a) * f64::from(b)).sum::<f64>()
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
        for size in lists::sizes(attributes, "vectors_per_class", classes)? {
            members.push(count..count.saturating_add(size));
            count = count.saturating_add(size);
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
        let calibration = slopes.into_iter().zip(offsets).map(Into::into).collect();
        let pairwise = Shared::new(OneVsOne { members, weights, intercepts, calibration });
        let (kernel, transform) = (SvmKernel::new(attributes)?, Transform::new(attributes)?);
        Ok(Self { kernel, vectors, pairwise, transform, labels })
    }

    fn probabilities(&self, lowering: &mut Lowering<'_>, margins: &View) -> Result<View> {
        let (pairwise, classes) = (self.pairwise.clone(), self.pairwise.members.len());
        let result = lowering.buffer(DType::F32, &sizes![&margins.dims()[0], classes])?;
        let scratch = lowering.buffer(DType::F32, &[classes + 1, classes])?;
        let work = Work::PerElement(512 * classes);
        lowering.step("class probabilities", work, [margins], [&result, &scratch], move |io| {
            let margins = io.input::<f32>(0).chunks(pairwise.intercepts.len());
            let scratch = io.output(1);
            for (margins, shares) in margins.zip(io.output(0).chunks_mut(classes)) {
                let win = |(margin, [slope, offset]): (&f32, &[f32; 2])| {
                    1.0 / (1.0 + libm::expf(margin * slope + offset))
                };
                couple(margins.iter().zip(&pairwise.calibration).map(win), scratch, shares);
            }
            Ok(())
        });
        Ok(result)
    }
}

impl Operator for SvmClassifier {
    fn name(&self) -> &str {
        "SVMClassifier"
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let OneVsOne { members, intercepts, calibration, .. } = &*self.pairwise;
        let columns = if calibration.is_empty() { intercepts.len().max(2) } else { members.len() };
        let rows = scores::rows(node, self.vectors.features.into())?;
        Ok(scores::classifier_types(rows, &self.labels, columns))
    }

    fn row_axis(&self, node: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        scores::row_axis(node, rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let similarities = self.kernel.of_input(lowering, &self.vectors)?;
        let (similarities, pairwise) = (lowering.dense(&similarities)?, self.pairwise.clone());
        let rows = &similarities.dims()[0];
        let vectors = self.vectors.results;
        let classes = pairwise.members.len();
        let count = pairwise.intercepts.len();
        let margins = lowering.buffer(DType::F32, &sizes![rows, count])?;
        let votes = lowering.buffer(DType::I64, &sizes![rows, classes])?;
        let work = Work::PerElement(vectors.saturating_mul(8 * classes) / count);
        lowering.step("one-vs-one", work, [&similarities], [&margins, &votes], move |io| {
            let results = io.output(0).chunks_mut(count).zip(io.output(1).chunks_mut(classes));
            for (similarities, (margins, votes)) in io.input(0).chunks(vectors).zip(results) {
                pairwise.decide(similarities, margins, votes);
            }
            Ok(())
        });
        let result = if !self.pairwise.calibration.is_empty() {
            let shares = self.probabilities(lowering, &margins)?;
            self.transform.apply(lowering, &shares)?
        } else if classes == 2 {
            let is_raw = self.transform == Transform::None;
            let opposite = if is_raw { Opposite::Negation } else { Opposite::Complement };
            self.transform.of_two_classes(lowering, &margins, opposite)?
        } else {
            self.transform.apply(lowering, &margins)?
        };
        let winners = scores::best_classes(lowering, &votes)?;
        scores::set_classes(lowering, &self.labels, &winners, &result)
    }
}
