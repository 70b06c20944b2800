//! Scaling by a norm or a deviation of the input's own.

use crate::Formula;
use bevy_ecs::prelude::*;
use nervure_graph::ComputesInF32;
use nervure_graph::{Attributes, Lowering, Node, Operator, RowAxis, TensorType, Types, View};
use nervure_kernels::pointwise::{Binary, Unary};
use nervure_tensor::{DType, Result, bail, ensure};

use crate::reduce::Reducer;
use crate::spatial::pool::map;
use crate::{emit, rules};

/// Divides by the root of the mean square over the trailing axes, then applies a scale.
/// Its optional second output is the inverse of that root.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(ComputesInF32)]
pub struct RmsNormalization {
    /// The first of the trailing axes. A negative one counts from the end.
    pub axis: i64,
    /// Added to the mean square.
    pub epsilon: f32,
    /// The type of that inverse. It is computed in at least this precision.
    pub stash_type: DType,
}

/// Takes the type that a normalisation keeps its statistics in.
pub(crate) fn stash_type(attributes: &mut Attributes) -> Result<DType> {
    let dtype = attributes.take_or("stash_type", DType::F32)?;
    ensure!(dtype.is_float(), InvalidModel, "`stash_type` can't be {dtype}");
    Ok(dtype)
}

/// The type to normalise in. Halves have been widened by now, so only `f64` asks for more.
pub(crate) fn working_type(input: DType, stash_type: DType) -> DType {
    if stash_type == DType::F64 { stash_type } else { input }
}

impl RmsNormalization {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self {
            stash_type: stash_type(attributes)?,
            axis: attributes.take_or("axis", -1)?,
            epsilon: attributes.take_or("epsilon", 1e-5)?,
        })
    }

    fn axes(self, node: &Node<'_>) -> Result<Vec<usize>> {
        rules::axes_from(self.axis, node.input(0)?.rank())
    }
}

/// Divides by the root of the mean square over the sorted `axes`, then applies an optional scale
/// and bias. Also gives the inverse of that root.
pub(crate) fn rescaled(
    lowering: &mut Lowering<'_>,
    input: &View,
    axes: &[usize],
    epsilon: f32,
    scale: Option<View>,
    bias: Option<View>,
) -> Result<[View; 2]> {
    let (squares, x) = (Reducer::SumSquare.emit(lowering, input, axes)?, Formula::input);
    let root = (x(0) + epsilon).map(Unary::Sqrt);
    let root = emit::of_means(lowering, &squares, &emit::terms(input, axes), &root)?;
    let (mut formula, mut inputs) = (x(0) / x(1), vec![input.clone(), root.clone()]);
    for (function, operand) in [(Binary::Mul, scale), (Binary::Add, bias)] {
        if let Some(operand) = operand {
            formula = formula.zip(function, x(inputs.len()));
            inputs.push(operand);
        }
    }
    Ok([
        emit::formula(lowering, &formula, &inputs, input.dims())?,
        map(lowering, &x(0).map(Unary::Reciprocal), &root)?,
    ])
}

/// The deviations from the mean over the sorted `axes`, and that mean.
pub(crate) fn centred(
    lowering: &mut Lowering<'_>,
    input: &View,
    axes: &[usize],
) -> Result<[View; 2]> {
    let (mean, x) = (Reducer::Mean.emit(lowering, input, axes)?, Formula::input);
    Ok([
        emit::formula(lowering, &(x(0) - x(1)), &[input.clone(), mean.clone()], input.dims())?,
        mean,
    ])
}

impl Operator for RmsNormalization {
    fn name(&self) -> &str {
        "RMSNormalization"
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let (input, scale) = (node.input(0)?, node.input(1)?);
        rules::same_float([input])?;
        let result = TensorType {
            dtype: rules::same_float([scale])?,
            dims: rules::broadcast_into(&input.dims, scale)?,
        };
        let inverse = TensorType::new(
            self.stash_type,
            crate::reduce::reduced_dims(&result, &self.axes(node)?, true),
        );
        Ok([result, inverse].into_iter().collect())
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

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (input, scale, axes) =
            (lowering.input(0)?, lowering.input(1)?, self.axes(&lowering.node())?);
        let (dtype, common) = (
            scale.dtype(),
            if input.dtype() == scale.dtype() { input.dtype() } else { DType::F64 },
        );
        let common = working_type(common, self.stash_type);
        let (input, scale) =
            (emit::cast(lowering, &input, common)?, emit::cast(lowering, &scale, common)?);
        let [result, inverse] = rescaled(lowering, &input, &axes, self.epsilon, Some(scale), None)?;
        let (result, inverse) = (
            emit::cast(lowering, &result, dtype)?,
            emit::cast(lowering, &inverse, self.stash_type)?,
        );
        lowering.set_output(0, result)?;
        lowering.set_output(1, inverse)
    }
}

