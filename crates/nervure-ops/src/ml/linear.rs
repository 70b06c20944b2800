//! Linear classifiers and regressors.

use bevy_ecs::prelude::*;
use nervure_graph::{Attribute, Attributes, Lowering, Node, Operator, RowAxis, TensorType, Types};
use nervure_tensor::{DType, Result, Tensor};

use super::coefficients::Coefficients;
use super::lists;
use super::scores::{self, Opposite, Transform};
use crate::{emit, rules};

/// Scores each row by weights and intercepts. A classifier gives the best label first.
#[derive(Component, Clone, Debug, PartialEq)]
pub struct LinearModel {
    coefficients: Coefficients,
    intercepts: Tensor,
    transform: Transform,
    labels: Option<Tensor>,
}

impl LinearModel {
    pub(crate) fn classifier(attributes: &mut Attributes) -> Result<Self> {
        // It says how the model was trained, which `post_transform` has taken into account.
        attributes.take::<i64>("multi_class")?;
        let labels = lists::required(attributes, &["classlabels_ints", "classlabels_strings"])?;
        let classes = lists::len(&labels);
        let has_one_score = classes == 2
            && matches!(attributes.get("intercepts"), Some(Attribute::Floats(list)) if list.len() == 1);
        Self::new(attributes, if has_one_score { 1 } else { classes }, Some(labels))
    }

    pub(crate) fn regressor(attributes: &mut Attributes) -> Result<Self> {
        let targets = rules::size("targets", attributes.take_or("targets", 1)?)?;
        Self::new(attributes, targets, None)
    }

    fn new(attributes: &mut Attributes, results: usize, labels: Option<Tensor>) -> Result<Self> {
        let coefficients = Coefficients::new(attributes, "coefficients", results)?;
        let intercepts = lists::optional(attributes, &["intercepts"])?;
        lists::ensure_len("intercepts", intercepts.as_ref().map_or(results, lists::len), results)?;
        Ok(Self {
            coefficients,
            intercepts: intercepts.unwrap_or(Tensor::scalar(0f32)),
            transform: Transform::new(attributes)?,
            labels,
        })
    }
}

impl Operator for LinearModel {
    fn name(&self) -> &str {
        if self.labels.is_some() { "LinearClassifier" } else { "LinearRegressor" }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let rows = scores::rows(node, self.coefficients.features.into())?;
        Ok(match &self.labels {
            Some(labels) => scores::classifier_types(rows, labels, lists::len(labels)),
            None => TensorType::new(DType::F32, [rows, self.coefficients.results.into()]).into(),
        })
    }

    fn row_axis(&self, node: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        scores::row_axis(node, rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let features =
            scores::features(lowering, scores::precision(lowering.node().input(0)?.dtype))?;
        let raw = self.coefficients.apply(lowering, &features, &self.intercepts)?;
        let Some(labels) = &self.labels else {
            let result = self.transform.apply(lowering, &raw)?;
            return emit::set_converted(lowering, &result);
        };
        let (classes, result) = if self.coefficients.results < lists::len(labels) {
            let classes = scores::classes_above(lowering, &raw, 0.0)?;
            (classes, self.transform.of_two_classes(lowering, &raw, Opposite::Complement)?)
        } else {
            (scores::best_classes(lowering, &raw)?, self.transform.apply(lowering, &raw)?)
        };
        scores::set_classes(lowering, labels, &classes, &result)
    }
}
