//! Sums, means, extremes and norms over some axes.

use bevy_ecs::prelude::*;
use nervure_exec::Size;
use nervure_graph::{
    Attributes, ComputesInF32, Dim, Int, Lowering, Node, Operator, Role, RowAxis, TensorType,
    Types, View,
};
use nervure_kernels::pointwise::{Binary, Unary};
use nervure_kernels::reduce::Reduction;
use nervure_tensor::{DType, Result};

use crate::{Formula, HasShapeValues, ShapeValueRule, emit, rules};

/// What a reduction computes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Reducer {
    L1,
    L2,
    LogSum,
    LogSumExp,
    Max,
    Mean,
    Min,
    Prod,
    Sum,
    SumSquare,
}

impl Reducer {
    /// Reduces the sorted `axes`, which stay with a size of 1.
    pub(crate) fn emit(
        self,
        lowering: &mut Lowering<'_>,
        input: &View,
        axes: &[usize],
    ) -> Result<View> {
        if input.dtype().is_integer() && matches!(self, Self::L2 | Self::LogSum | Self::LogSumExp) {
            let wide = emit::cast(lowering, input, DType::F64)?;
            let result = self.emit(lowering, &wide, axes)?;
            return emit::cast(lowering, &result, input.dtype());
        }
        let (x, y) = (Formula::input(0), Formula::input(1));

        let reduce = |lowering: &mut Lowering<'_>, reduction, terms: &View| {
            emit::reduction(lowering, reduction, terms, axes)
        };
        let mut inputs = vec![input.clone()];
        if self == Self::LogSumExp {
            // Shifting by the largest keeps `exp` in range. An infinite shift would give NaN.
            let largest = reduce(lowering, Reduction::Max, input)?;
            let most = if input.dtype() == DType::F64 { f64::MAX } else { f32::MAX.into() };
            let finite = x.zip(Binary::Max, -most).zip(Binary::Min, most);
            inputs.push(emit::map(lowering, &finite, &largest)?);
        }
        let (before, after) = match self {
            Self::Max => return reduce(lowering, Reduction::Max, input),
            Self::Min => return reduce(lowering, Reduction::Min, input),
            Self::Prod => return reduce(lowering, Reduction::Product, input),
            Self::Sum => return reduce(lowering, Reduction::Sum, input),
            Self::Mean if input.dtype().is_integer() => {
                return emit::integer_mean(lowering, input, axes);
            }
            Self::Mean => {
                let sums = reduce(lowering, Reduction::Sum, input)?;
                return emit::of_means(lowering, &sums, &emit::terms(input, axes), &x);
            }
            Self::L1 => (x.map(Unary::Abs), x),
            Self::L2 => (&x * &x, x.map(Unary::Sqrt)),
            Self::LogSum => (x.clone(), x.map(Unary::Log)),
            Self::LogSumExp => ((&x - &y).map(Unary::Exp), x.map(Unary::Log) + y),
            Self::SumSquare => (&x * &x, x),
        };
        let terms = emit::formula(lowering, &before, &inputs, input.dims())?;
        inputs[0] = reduce(lowering, Reduction::Sum, &terms)?;
        emit::formula(lowering, &after, &inputs, inputs[0].dims())
    }
}

/// Reduces its first input over the axes that its optional second lists.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(ComputesInF32, HasShapeValues = HasShapeValues::of::<Self>())]
pub struct Reduce {
    pub(crate) reducer: Reducer,
    /// Whether the reduced axes stay, with a size of 1.
    pub keep_dims: bool,
    /// Whether listing no axes means none, rather than all.
    pub empty_means_none: bool,
}

impl Reduce {
    pub(crate) fn new(reducer: Reducer, attributes: &mut Attributes) -> Result<Self> {
        let keep_dims = attributes.take_or("keepdims", true)?;
        let empty_means_none = attributes.take_or("noop_with_empty_axes", false)?;
        Ok(Self { reducer, keep_dims, empty_means_none })
    }

    /// The axis, if it sums just one and keeps it.
    pub fn summed_axis(self, node: &Node<'_>) -> Option<usize> {
        let &[axis] = &self.axes(node).ok()??[..] else { return None };
        (self.reducer == Reducer::Sum && self.keep_dims).then_some(axis)
    }