/// Divides by the L1 or the L2 norm along an axis. Where that is 0, so is the result.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(ComputesInF32)]
pub struct LpNormalization {
    /// The axis. A negative one counts from the end.
    pub axis: i64,
    norm: Reducer,
}

impl LpNormalization {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        let norm = match attributes.take_or("p", 2i64)? {
            1 => Reducer::L1,
            2 => Reducer::L2,
            other => bail!(InvalidModel, "`p` can't be {other}"),
        };
        Ok(Self { axis: attributes.take_or("axis", -1)?, norm })
    }

    fn resolve(self, node: &Node<'_>) -> Result<usize> {
        rules::axis(self.axis, node.input(0)?.rank())
    }
}

/// Divides by norms that broadcast, but leaves the input as it is where one is 0.
pub(crate) fn over_norms(lowering: &mut Lowering<'_>, input: &View, norms: &View) -> Result<View> {
    let x = Formula::input;
    let is_zero = Formula::from(1.0) - x(0).map(Unary::Sign).map(Unary::Abs);
    let divisors =
        emit::formula(lowering, &(x(0) + is_zero), std::slice::from_ref(norms), norms.dims())?;
    emit::formula(lowering, &(x(0) / x(1)), &[input.clone(), divisors], input.dims())
}

impl Operator for LpNormalization {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        self.resolve(node)?;
        rules::same_float(node.inputs())?;
        Ok(node.input(0)?.clone().into())
    }

    fn row_axis(&self, node: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (self.resolve(node).ok()? != rows.axis).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (input, axis) = (lowering.input(0)?, self.resolve(&lowering.node())?);
        let norms = self.norm.emit(lowering, &input, &[axis])?;
        let result = over_norms(lowering, &input, &norms)?;
        lowering.set_output(0, result)
    }
}

/// Subtracts the mean over some axes, and divides by the standard deviation.
#[derive(Component, Clone, Debug, PartialEq)]
#[require(ComputesInF32)]
pub struct MeanVarianceNormalization {
    /// The axes, or none for all.
    pub axes: Vec<i64>,
    /// Added to the standard deviation.
    pub epsilon: f32,
    /// Whether it only subtracts the mean, as the form before opset 9 can.
    pub only_centres: bool,
}

impl MeanVarianceNormalization {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self {
            axes: attributes.take_or("axes", vec![0, 2, 3])?,
            epsilon: attributes.take_or("epsilon", 1e-9)?,
            only_centres: attributes.take_or("legacy_only_centres", false)?,
        })
    }

    fn resolve(&self, node: &Node<'_>) -> Result<Vec<usize>> {
        let rank = node.input(0)?.rank();
        let listed = rules::axes(&self.axes, rank)?;
        Ok((0..rank).filter(|axis| listed.is_empty() || listed.contains(axis)).collect())
    }
}

impl Operator for MeanVarianceNormalization {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        self.resolve(node)?;
        rules::same_float(node.inputs())?;
        Ok(node.input(0)?.clone().into())
    }

    fn row_axis(&self, node: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (!self.resolve(node).ok()?.contains(&rows.axis)).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (input, axes, x) =
            (lowering.input(0)?, self.resolve(&lowering.node())?, Formula::input);
        let [deviations, mean] = centred(lowering, &input, &axes)?;
        if self.only_centres {
            return lowering.set_output(0, deviations);
        }
        let variance = variance(lowering, &deviations, &axes)?;
        let spread = emit::formula(
            lowering,
            &(x(0).map(Unary::Sqrt) + self.epsilon),
            &[variance],
            mean.dims(),
        )?;
        let result = emit::formula(lowering, &(x(0) / x(1)), &[deviations, spread], input.dims())?;
        lowering.set_output(0, result)
    }
}

/// The mean square of some deviations over the sorted `axes`.
pub(crate) fn variance(
    lowering: &mut Lowering<'_>,
    deviations: &View,
    axes: &[usize],
) -> Result<View> {
    let x = Formula::input(0);
    let squares =
        emit::formula(lowering, &(&x * &x), std::slice::from_ref(deviations), deviations.dims())?;
    Reducer::Mean.emit(lowering, &squares, axes)
}
