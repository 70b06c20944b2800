//! Pooling over the whole of each channel.

use bevy_ecs::prelude::*;
use nervure_graph::{
    Dim, Formula, Lowering, Margin, Node, Operator, RowAxis, TensorType, Types, View,
};
use nervure_kernels::reduce::Reduction;
use nervure_tensor::{DType, Result, ensure};

use super::layout::Order;
use super::pool::{Statistic, map, norm};
use crate::emit;

/// Pools the whole of each channel.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct GlobalPool(pub Statistic);

impl GlobalPool {
    pub fn result_type(image: &TensorType) -> Result<TensorType> {
        ensure!(image.rank() >= 2, InvalidModel, "{image} has no channel axis");
        let mut result = image.clone();
        result.dims[2..].fill(Dim::Known(1));
        Ok(result)
    }

    pub fn emit(self, lowering: &mut Lowering<'_>, image: &View) -> Result<View> {
        let sum = |lowering: &mut Lowering<'_>, view: &View| reduce(lowering, Reduction::Sum, view);
        match self.0 {
            Statistic::Max => reduce(lowering, Reduction::Max, image),
            Statistic::Norm(order) => norm(lowering, order, image.clone(), sum),
            Statistic::Mean | Statistic::PaddedMean => {
                let sums = sum(lowering, image)?;
                of_means(lowering, image, (&sums, 1), &Formula::input(0))
            }
        }
    }
}

/// A function of means, from sums over the whole of so many `channels` of an image that is shaped
/// like the first input.
pub fn of_means(
    lowering: &mut Lowering<'_>,
    image: &View,
    (sums, channels): (&View, usize),
    function: &Formula,
) -> Result<View> {
    let (x, count) = (Formula::input, |axes: &[usize]| channels * axes.iter().product::<usize>());
    let Some(length) = lowering.extents(0).of(2) else {
        let count = count(&image.shape()[2..]) as f32;
        return map(lowering, &function.substitute(|_| x(0) / count), sums);
    };
    let (each, count) = (count(&image.shape()[3..]), lowering.buffer(DType::F32, &[])?);
    lowering.step("count", 1, [], [&count], move |io| {
        io.output(0)[0] = (each * io.length(length)) as f32;
        Ok(())
    });
    let inputs = [sums.clone(), emit::cast(lowering, &count, sums.dtype())?];
    emit::formula(lowering, &function.substitute(|_| x(0) / x(1)), &inputs, sums.shape())
}

/// Reduces the whole of each channel where it lies. Either layout gives the same bits.
pub fn reduce(lowering: &mut Lowering<'_>, reduction: Reduction, image: &View) -> Result<View> {
    let order = Order::of(image);
    let axes: Vec<_> = (2..image.rank()).map(|axis| order.position(axis)).collect();
    order.within(image, |view| emit::reduction(lowering, reduction, view, &axes))
}

impl Operator for GlobalPool {
    fn name(&self) -> &str {
        match self.0 {
            Statistic::Max => "GlobalMaxPool",
            Statistic::Mean | Statistic::PaddedMean => "GlobalAveragePool",
            Statistic::Norm(_) => "GlobalLpPool",
        }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        Ok(Self::result_type(node.input(0)?)?.into())
    }

    fn row_axis(&self, _: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (rows.axis < 2).then_some(rows)
    }

    fn margin(&self, _: &Node<'_>, _: usize, axis: usize, _: usize) -> Option<Margin> {
        let neutral = if self.0 == Statistic::Max { f64::NEG_INFINITY } else { 0.0 };
        (axis == 2).then(|| Margin::filled(neutral, None))
    }

    fn computes_in_f32(&self) -> bool {
        true
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let result = lowering.input(0).and_then(|image| self.emit(lowering, &image))?;
        lowering.set_output(0, result)
    }
}