    /// The first axis, if it takes the mean of the last few and keeps them.
    pub fn averaged_from(self, node: &Node<'_>) -> Option<usize> {
        let axes = self.axes(node).ok()??;
        let is_trailing = axes.first()? + axes.len() == node.optional(0)?.rank();
        (self.reducer == Reducer::Mean && self.keep_dims && is_trailing).then(|| axes[0])
    }

    /// The axes in order, if they are known.
    pub(crate) fn axes(self, node: &Node<'_>) -> Result<Option<Vec<usize>>> {
        let rank = node.input(0)?.rank();
        let listed = if node.has_input(1) { rules::known_axes(node, 1)? } else { Some(Vec::new()) };
        let Some(listed) = listed else { return Ok(None) };
        let axes = listed.into_iter().map(|axis| rules::axis(axis, rank));
        let mut axes = axes.collect::<Result<Vec<_>>>()?;
        axes.sort_unstable();
        axes.dedup();
        Ok(Some(if axes.is_empty() && !self.empty_means_none { (0..rank).collect() } else { axes }))
    }
}

/// The shape left by reducing `axes`.
pub(crate) fn reduced_dims<'a>(
    input: &'a TensorType,
    axes: &'a [usize],
    keep_dims: bool,
) -> impl Iterator<Item = Dim> + 'a {
    let dims = input.dims.iter().enumerate();
    dims.filter_map(move |(axis, dim)| {
        if axes.contains(&axis) { keep_dims.then_some(Dim::Known(1)) } else { Some(dim.clone()) }
    })
}

/// Where rows go when `axes` are reduced.
pub(crate) fn reduced_rows(rows: RowAxis, axes: &[usize], keep_dims: bool) -> Option<RowAxis> {
    let dropped = axes.iter().filter(|&&axis| axis < rows.axis && !keep_dims).count();
    (!axes.contains(&rows.axis)).then_some(rows.at(rows.axis - dropped))
}

impl Operator for Reduce {
    fn name(&self) -> &str {
        match self.reducer {
            Reducer::L1 => "ReduceL1",
            Reducer::L2 => "ReduceL2",
            Reducer::LogSum => "ReduceLogSum",
            Reducer::LogSumExp => "ReduceLogSumExp",
            Reducer::Max => "ReduceMax",
            Reducer::Mean => "ReduceMean",
            Reducer::Min => "ReduceMin",
            Reducer::Prod => "ReduceProd",
            Reducer::Sum => "ReduceSum",
            Reducer::SumSquare => "ReduceSumSquare",
        }
    }

    fn role(&self, position: usize) -> Role {
        if position == 0 { Role::Data } else { Role::Shape }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let input = node.input(0)?;
        let result =
            |axes: Vec<_>| TensorType::new(input.dtype, reduced_dims(input, &axes, self.keep_dims));
        Ok(self.axes(node)?.map(result).into_iter().collect())
    }

    fn row_axis(&self, node: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        reduced_rows(rows, &self.axes(node).ok()??, self.keep_dims)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (input, axes) = (lowering.input(0)?, self.axes(&lowering.node())?.unwrap_or_default());
        let reduced = self.reducer.emit(lowering, &input, &axes)?;
        let result = lowering.reshape(&reduced, &lowering.output_dims(0)?)?;
        lowering.set_output(0, result)
    }
}

impl ShapeValueRule for Reduce {
    fn shape_values(&self, node: &Node<'_>) -> Option<Vec<Int>> {
        (node.output(0)?.elements() == Some(1) && node.output(0)?.dtype.is_integer())
            .then_some(())?;
        let combine = match self.reducer {
            Reducer::Prod => |a, b| a * b,
            Reducer::Sum => |a, b| a + b,
            Reducer::Min => |a: Size, b: Size| a.at_most(b),
            Reducer::Max => |a: Size, b: Size| a.at_least(b),
            _ => return None,
        };
        // Constants are folded, and wrap as they should.
        let result = node.sizes(0)?.into_iter().reduce(combine).filter(Size::has_scope)?;
        Some(vec![rules::shape_value(node, result)?])
    }
}
