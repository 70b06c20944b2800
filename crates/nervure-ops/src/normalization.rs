//! Layer and batch normalisation.

use bevy_ecs::prelude::*;
use nervure_graph::{
    Attributes, Formula, Lowering, Node, Operator, RowAxis, Sizes, TensorType, Types,
};
use nervure_kernels::pointwise::Unary;
use nervure_tensor::{DType, Result, ensure, error};

use crate::reduce::{Reducer, reduced_dims};
use crate::{emit, rules};

/// Standardises its input over the trailing axes, then applies a scale and an optional bias.
/// Its optional outputs are the mean and the inverse of the standard deviation.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct LayerNormalization {
    /// The first of the trailing axes. A negative one counts from the end.
    pub axis: i64,
    /// Added to the variance.
    pub epsilon: f32,
}

impl LayerNormalization {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        attributes.only("stash_type", DType::F32)?;
        Ok(Self {
            axis: attributes.take_or("axis", -1)?,
            epsilon: attributes.take_or("epsilon", 1e-5)?,
        })
    }

    fn axes(self, node: &Node<'_>) -> Result<Vec<usize>> {
        let rank = node.input(0)?.rank();
        Ok((rules::axis(self.axis, rank)?..rank).collect())
    }
}

impl Operator for LayerNormalization {
    fn name(&self) -> &str {
        "LayerNormalization"
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let dims = node
            .inputs()
            .try_fold(node.input(0)?.dims.clone(), |dims, ty| rules::broadcast_into(&dims, ty))?;
        let result = TensorType { dtype: rules::same_dtype(node.inputs())?, dims };
        let statistic = TensorType::new(DType::F32, reduced_dims(&result, &self.axes(node)?, true));
        Ok([result, statistic.clone(), statistic].into_iter().collect())
    }

    fn row_axis(
        &self,
        node: &Node<'_>,
        position: usize,
        rows: RowAxis,
        _: usize,
    ) -> Option<RowAxis> {
        (position == 0 && !self.axes(node).ok()?.contains(&rows.axis)).then_some(rows)
    }

    fn computes_in_f32(&self) -> bool {
        true
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (input, axes, x) = (lowering.input(0)?, self.axes(&lowering.node())?, Formula::input);
        let mean = Reducer::Mean.emit(lowering, &input, &axes)?;
        let centred =
            emit::formula(lowering, &(x(0) - x(1)), &[input.clone(), mean.clone()], input.shape())?;
        let squares = Reducer::SumSquare.emit(lowering, &centred, &axes)?;
        let count = input.shape()[axes[0]..].iter().product::<usize>() as f32;
        let inverse = (x(0) / count + self.epsilon).map(Unary::Sqrt).map(Unary::Reciprocal);
        let inverse = emit::formula(lowering, &inverse, &[squares], mean.shape())?;

        let mut inputs = vec![centred, inverse.clone(), lowering.input(1)?];
        inputs.extend(lowering.optional(2)?);
        let scaled = x(0) * x(1) * x(2);
        let formula = if inputs.len() == 4 { scaled + x(3) } else { scaled };
        let result = emit::formula(lowering, &formula, &inputs, input.shape())?;
        [result, mean, inverse]
            .into_iter()
            .enumerate()
            .try_for_each(|(position, view)| lowering.set_output(position, view))
    }
}

/// Standardises each channel, on axis 1, by stored statistics. Its inputs after the first are
/// the scale, the bias, the mean and the variance.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct BatchNormalization {
    /// Added to the variance.
    pub epsilon: f32,
}

impl BatchNormalization {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        attributes.only("training_mode", false)?;
        attributes.only("spatial", true)?;
        // It applies only to training.
        attributes.take::<f32>("momentum")?;
        Ok(Self { epsilon: attributes.take_or("epsilon", 1e-5)? })
    }
}

impl Operator for BatchNormalization {
    fn name(&self) -> &str {
        "BatchNormalization"
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let mut result = node.input(0)?.clone();
        ensure!(node.output_count() == 1, Unsupported, "its outputs for training aren't supported");
        ensure!(result.rank() >= 2, InvalidModel, "{result} has no channel axis");
        for statistic in node.inputs().skip(1) {
            let channels =
                if let [size] = &statistic.dims[..] { size.merge(&result.dims[1]) } else { None };
            result.dims[1] = channels.ok_or_else(|| {
                error!(InvalidModel, "{statistic} doesn't fit the channels of {result}")
            })?;
        }
        Ok(result.into())
    }

    fn row_axis(&self, _: &Node<'_>, position: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (position == 0 && rows.axis != 1).then_some(rows)
    }

    fn computes_in_f32(&self) -> bool {
        true
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (mut inputs, x) = (lowering.inputs()?, Formula::input);
        let shape = lowering.output_shape(0)?;
        let per_channel: Sizes =
            (1..shape.len()).map(|axis| if axis == 1 { shape[1] } else { 1 }).collect();
        for statistic in &mut inputs[1..] {
            *statistic = lowering.reshape(statistic, &per_channel)?;
        }
        inputs[1] = emit::formula(
            lowering,
            &(x(1) / (x(4) + self.epsilon).map(Unary::Sqrt)),
            &inputs,
            &per_channel,
        )?;
        let result = emit::formula(lowering, &((x(0) - x(3)) * x(1) + x(2)), &inputs, &shape)?;
        lowering.set_output(0, result)
    }
}
