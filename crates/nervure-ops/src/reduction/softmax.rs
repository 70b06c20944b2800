//! Softmax and its logarithm.

use bevy_ecs::prelude::*;
use nervure_exec::{Needs, Shapes};
use nervure_graph::{Attributes, ComputesInF32, Lowering, Node, Operator, RowAxis, Types, View};
use nervure_kernels::Isa;
use nervure_kernels::pointwise::Unary;
use nervure_kernels::reduce::{Axis, Reduction};
use nervure_kernels::softmax::{log_softmax, softmax, softmax_of_columns};
use nervure_tensor::{DType, Result};

use crate::emit::{LoweringExt, layout};
use crate::{Formula, emit, rules};

/// The logarithms of shorter rows go faster through separate steps, which work on many at once.
const MIN_FUSED_ROW: i64 = 16;

/// Turns scores into probabilities along an axis.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(ComputesInF32)]
pub struct Softmax {
    /// Whether it gives their logarithms.
    pub logarithm: bool,
    /// The axis. A negative one counts from the end.
    pub axis: i64,
    /// Whether all later axes count as part of that one.
    pub spans_later_axes: bool,
}

impl Softmax {
    pub(crate) fn new(logarithm: bool, attributes: &mut Attributes) -> Result<Self> {
        let spans_later_axes = attributes.take_or("legacy_spans_later_axes", false)?;
        Ok(Self { logarithm, axis: attributes.take_or("axis", -1)?, spans_later_axes })
    }

    pub(crate) fn axes(self, node: &Node<'_>) -> Result<Vec<usize>> {
        let rank = node.input(0)?.rank();
        let first = rules::axis(self.axis, rank)?;
        Ok((first..if self.spans_later_axes { rank } else { first + 1 }).collect())
    }

    /// Lowers a function of the scores along its axes.
    pub(crate) fn lower_as(
        self,
        lowering: &mut Lowering<'_>,
        function: fn(&mut Lowering<'_>, &View, &[usize]) -> Result<View>,
    ) -> Result<()> {
        let (scores, axes) = (lowering.input(0)?, self.axes(&lowering.node())?);
        let result = function(lowering, &scores, &axes)?;
        lowering.set_output(0, result)
    }
}

pub(crate) fn probabilities(
    lowering: &mut Lowering<'_>,
    scores: &View,
    axes: &[usize],
) -> Result<View> {
    if scores.dtype() != DType::F32 {
        let largest = emit::reduction(lowering, Reduction::Max, scores, axes)?;
        let x = Formula::input;
        let weight = (x(0) - x(1)).map(Unary::Exp);
        let weights = emit::formula(lowering, &weight, &[scores.clone(), largest], scores.dims())?;
        let total = emit::reduction(lowering, Reduction::Sum, &weights, axes)?;
        return emit::formula(lowering, &(x(0) / x(1)), &[weights, total], scores.dims());
    }
    if let [axis] = *axes
        && let Some(order) = layout::as_columns(scores, axis)
    {
        return order.within(scores, |view| of_columns(lowering, view, order.position(axis)));
    }
    of_rows(lowering, scores, axes, ("softmax", softmax))
}

/// The softmax of a dense view along an axis that isn't its last.
fn of_columns(lowering: &mut Lowering<'_>, scores: &View, axis: usize) -> Result<View> {
    let (result, isa) = (lowering.buffer(DType::F32, scores.dims())?, lowering.isa());
    let resize = move |shapes: &Shapes<'_>| {
        let source = shapes.input(0);
        let axis =
            Axis { len: source.shape[axis], inner: source.shape[axis + 1..].iter().product() };
        Ok((axis, Needs::of_rows(shapes, axis.len * axis.inner, 32 * source.elements())))
    };
    let label = format!("softmax of {}", scores.dims()[axis]);
    lowering.resizable_step(label, [scores], [&result], resize, move |&axis, io| {
        let block = io.block();
        let source = &io.input(0)[block.rows().start * axis.len * axis.inner..];
        softmax_of_columns(isa, axis, source, block.into_slice());
        Ok(())
    });
    Ok(result)
}

type RowKernel = fn(Isa, usize, &[f32], &mut [f32]);

fn of_rows(
    lowering: &mut Lowering<'_>,
    scores: &View,
    axes: &[usize],
    (name, kernel): (&str, RowKernel),
) -> Result<View> {
    // The kernel needs the axes to be last. If there are several, they already are.
    let (axis, last) = (axes[axes.len() - 1], scores.rank() - 1);
    let (source, count) = (lowering.dense(&scores.swapped(axis, last))?, axes.len());
    let (result, isa) = (lowering.buffer(DType::F32, source.dims())?, lowering.isa());
    let resize = move |shapes: &Shapes<'_>| {
        let source = shapes.input(0);
        let len = source.shape.iter().rev().take(count).product();
        Ok((len, Needs::of_rows(shapes, len, 32 * source.elements())))
    };
    let label = format!("{name} of {}", emit::terms(scores, axes));
    lowering.resizable_step(label, [&source], [&result], resize, move |&len, io| {
        let block = io.block();
        let source = &io.input(0)[block.rows().start * len..block.rows().end * len];
        kernel(isa, len, source, block.into_slice());
        Ok(())
    });
    Ok(result.swapped(axis, last))
}

pub(crate) fn log_probabilities(
    lowering: &mut Lowering<'_>,
    scores: &View,
    axes: &[usize],
) -> Result<View> {
    let is_short = emit::terms(scores, axes).known().is_some_and(|len| len < MIN_FUSED_ROW);
    if scores.dtype() == DType::F32 && axes.last() == Some(&(scores.rank() - 1)) && !is_short {
        return of_rows(lowering, scores, axes, ("log-softmax", log_softmax));
    }
    let mut inputs = vec![scores.clone(), emit::reduction(lowering, Reduction::Max, scores, axes)?];
    let shifted = Formula::input(0) - Formula::input(1);
    let weights = emit::formula(lowering, &shifted.map(Unary::Exp), &inputs, scores.dims())?;
    // Weights of exactly 1 are summed separately. Otherwise they would round the small ones away,
    // and the likeliest choice would get a logarithm of 0.
    let (x, y) = (Formula::input(0), Formula::input(1));
    let mut total = |part: Formula| {
        let terms = emit::map(lowering, &part, &weights)?;
        emit::reduction(lowering, Reduction::Sum, &terms, axes)
    };
    let totals = [total(x.map(Unary::Floor))?, total(&x - x.map(Unary::Floor))?];
    let logarithm = (x - 1.0 + y).map(Unary::Log1p);
    inputs.push(emit::formula(lowering, &logarithm, &totals, totals[0].dims())?);
    emit::formula(lowering, &(shifted - Formula::input(2)), &inputs, scores.dims())
}

impl Operator for Softmax {
    fn name(&self) -> &str {
        if self.logarithm { "LogSoftmax" } else { "Softmax" }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        self.axes(node)?;
        rules::same_float(node.inputs())?;
        Ok(node.input(0)?.clone().into())
    }

    fn row_axis(&self, node: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (!self.axes(node).ok()?.contains(&rows.axis)).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        self.lower_as(lowering, if self.logarithm { log_probabilities } else { probabilities })
    }
}
