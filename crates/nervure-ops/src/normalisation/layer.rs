//! Layer normalisation and RMS normalisation.

use bevy_ecs::prelude::*;
use nervure_exec::{Needs, Shapes, Size};
use nervure_graph::{
    Attributes, ComputesInF32, Lowering, Node, Operator, RowAxis, TensorType, Types, View,
};
use nervure_kernels::normalise::Normalisation;
use nervure_kernels::reduce::Axis;
use nervure_tensor::{DType, Result};

use super::statistics::{self, centred, rescaled};
use crate::emit::{LoweringExt, layout};
use crate::reduction::reduce::reduced_dims;
use crate::{emit, rules};

/// Shorter rows go faster through separate steps, which work on many at once.
const MIN_FUSED_ROW: i64 = 32;

/// Standardises its input over the trailing axes, then applies an optional scale and bias.
/// Its optional outputs are the mean and the inverse of the standard deviation.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(ComputesInF32)]
pub struct LayerNormalization {
    /// The first of the trailing axes. A negative one counts from the end.
    pub axis: i64,
    /// Added to the variance.
    pub epsilon: f32,
    /// The type of the statistics. They are computed in at least its precision.
    pub stash_type: DType,
}

impl LayerNormalization {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self {
            stash_type: statistics::stash_type(attributes)?,
            axis: attributes.take_or("axis", -1)?,
            epsilon: attributes.take_or("epsilon", 1e-5)?,
        })
    }

    fn axes(self, node: &Node<'_>) -> Result<Vec<usize>> {
        rules::axes_from(self.axis, node.input(0)?.rank())
    }

    /// Lowers it as one step, if the kernel suits it. A row is the last `axes` axes, and all rows
    /// must share their scale and bias.
    fn fused(
        self,
        lowering: &mut Lowering<'_>,
        input: &View,
        axes: usize,
        terms: [&Option<View>; 2],
    ) -> Result<Option<View>> {
        let row = &input.dims()[input.rank() - axes..];
        let len = row.iter().product::<Size>();
        let is_shared = |term: &View| term.dims().iter().rev().skip(axes).all(|size| *size == 1);
        let is_short = len.known().is_some_and(|len| len < MIN_FUSED_ROW);
        if input.dtype() != DType::F32 || is_short || !terms.into_iter().flatten().all(is_shared) {
            return Ok(None);
        }
        // Between two transposes, the rows are columns in memory, and can stay there.
        let columns = layout::as_columns(input, input.rank() - 1).filter(|_| axes == 1);
        let first =
            columns.as_ref().map_or(input.rank() - axes, |order| order.position(input.rank() - 1));
        let mut inputs = vec![match &columns {
            Some(order) => order.apply(input),
            None => lowering.dense(input)?,
        }];
        for term in terms.into_iter().flatten() {
            inputs.push(lowering.dense(&term.broadcast(row))?);
        }
        let (result, isa) = (lowering.buffer(DType::F32, inputs[0].dims())?, lowering.isa());
        let [has_scale, has_bias] = terms.map(Option::is_some);
        let resize = move |shapes: &Shapes<'_>| {
            let result = shapes.output(0);
            let (row, later) = result.shape[first..].split_at(axes);
            let (len, inner) = (row.iter().product(), later.iter().product());
            Ok((Axis { len, inner }, Needs::of_rows(shapes, len * inner, 12 * result.elements())))
        };
        let label = format!("normalise rows of {len}");
        lowering.resizable_step(
            label,
            &inputs,
            [&result],
            resize,
            move |&Axis { len, inner }, io| {
                let (scale, block) = (has_scale.then(|| io.input(1)), io.block());
                let bias = has_bias.then(|| io.input(1 + usize::from(has_scale)));
                let source = &io.input(0)[block.rows().start * len * inner..];
                let kernel = Normalisation { len, epsilon: self.epsilon, scale, bias };
                match inner {
                    1 => kernel.run(isa, source, block.into_slice()),
                    _ => kernel.run_on_columns(isa, inner, source, block.into_slice()),
                }
                Ok(())
            },
        );
        Ok(Some(columns.map_or_else(|| result.clone(), |order| order.undo(&result))))
    }
}

impl Operator for LayerNormalization {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let dims = rules::broadcast_to_first(node)?;
        let result = TensorType { dtype: rules::same_float(node.inputs())?, dims };
        let statistic =
            TensorType::new(self.stash_type, reduced_dims(&result, &self.axes(node)?, true));
        Ok(Types::from_iter([result, statistic.clone(), statistic]))
    }

    fn row_axis(&self, node: &Node<'_>, input: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (input == 0 && !self.axes(node).ok()?.contains(&rows.axis)).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (dtype, axes) = (lowering.input(0)?.dtype(), self.axes(&lowering.node())?);
        let working = statistics::working_type(dtype, self.stash_type);
        let mut operand = |position| {
            let given = lowering.optional(position)?;
            given.map(|view| emit::cast(lowering, &view, working)).transpose()
        };
        let (input, scale, bias) = (rules::known(operand(0)?)?, operand(1)?, operand(2)?);

        if lowering.node().output_count() == 1
            && let Some(result) = self.fused(lowering, &input, axes.len(), [&scale, &bias])?
        {
            return lowering.set_output(0, result);
        }
        let [deviations, mean] = centred(lowering, &input, &axes)?;
        let [result, inverse] = rescaled(lowering, &deviations, &axes, self.epsilon, scale, bias)?;
        for (position, statistic) in [(1, mean), (2, inverse)] {
            let statistic = emit::cast(lowering, &statistic, self.stash_type)?;
            lowering.set_output(position, statistic)?;
        }
        let result = emit::cast(lowering, &result, dtype)?;
        lowering.set_output(0, result)
    }
}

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

impl RmsNormalization {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self {
            stash_type: statistics::stash_type(attributes)?,
            axis: attributes.take_or("axis", -1)?,
            epsilon: attributes.take_or("epsilon", 1e-5)?,
        })
    }

    fn axes(self, node: &Node<'_>) -> Result<Vec<usize>> {
        rules::axes_from(self.axis, node.input(0)?.rank())
    }
}

impl Operator for RmsNormalization {
    fn name(&self) -> &str {
        "RMSNormalization"
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let (input, scale) = (node.input(0)?, node.input(1)?);
        rules::same_float([input])?;
        let dtype = rules::same_float([scale])?;
        let result = TensorType { dtype, dims: rules::broadcast_into(&input.dims, scale)? };
        let inverse =
            TensorType::new(self.stash_type, reduced_dims(&result, &self.axes(node)?, true));
        Ok(Types::from_iter([result, inverse]))
    }

    fn row_axis(&self, node: &Node<'_>, input: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (input == 0 && !self.axes(node).ok()?.contains(&rows.axis)).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (input, scale, axes) =
            (lowering.input(0)?, lowering.input(1)?, self.axes(&lowering.node())?);
        let dtype = scale.dtype();
        let common = if input.dtype() == scale.dtype() { input.dtype() } else { DType::F64 };
        let common = statistics::working_type(common, self.stash_type);
        let input = emit::cast(lowering, &input, common)?;
        let scale = emit::cast(lowering, &scale, common)?;
        let [result, inverse] = rescaled(lowering, &input, &axes, self.epsilon, Some(scale), None)?;
        let result = emit::cast(lowering, &result, dtype)?;
        let inverse = emit::cast(lowering, &inverse, self.stash_type)?;
        emit::set_outputs(lowering, &[result, inverse])
    }
}
