//! Batch normalisation.

use bevy_ecs::prelude::*;
use nervure_graph::{
    AnyOperator, Attributes, ComputesInF32, Lowering, Node, Operator, RowAxis, Sizes, TensorType,
    Types, View,
};
use nervure_kernels::pointwise::Unary;
use nervure_tensor::{DType, Result, ensure, error};

use super::statistics::{centred, variance};
use crate::{Formula, emit, rules};

/// Standardises each channel, on axis 1, by stored statistics. Its inputs after the first are the
/// scale, the bias, the mean and the variance. In an older form, those have the shape of one
/// sample.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(ComputesInF32)]
pub struct BatchNormalization {
    /// Added to the variance.
    pub epsilon: f32,
}

impl BatchNormalization {
    pub(crate) fn build(attributes: &mut Attributes) -> Result<AnyOperator> {
        // The shapes of the statistics say the same, and some exporters get this wrong.
        attributes.take::<bool>("spatial")?;
        let stored = Self { epsilon: attributes.take_or("epsilon", 1e-5)? };
        let momentum = attributes.take_or("momentum", 0.9)?;
        Ok(match attributes.take_or("training_mode", false)? {
            true => TrainingBatchNormalization { stored, momentum }.into(),
            false => stored.into(),
        })
    }

    /// What each channel is multiplied by, and what is then added, as formulas of its inputs.
    pub fn terms(self) -> [Formula; 2] {
        let x = Formula::input;
        let factor = x(1) / (x(4) + self.epsilon).map(Unary::Sqrt);
        [factor.clone(), x(2) - x(3) * factor]
    }

    /// Whether the statistics have one element for each channel.
    #[doc(hidden)]
    pub fn is_per_channel(node: &Node<'_>) -> bool {
        node.optional(1).is_some_and(|scale| scale.rank() <= 1)
    }

    fn result(node: &Node<'_>) -> Result<TensorType> {
        let mut result = node.input(0)?.clone();
        node.inputs().try_for_each(|ty| rules::same_float([ty]).map(drop))?;
        ensure!(result.rank() >= 1, InvalidModel, "{result} has no channel axis");
        // An input with one axis is a batch with one channel.
        if result.rank() == 1 {
            (1..node.input_count())
                .try_for_each(|at| rules::fit(node, at, [1.into()]).map(drop))?;
            return Ok(result);
        }
        let end = if Self::is_per_channel(node) { 2 } else { result.rank() };
        for position in 1..node.input_count() {
            let statistic = node.input(position)?;
            let dims = rules::fit_all(node, position, &result.dims[1..end]).map_err(|_| {
                error!(InvalidModel, "{statistic} doesn't fit the channels of {result}")
            })?;
            result.dims[1..end].clone_from_slice(&dims);
        }
        Ok(result)
    }

    /// The inputs in one type, with those after the first shaped to broadcast along the channels.
    fn operands(lowering: &mut Lowering<'_>) -> Result<Vec<View>> {
        let mut inputs = lowering.inputs()?;
        let shape = inputs[0].dims();
        let is_wide = inputs.iter().any(|input| input.dtype() == DType::F64);
        let mut per_channel = Sizes::from(inputs[1].shape());
        per_channel.resize(shape.len() - 1, 1);
        for (position, input) in inputs.iter_mut().enumerate() {
            *input = emit::cast(lowering, input, if is_wide { DType::F64 } else { DType::F32 })?;
            if position > 0 {
                *input = lowering.reshape(input, &per_channel)?;
            }
        }
        Ok(inputs)
    }

    fn standardise(self, lowering: &mut Lowering<'_>, inputs: Vec<View>) -> Result<()> {
        let x = Formula::input;
        let [factor, shift] =
            self.terms().map(|term| emit::formula(lowering, &term, &inputs, inputs[1].dims()));
        let operands = [inputs[0].clone(), factor?, shift?];
        let result = emit::formula(lowering, &(x(0) * x(1) + x(2)), &operands, inputs[0].dims())?;
        emit::set_converted(lowering, &result)
    }
}

impl Operator for BatchNormalization {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        ensure!(
            node.output_count() == 1,
            Unsupported,
            "its outputs for training need `training_mode`"
        );
        Ok(Self::result(node)?.into())
    }

    fn row_axis(&self, node: &Node<'_>, input: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        let is_shared = rows.axis == 0 || (rows.axis > 1 && Self::is_per_channel(node));
        (input == 0 && is_shared).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let inputs = Self::operands(lowering)?;
        self.standardise(lowering, inputs)
    }
}

/// As [`BatchNormalization`], but by the statistics of the batch itself. Its further outputs are
/// the stored mean and variance, moved toward those.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(ComputesInF32)]
pub struct TrainingBatchNormalization {
    stored: BatchNormalization,
    momentum: f32,
}

impl Operator for TrainingBatchNormalization {
    fn name(&self) -> &str {
        "BatchNormalization"
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        ensure!(node.output_count() <= 3, InvalidModel, "it has more than 3 outputs");
        let has_channels = BatchNormalization::is_per_channel(node) && node.input(0)?.rank() >= 2;
        ensure!(has_channels, Unsupported, "its training mode needs statistics for each channel");
        Ok(Types::from_iter([
            BatchNormalization::result(node)?,
            node.input(3)?.clone(),
            node.input(4)?.clone(),
        ]))
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (mut inputs, x) = (BatchNormalization::operands(lowering)?, Formula::input);
        let axes: Vec<_> = (0..inputs[0].rank()).filter(|&axis| axis != 1).collect();
        let [deviations, mean] = centred(lowering, &inputs[0], &axes)?;
        for (position, current) in [(3, mean), (4, variance(lowering, &deviations, &axes)?)] {
            let (current, given) = (current.indexed(0, 0), lowering.input(position)?);
            let stored = std::mem::replace(&mut inputs[position], current.clone());
            let blend = x(0) * self.momentum + x(1) * (1.0 - f64::from(self.momentum));
            let moved =
                emit::formula(lowering, &blend, &[stored, current.clone()], current.dims())?;
            let moved = emit::cast(lowering, &moved, given.dtype())?;
            let moved = lowering.reshape(&moved, given.dims())?;
            lowering.set_output(position - 2, moved)?;
        }
        self.stored.standardise(lowering, inputs)
    }
}
