//! Scaling features, and filling in missing ones.

use bevy_ecs::prelude::*;
use nervure_graph::{
    Attributes, Dim, Dims, Lowering, Node, Operator, RowAxis, TensorType, Types, View,
};
use nervure_tensor::{DType, Result, Tensor, bail, ensure};

use super::lists;
use super::scores::precision;
use crate::elementwise::Compare;
use crate::normalisation::statistics::over_norms;
use crate::reduction::reduce::Reducer;
use crate::{Formula, emit, rules};

/// Checks that each list has one entry, or one for each feature, and returns the input's shape.
fn per_feature(node: &Node<'_>, lists: &[&Tensor]) -> Result<Dims> {
    let dims = node.input(0)?.dims.clone();
    lists.iter().try_fold(dims, |dims, list| rules::broadcast_into(&dims, &TensorType::of(list)))
}

fn constant_as(lowering: &mut Lowering<'_>, value: &Tensor, dtype: DType) -> Result<View> {
    let value = if value.dtype() == dtype { value.clone() } else { emit::converted(value, dtype)? };
    lowering.constant(value)
}

/// `(x - offset) * scale` as `f32`, with one offset and scale in all, or one for each feature.
#[derive(Component, Clone, Debug, PartialEq)]
pub struct Scaler {
    offsets: Tensor,
    scales: Tensor,
}

impl Scaler {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self {
            offsets: lists::optional(attributes, &["offset"])?.unwrap_or(Tensor::scalar(0f32)),
            scales: lists::optional(attributes, &["scale"])?.unwrap_or(Tensor::scalar(1f32)),
        })
    }
}

impl Operator for Scaler {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let dims = per_feature(node, &[&self.offsets, &self.scales])?;
        Ok(TensorType { dtype: DType::F32, dims }.into())
    }

    fn row_axis(&self, _: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        Some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (input, x) = (lowering.input(0)?, Formula::input);
        let dtype = precision(input.dtype());
        let inputs = [
            emit::cast(lowering, &input, dtype)?,
            constant_as(lowering, &self.offsets, dtype)?,
            constant_as(lowering, &self.scales, dtype)?,
        ];
        let scaled = emit::formula(lowering, &((x(0) - x(1)) * x(2)), &inputs, input.dims())?;
        emit::set_converted(lowering, &scaled)
    }
}

/// Replaces a marker for missing values, which may be NaN. There is one replacement for all
/// features, or one for each.
#[derive(Component, Clone, Debug, PartialEq)]
pub struct Imputer {
    marker: Tensor,
    values: Tensor,
}

impl Imputer {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        let values =
            lists::required(attributes, &["imputed_value_floats", "imputed_value_int64s"])?;
        let float = attributes.take_or("replaced_value_float", 0f32)?;
        let integer = attributes.take_or("replaced_value_int64", 0i64)?;
        let is_float = values.dtype().is_float();
        let marker = if is_float { Tensor::scalar(float) } else { Tensor::scalar(integer) };
        Ok(Self { marker, values })
    }
}

impl Operator for Imputer {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let dtype = node.input(0)?.dtype;
        ensure!(
            dtype.is_float() == self.values.dtype().is_float(),
            InvalidModel,
            "it has no values for {dtype}"
        );
        Ok(TensorType { dtype, dims: per_feature(node, &[&self.values])? }.into())
    }

    fn row_axis(&self, _: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        Some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let input = lowering.input(0)?;
        let marker = constant_as(lowering, &self.marker, input.dtype())?;
        let values = constant_as(lowering, &self.values, input.dtype())?;
        // Only NaN differs from itself.
        let (other, equal, unequal) = match self.marker.as_slice::<f32>() {
            Ok([marker]) if marker.is_nan() => (&input, &input, &values),
            _ => (&marker, &values, &input),
        };
        let is_equal = Compare::Equal.emit(lowering, [&input, other], input.dims())?;
        let result = emit::select(lowering, [&is_equal, equal, unequal], input.dims())?;
        lowering.set_output(0, result)
    }
}

/// Divides each row by its maximum, or its L1 or L2 norm, unless that is 0. It gives `f32`.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct Normalizer(Reducer);

impl Normalizer {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self(match attributes.take::<String>("norm")?.as_deref() {
            None | Some("MAX") => Reducer::Max,
            Some("L1") => Reducer::L1,
            Some("L2") => Reducer::L2,
            Some(other) => bail!(InvalidModel, "`norm` can't be {other:?}"),
        }))
    }
}

impl Operator for Normalizer {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        super::scores::rows(node, Dim::Unknown)?;
        Ok(rules::broadcast_inputs(node, DType::F32)?.into())
    }

    fn row_axis(&self, node: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        super::scores::row_axis(node, rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let input = emit::input_as(lowering, 0, precision(lowering.node().input(0)?.dtype))?;
        let norms = self.0.emit(lowering, &input, &[input.rank() - 1])?;
        let scaled = over_norms(lowering, &input, &norms)?;
        emit::set_converted(lowering, &scaled)
    }
}
