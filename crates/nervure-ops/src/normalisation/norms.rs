//! Lp normalisation and mean-variance normalisation.

use bevy_ecs::prelude::*;
use nervure_graph::{Attributes, ComputesInF32, Lowering, Node, Operator, RowAxis, Types};
use nervure_kernels::pointwise::{Binary, Unary};
use nervure_tensor::{Result, bail};

use super::statistics::{centred, over_norms, variance};
use crate::reduction::reduce::Reducer;
use crate::{Formula, emit, rules};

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
        let [deviations, _] = centred(lowering, &input, &axes)?;
        if self.only_centres {
            return lowering.set_output(0, deviations);
        }
        let variance = variance(lowering, &deviations, &axes)?;
        let spread = emit::map(lowering, &(x(0).map(Unary::Sqrt) + self.epsilon), &variance)?;
        let result = emit::binary(lowering, &deviations, Binary::Div, &spread)?;
        lowering.set_output(0, result)
    }
}
