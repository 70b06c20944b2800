//! The losses of classifiers.

use bevy_ecs::prelude::*;
use nervure_graph::{
    Attributes, ComputesInF32, Lowering, Node, Operator, RowAxis, TensorType, Types, View,
};
use nervure_kernels::pointwise::{Binary, Unary};
use nervure_kernels::reduce::Reduction;
use nervure_tensor::{DType, Result, bail, ensure};

use super::reduce::Reducer;
use super::softmax::log_probabilities;
use crate::indexing::{gather_along, look_up, out_of_range};
use crate::{Formula, emit, rules};

/// The negated log-probability of each target class. The classes are on axis 1, and may have
/// weights.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(ComputesInF32)]
pub struct Loss {
    /// Whether the input holds scores, whose log-probabilities are then a second output.
    from_scores: bool,
    /// A target class that is left out of the loss.
    ignored: Option<i64>,
    /// How the losses are reduced, if they are: by a sum or by a weighted mean.
    total: Option<Reducer>,
}

impl Loss {
    pub(crate) fn new(from_scores: bool, attributes: &mut Attributes) -> Result<Self> {
        let total = match attributes.take::<String>("reduction")?.as_deref() {
            None | Some("mean") => Some(Reducer::Mean),
            Some("sum") => Some(Reducer::Sum),
            Some("none") => None,
            Some(other) => bail!(InvalidModel, "`reduction` can't be {other:?}"),
        };
        Ok(Self { from_scores, ignored: attributes.take("ignore_index")?, total })
    }

    /// The weighted loss of each target, and its weight.
    fn terms(self, lowering: &mut Lowering<'_>, logarithms: &View) -> Result<[View; 2]> {
        let (targets, x) = (emit::input_as(lowering, 1, DType::I64)?, Formula::input);
        let (shape, dtype, ignored) = (targets.dims(), logarithms.dtype(), self.ignored);

        let classes = emit::number_of(lowering, &logarithms.dims()[1], DType::I64)?;
        let is_counted = move |[target]: [i64; 1]| Ok(u8::from(Some(target) != ignored));
        let counts = emit::zip(
            lowering,
            "mask targets".into(),
            [&targets],
            (DType::Bool, shape),
            is_counted,
        )?;
        let check = move |[target, classes]: [i64; 2]| match target {
            _ if Some(target) == ignored => Ok(0),
            _ if (0..classes).contains(&target) => Ok(target),
            _ => Err(out_of_range(target, classes as usize)),
        };
        let inputs = [&targets, &classes];
        let chosen =
            emit::zip(lowering, "check targets".into(), inputs, (DType::I64, shape), check)?;
        let picked =
            gather_along(lowering, logarithms, &emit::unsqueezed(&chosen, 1), 1)?.indexed(1, 0);
        let weights = match lowering.optional(2)? {
            Some(weights) => look_up(lowering, &weights, &chosen)?,
            None => emit::filled(lowering, dtype, 1.0, shape)?,
        };
        let loss = x(0).map(Unary::Neg) * x(1);
        let losses = emit::formula(lowering, &loss, &[picked, weights.clone()], shape)?;
        let zero = emit::filled(lowering, dtype, 0.0, &[])?;
        Ok([
            emit::select(lowering, [&counts, &losses, &zero], shape)?,
            emit::select(lowering, [&counts, &weights, &zero], shape)?,
        ])
    }
}

impl Operator for Loss {
    fn name(&self) -> &str {
        if self.from_scores { "SoftmaxCrossEntropyLoss" } else { "NegativeLogLikelihoodLoss" }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let mut input = node.input(0)?.clone();
        ensure!(input.rank() >= 2, InvalidModel, "{input} has no axis of classes");
        let dtype = rules::same_float([&input].into_iter().chain(node.optional(2)))?;
        rules::indices(node, 1)?;
        let mut dims = input.dims.clone();
        [input.dims[1]] = rules::fit(node, 2, [dims.remove(1)])?;
        dims = rules::fit_all(node, 1, &dims)?;
        if self.total.is_some() {
            dims.clear();
        }
        Ok(Types::from_iter([TensorType { dtype, dims }, input]))
    }

    fn row_axis(
        &self,
        _: &Node<'_>,
        position: usize,
        rows: RowAxis,
        output: usize,
    ) -> Option<RowAxis> {
        match (position, output) {
            (0, _) if rows.axis == 1 => None,
            (0, 1) => Some(rows),
            (0, 0) if self.total.is_none() => Some(rows.at(rows.axis.saturating_sub(1))),
            (1, 0) if self.total.is_none() => Some(rows),
            (1, 1) => Some(rows.at(rows.axis + usize::from(rows.axis > 0))),
            _ => None,
        }
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let mut logarithms = lowering.input(0)?;
        if self.from_scores {
            logarithms = log_probabilities(lowering, &logarithms, &[1])?;
        }
        let [mut losses, weights] = self.terms(lowering, &logarithms)?;
        if let Some(total) = self.total {
            let axes: Vec<_> = (0..losses.rank()).collect();

            let sum = |lowering: &mut Lowering<'_>, terms: &View| {
                emit::reduction(lowering, Reduction::Sum, terms, &axes)
            };
            losses = sum(lowering, &losses)?;
            if total == Reducer::Mean {
                let weight = sum(lowering, &weights)?;
                losses = emit::binary(lowering, &losses, Binary::Div, &weight)?;
            }
            losses = lowering.reshape(&losses, &[])?;
        }
        emit::set_outputs(lowering, &[losses, logarithms])
    }
}
