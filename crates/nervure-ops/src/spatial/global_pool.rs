//! Pooling over the whole of each channel.

use bevy_ecs::prelude::*;
use nervure_graph::{
    ComputesInF32, Dim, Lowering, Node, Operator, RowAxis, TensorType, Types, View,
};
use nervure_kernels::reduce::Reduction;
use nervure_tensor::{Result, ensure};

use super::pool::{PoolKind, norm};
use crate::emit::layout::Order;
use crate::{Formula, emit};

/// Pools the whole of each channel.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[component(immutable)]
#[require(ComputesInF32)]
pub struct GlobalPool(pub(crate) PoolKind);

impl GlobalPool {
    /// How it combines the elements of a channel.
    pub fn kind(&self) -> PoolKind {
        self.0
    }

    pub(crate) fn result_type(image: &TensorType) -> Result<TensorType> {
        ensure!(image.rank() >= 2, InvalidModel, "{image} has no channel axis");
        let mut result = image.clone();
        result.dims[2..].fill(Dim::Known(1));
        Ok(result)
    }

    pub(crate) fn emit(self, lowering: &mut Lowering<'_>, image: &View) -> Result<View> {
        let sum = |lowering: &mut Lowering<'_>, view: &View| reduce(lowering, Reduction::Sum, view);
        match self.0 {
            PoolKind::Max => reduce(lowering, Reduction::Max, image),
            PoolKind::Lp(order) => norm(lowering, order, image.clone(), sum),
            PoolKind::Average => {
                let sums = sum(lowering, image)?;
                let pixels = Vec::from_iter(2..image.rank());
                emit::of_means(lowering, &sums, &emit::terms(image, &pixels), &Formula::input(0))
            }
        }
    }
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
            PoolKind::Max => "GlobalMaxPool",
            PoolKind::Average => "GlobalAveragePool",
            PoolKind::Lp(_) => "GlobalLpPool",
        }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        Ok(Self::result_type(node.input(0)?)?.into())
    }

    fn row_axis(&self, _: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (rows.axis < 2).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let result = lowering.input(0).and_then(|image| self.emit(lowering, &image))?;
        lowering.set_output(0, result)
    }
}
